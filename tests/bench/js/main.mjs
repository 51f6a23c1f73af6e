// Times the packed package beside its peers: in turn, many times over, taking the median of the ratios.

import assert from "node:assert/strict";
import { memoryStore } from "@joint-ops/hitlimit";
import * as cockatiel from "cockatiel";
import { TokenBucket } from "limiter";
import Opossum from "opossum";
import { RateLimiterMemory } from "rate-limiter-flexible";
import { fixedWindow, guard, tokenBucket } from "weir-js";

const ROUNDS = 31;
const ROUND_MS = 15;
const AsyncFunction = (async () => {}).constructor;

/** Each contender gets a loop compiled for it alone, or the later ones would pay for a polymorphic call. */
function loop(call, isAsync) {
  const body = `let n = 0; for (let i = 0; i < calls; i++) if (${isAsync ? "await" : ""} call(i)) n++; return n;`;
  const compiled = new (isAsync ? AsyncFunction : Function)("call", "calls", `${body} // ${Math.random()}`);
  return (calls) => compiled(call, calls);
}
const sync = (call) => loop(call, false);
const awaited = (call) => loop(call, true);
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

async function nanosEach(contender, calls, admits) {
  const start = performance.now();
  const admitted = await contender(calls);
  const elapsed = performance.now() - start;
  if (admits !== undefined) assert.equal(admitted, admits ? calls : 0);
  return (elapsed * 1e6) / calls;
}

/** `target` is how many times as fast as the peer Weir should be. */
async function race(work, weir, peerName, peer, target, admits = true) {
  if (!process.argv.slice(2).every((word) => work.includes(word))) return;
  const sides = [];
  for (const contender of [weir, peer]) {
    await nanosEach(contender, 30_000);
    sides.push({ contender, calls: Math.ceil((ROUND_MS * 1e6) / (await nanosEach(contender, 30_000))), times: [] });
  }
  for (let round = 0; round < ROUNDS; round++) {
    for (const { contender, calls, times } of sides) times.push(await nanosEach(contender, calls, admits));
  }
  const [ours, theirs] = sides.map(({ times }) => times);
  const speed = median(ours.map((time, round) => theirs[round] / time));
  const verdict = target ? `${target}x: ${speed >= target ? "met" : "missed"}` : "";
  const figures = `weir ${median(ours).toFixed(0)} ns, ${peerName} ${median(theirs).toFixed(0)} ns`;
  console.log(`${work.padEnd(36)}${figures.padEnd(52)}${speed.toFixed(2)}x  ${verdict}`);
}

const keys = Array.from({ length: 10_000 }, (_, index) => `user-${index}`);

for (const admits of [true, false]) {
  const path = admits ? "admitting" : "refusing";
  const count = admits ? 1e9 : 1;

  const bucket = tokenBucket({ rate: `${count}/${admits ? "s" : "d"}` });
  const peer = new TokenBucket({ bucketSize: count, tokensPerInterval: count, interval: admits ? "second" : "day" });
  peer.content = count;
  await race(
    `synchronous check, ${path}`,
    sync(() => bucket.tryAcquire()),
    "limiter",
    sync(() => peer.tryRemoveTokens(1)),
    // On both sides, nearly all of this is reading the clock.
    0.95,
    admits,
  );

  // Both peers count in fixed windows.
  const windows = fixedWindow({ rate: `${count}/20d`, key: "key", max_keys: keys.length });
  const keyed = sync((index) => windows.tryAcquire(keys[index % 10_000]));
  const store = memoryStore();
  const hitlimit = sync((index) => store.hit(keys[index % 10_000], 3_600_000, count).count <= count);
  await race(`10,000 keys, ${path}`, keyed, "hitlimit", hitlimit, 1, admits);
  store.shutdown?.();
  const limiter = new RateLimiterMemory({ points: count, duration: 3_600 });
  const flexible = awaited((index) =>
    admits ? limiter.consume(keys[index % 10_000]) : limiter.consume(keys[index % 10_000]).catch(() => false),
  );
  await race(`10,000 keys, ${path}`, keyed, "rate-limiter-flexible", flexible, 4, admits);
}

const work = async () => true;
const signalled = async ({ signal }) => !signal.aborted;
const breakerOf = (breaker) => cockatiel.circuitBreaker(cockatiel.handleAll, { halfOpenAfter: 5_000, breaker });

for (const [kind, breaker, peers] of [
  ["consecutive", { window_calls: 5, consecutive_failures: 5 }, new cockatiel.ConsecutiveBreaker(5)],
  ["time window", { window: "10s" }, new cockatiel.SamplingBreaker({ threshold: 0.5, duration: 10_000 })],
]) {
  const [ours, theirs] = [guard({ breaker }), breakerOf(peers)];
  await race(
    `breaker, ${kind}`,
    awaited(() => ours.run(work)),
    "cockatiel",
    awaited(() => theirs.execute(work)),
    1.2,
  );
}
const [timed, opossum] = [
  guard({ breaker: {} }),
  new Opossum(work, { timeout: false, rollingPercentilesEnabled: false }),
];
await race(
  "breaker, time window",
  awaited(() => timed.run(work)),
  "opossum",
  awaited(() => opossum.fire()),
);
opossum.shutdown();

const stack = guard({
  retry: { attempts: 3 },
  breaker: { window_calls: 5, consecutive_failures: 5 },
  bulkhead: { max_concurrent: 20 },
  timeout: "2s",
});
const wrapped = cockatiel.wrap(
  cockatiel.retry(cockatiel.handleAll, { maxAttempts: 2, backoff: new cockatiel.ExponentialBackoff() }),
  breakerOf(new cockatiel.ConsecutiveBreaker(5)),
  cockatiel.bulkhead(20),
  cockatiel.timeout(2_000, cockatiel.TimeoutStrategy.Aggressive),
);
await race(
  "four policies, signal unused",
  awaited(() => stack.run(work)),
  "cockatiel",
  awaited(() => wrapped.execute(work)),
  10,
);
await race(
  "four policies, signal used",
  awaited(() => stack.run(signalled)),
  "cockatiel",
  awaited(() => wrapped.execute(signalled)),
  1,
);
