import assert from "node:assert/strict";
import { test } from "node:test";
import { fixedWindow, leakyBucket, slidingLog, slidingWindow, tokenBucket, warmUp } from "weir-js";
import { runModule, TestClock, track } from "./support.mjs";

const DAY = 86_400_000;
const passes = (calls, attempt) => Array.from({ length: calls }, attempt).filter(Boolean).length;

test("a decision says what is left, and when to come back", () => {
  const clock = new TestClock();
  const bucket = tokenBucket({ rate: "2/s", burst: 3, clock });
  const left = { limit: 3, remaining: 1, resetAfterMs: 1000 };
  assert.deepEqual(bucket.decide(2), { admitted: true, reason: undefined, retryAfterMs: undefined, ...left });
  assert.deepEqual(bucket.decide({ cost: 2 }), { admitted: false, reason: "rate_limited", retryAfterMs: 500, ...left });
  assert.deepEqual(bucket.decide(4), { admitted: false, reason: "too_costly", retryAfterMs: undefined, ...left });
  assert.deepEqual(bucket.usage(), left);
  bucket.charge(3);
  assert.equal(bucket.decide().retryAfterMs, 1500);
});

test("the short check decides as the detailed one does", () => {
  let seed = 7;
  const random = (below) => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed % below;
  };
  for (const make of [tokenBucket, leakyBucket, warmUp, fixedWindow, slidingWindow, slidingLog]) {
    for (const keyed of [{}, { key: "key", max_keys: 4 }]) {
      const clock = new TestClock();
      const options = { rate: "7/s", clock, seed: 1, ...keyed, ...(make === warmUp && { warm_up: "2s" }) };
      const [short, long] = [make(options), make(options)];
      const answers = new Set();
      for (let call = 0; call < 2000; call++) {
        clock.time += random(90) - 10;
        const asked = { cost: 1 + random(3), key: keyed.key && `k${random(7)}` };
        const isAdmitted = short.tryAcquire(asked);
        assert.equal(isAdmitted, long.decide(asked).admitted, `${make}, call ${call}`);
        answers.add(isAdmitted);
      }
      assert.equal(answers.size, 2);
    }
  }
});

test("keys of any script and length stay apart, and overrides find theirs", () => {
  const limiter = fixedWindow({
    rate: "1/d",
    key: "key",
    overrides: { "çay☕": { rate: "3/d" } },
    clock: new TestClock(),
  });
  const keys = ["a", "š", "a\0", "__proto__", "😀", `${"x".repeat(5000)}1`, `${"x".repeat(5000)}2`, "çay☕"];
  assert.deepEqual(
    keys.map((key) => passes(5, () => limiter.tryAcquire(key))),
    [1, 1, 1, 1, 1, 1, 1, 3],
  );
});

test("a flood of keys frees nobody who is limited", (context) => {
  context.mock.method(console, "warn", () => {});
  const limiter = tokenBucket({ rate: "1/h", key: "key", max_keys: 512, clock: new TestClock() });
  assert.ok(limiter.tryAcquire("limited"));
  assert.ok(passes(1_000_000, (_, index) => limiter.tryAcquire(`flood-${index}`)) < 1024);
  assert.ok(!limiter.tryAcquire("limited"));
});

test("a reserve is for critical calls", () => {
  const bucket = tokenBucket({ rate: "3/h", reserve: 2 });
  assert.deepEqual(
    [passes(5, () => bucket.tryAcquire()), passes(5, () => bucket.tryAcquire({ priority: "critical" }))],
    [1, 2],
  );
});

test("waiters are served in order, and a heavy one is not starved", async () => {
  const clock = new TestClock();
  const bucket = tokenBucket({ rate: "10/s", burst: 5, clock });
  const served = [];
  for (const cost of [5, 5, 1, 1]) bucket.acquire(cost).then(() => served.push([cost, clock.time]));
  await clock.to(1000);
  assert.deepEqual(served, [
    [5, 0],
    [5, 500],
    [1, 600],
    [1, 700],
  ]);
});

test("a window's waiter asks again when it may", async () => {
  const clock = new TestClock();
  const log = slidingLog({ rate: "2/s", clock });
  const served = [];
  for (let call = 0; call < 5; call++) log.acquire().then(() => served.push(clock.time));
  await clock.to(5000);
  assert.deepEqual(served, [0, 0, 1000, 1000, 2000]);
});

