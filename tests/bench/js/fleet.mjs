// Cluster limits on a real Redis: a burst, and per-user quotas beside rate-limiter-flexible.

import assert from "node:assert/strict";
import { RateLimiterRedis } from "rate-limiter-flexible";
import { guard } from "weir-js";
import { fleet } from "weir-js/fleet";
import { startRedis } from "../../fleet/support.mjs";

const ROUNDS = 15;
const ROUND_MS = 300;
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
const keys = Array.from({ length: 10_000 }, (_, index) => `user-${index}`);

const cleanUps = [];
const store = await startRedis({ after: (cleanUp) => cleanUps.push(cleanUp) });
const observer = store.connect();

/** A guard with one quota for each key, and the default settings. */
function quota(name, count) {
  const link = fleet({ redis: store.connect() });
  cleanUps.push(() => link.close());
  return guard({
    name,
    fleet: link,
    limits: [{ algorithm: "fixed_window", rate: `${count}/3000d`, key: "key", cluster: true }],
  });
}

/** The scripts that Redis runs during some work, and its microseconds in them. */
async function scripts(work) {
  await observer.config("RESETSTAT");
  await work();
  const [, calls, micros] = (await observer.info("commandstats")).match(/cmdstat_evalsha:calls=(\d+),usec=(\d+)/);
  return [Number(calls), Number(micros)];
}

for (const [name, count, keyOf, expected] of [
  ["10,000 keys", 1, (index) => keys[index], 10_000],
  ["one key", 6_000, () => "one", 6_000],
]) {
  const limited = quota(name, count);
  await limited.run(() => {}, { key: "connect" });
  let millis;
  const [trips] = await scripts(async () => {
    const begun = performance.now();
    const results = await Promise.allSettled(keys.map((_, index) => limited.run(() => {}, { key: keyOf(index) })));
    millis = performance.now() - begun;
    assert.equal(results.filter(({ status }) => status === "fulfilled").length, expected);
    assert.equal(limited.rules.stats()[name].degraded, 0);
  });
  const figures = `all decided rightly in ${millis.toFixed(0)} ms, with ${trips} trips`;
  console.log(
    `${`10,000 calls at once, on ${name}`.padEnd(44)}${figures.padEnd(62)}200: ${trips <= 200 ? "met" : "missed"}`,
  );
}

/** Keeps so many calls in flight for a round, each for the next user. A refusal throws. */
async function round(call, inFlight) {
  let [made, seconds] = [0, 0];
  const [, micros] = await scripts(async () => {
    const begun = performance.now();
    const caller = async () => {
      while (performance.now() < begun + ROUND_MS) await call(keys[made++ % keys.length]);
    };
    await Promise.all(Array.from({ length: inFlight }, caller));
    seconds = (performance.now() - begun) / 1e3;
  });
  return { rate: made / seconds, micros: micros / made };
}

// At four a second this is too slow to be leased in batches, so both sides ask Redis about every call.
const weir = quota("quota", 1e9);
const peer = new RateLimiterRedis({ storeClient: store.connect(), points: 1e9, duration: 86_400 });
const sides = [(key) => weir.run(() => {}, { key }), (key) => peer.consume(key)];
for (const [inFlight, target] of [
  [1, 1],
  [64, 3],
]) {
  const rounds = [];
  for (let number = -3; number < ROUNDS; number++) {
    const both = [await round(sides[0], inFlight), await round(sides[1], inFlight)];
    if (number >= 0) rounds.push(both);
  }
  const speed = median(rounds.map(([ours, theirs]) => ours.rate / theirs.rate));
  const [ours, theirs] = [0, 1].map((side) => {
    const [rate, micros] = ["rate", "micros"].map((figure) => median(rounds.map((both) => both[side][figure])));
    return `${rate.toFixed(0)}/s (${micros.toFixed(1)} µs in Redis)`;
  });
  const figures = `weir ${ours}, rate-limiter-flexible ${theirs}`;
  console.log(
    `${`per-user quotas, ${inFlight} in flight`.padEnd(32)}${figures.padEnd(90)}${speed.toFixed(2)}x  ${target}x: ${speed >= target ? "met" : "missed"}`,
  );
}
assert.equal(weir.rules.stats().quota.degraded, 0);
for (const cleanUp of cleanUps.reverse()) await cleanUp();
