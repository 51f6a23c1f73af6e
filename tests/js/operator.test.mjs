// Reading, resetting and blocking a key, with no fleet.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { fixedWindow, guard, tokenBucket } from "weir-js";
import { TestClock, track } from "./support.mjs";

const passing = (limiter, key) => Array.from({ length: 9 }, () => limiter.tryAcquire(key)).filter(Boolean).length;

test("a lone limiter resets and blocks one key, and saves its blocks", () => {
  const clock = new TestClock();
  const [limiter, restored] = [0, 1].map(() => fixedWindow({ rate: "3/h", key: "key", clock }));
  assert.deepEqual([passing(limiter, "a"), passing(limiter, "b")], [3, 3]);
  limiter.reset("a");
  assert.deepEqual([limiter.usage("a").remaining, limiter.usage("b").remaining], [3, 0]);

  limiter.block("a", "15min");
  clock.time = 60_000;
  restored.restore(limiter.save());
  for (const each of [limiter, restored]) {
    const { reason, retryAfterMs, remaining } = each.decide("a");
    assert.deepEqual(
      [passing(each, "a"), reason, retryAfterMs, remaining, passing(each, "c")],
      [0, "blocked", 840_000, 0, 3],
    );
  }
  restored.reset("a");
  assert.equal(passing(restored, "a"), 3);
  clock.time = 900_000;
  assert.equal(passing(limiter, "a"), 3);
});

test("a reset lets a waiter start, and a block refuses it", async () => {
  const limiter = tokenBucket({ rate: "1/h", max_wait: "1d", clock: new TestClock() });
  const waiters = [0, 1, 2].map(() => track(limiter.acquire()));
  const states = () => setImmediate().then(() => waiters.map(({ state }) => state));
  assert.deepEqual(await states(), ["resolved", "pending", "pending"]);
  limiter.reset();
  assert.deepEqual(await states(), ["resolved", "resolved", "pending"]);
  limiter.block(undefined, "1min");
  assert.deepEqual(await states(), ["resolved", "resolved", "blocked"]);
});

test("a guard reads its tightest limit, and a reset ends a lock-out", async () => {
  const limits = [
    { rate: "9/h" },
    { rate: "5/h", key: "key" },
    { algorithm: "sliding_log", rate: "2/min", key: "key", block_for: "1h" },
  ];
  const login = guard({ limits, clock: new TestClock() });
  const call = () => login.run(() => "admitted", { key: "ada" }).catch((error) => error.reason);
  assert.equal(await call(), "admitted");
  assert.deepEqual(await login.usage("ada"), { limit: 2, remaining: 1, resetAfterMs: 60_000 });
  assert.deepEqual([await call(), await call()], ["admitted", "blocked"]);
  await login.reset("ada");
  assert.deepEqual([await call(), (await login.usage()).remaining], ["admitted", 6]);
});

test("bad input is an error that names it", async () => {
  const [keyed, plain] = [guard({ limits: [{ rate: "1/s", key: "key" }] }), tokenBucket({ rate: "1/s" })];
  for (const [action, error] of [
    [() => keyed.usage(7), /^TypeError: key: /],
    [() => keyed.reset(), /^RangeError: key: "default" has no limit without a key/],
    [() => keyed.reset(["a", "b"]), /^RangeError: key: .* that many parts/],
    [() => keyed.reset("x".repeat(2049)), /^RangeError: key: .*2 KiB/],
    [() => keyed.block("a", 900), /^TypeError: time: /],
    [() => keyed.block("a", "soon"), /^RangeError: time: /],
    [() => keyed.block("a", "0s"), /^RangeError: time: /],
    [async () => plain.reset("a"), /^TypeError: key: this limiter has one allowance/],
  ]) {
    await assert.rejects(action, error);
  }
});