test("a wait that is too long is refused at once, and an aborted one gives its place back", async () => {
  const clock = new TestClock();
  const bucket = tokenBucket({ rate: "1/h", clock });
  assert.ok(bucket.tryAcquire());
  await assert.rejects(bucket.acquire({ wait_up_to: "100ms" }), { name: "RefusedError", reason: "rate_limited" });
  await assert.rejects(bucket.acquire(2), { reason: "too_costly", retryAfterMs: undefined });

  const controller = new AbortController();
  const waiting = bucket.acquire({ signal: controller.signal });
  controller.abort(new Error("enough"));
  await assert.rejects(waiting, /enough/);
  assert.deepEqual([bucket.decide().retryAfterMs, clock.timers.size], [3_600_000, 0]);
});

test("a block and a wait of 30 days outlast the range of a timer", async () => {
  const clock = new TestClock();
  const blocked = tokenBucket({ rate: "1/s", block_for: "30d", clock });
  const slow = tokenBucket({ rate: "1/30d", clock });
  assert.deepEqual([blocked.tryAcquire(), blocked.tryAcquire(), slow.tryAcquire()], [true, false, true]);
  const waiting = track(slow.acquire());
  for (const [time, isOver] of [
    [10, false],
    [29 * DAY, false],
    [30 * DAY, true],
  ]) {
    await clock.to(time);
    assert.deepEqual([blocked.tryAcquire(), waiting.state === "resolved"], [isOver, isOver]);
  }
});

test("a clock that jumps from zero, and then moves only with timers, takes one timer a wait", async () => {
  const clock = new TestClock();
  const bucket = tokenBucket({ rate: "1/s", clock });
  clock.time = 1.8e12;
  await bucket.acquire();
  const second = track(bucket.acquire());
  assert.deepEqual(
    [...clock.timers].map(({ at }) => at),
    [1.8e12 + 1000],
  );
  await clock.to(1.8e12 + 1000);
  assert.deepEqual([second.state, clock.fired], ["resolved", 1]);
});

test("state outlives new settings and a restart, and damaged state changes nothing", () => {
  const clock = new TestClock();
  const before = tokenBucket({ rate: "10/min", key: "key", clock });
  assert.ok(before.tryAcquire({ key: "a", cost: 10 }));
  before.reconfigure({ rate: "20/min", key: "key" });
  assert.throws(() => before.reconfigure({ rate: "fast" }), RangeError);
  assert.ok(!before.tryAcquire("a"));

  const saved = before.save();
  clock.time = 6000;
  const after = tokenBucket({ rate: "20/min", key: "key", clock });
  assert.throws(() => after.restore(saved.with(100, ~saved[100])), /cut short or changed/);
  assert.equal(after.usage("a").remaining, 20);
  assert.deepEqual(after.restore(Buffer.concat([Buffer.of(0), saved]).subarray(1)), { dropped: 0 });
  assert.deepEqual(leakyBucket({ rate: "1/s" }).restore(saved), { dropped: 1 });
  assert.deepEqual([after.usage("a").remaining, after.usage("b").remaining], [2, 20]);
});

test("on the system's clock, a day ends at midnight UTC", () => {
  const { resetAfterMs } = fixedWindow({ rate: "1/d" }).decide();
  const offset = (Date.now() + resetAfterMs + DAY / 2) % DAY;
  assert.ok(Math.abs(offset - DAY / 2) < 10_000);
});

test("waiters that are aborted together leave a pacer free", async () => {
  const [pacer, controller] = [leakyBucket({ rate: "1/s", clock: new TestClock() }), new AbortController()];
  const calls = Array.from({ length: 20 }, () => pacer.acquire({ signal: controller.signal }));
  controller.abort();
  await Promise.allSettled(calls);
  assert.equal(pacer.decide().retryAfterMs, 1000);
});

test("a limiter that is made after `performance` is replaced follows the replacement", async () => {
  await runModule(`
    import assert from "node:assert/strict";
    import { tokenBucket } from "weir-js";
    const earlier = tokenBucket({ rate: "1/h" });
    let time = 0;
    globalThis.performance = { timeOrigin: performance.timeOrigin, now: () => time };
    const later = tokenBucket({ rate: "1/h" });
    assert.deepEqual([earlier.tryAcquire(), later.tryAcquire()], [true, true]);
    time += 3_600_000;
    assert.deepEqual([earlier.tryAcquire(), later.tryAcquire()], [false, true]);`);
});
