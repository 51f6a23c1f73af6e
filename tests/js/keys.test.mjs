// Tables of keys: how they grow, and what happens when they cannot.

import assert from "node:assert/strict";
import { test } from "node:test";
import { fixedWindow, guard, loadRules, slidingLog, slidingWindow, tokenBucket } from "weir-js";
import { runModule, TestClock } from "./support.mjs";

const LIMITERS = [tokenBucket, fixedWindow, slidingWindow, slidingLog];

function count(times, attempt) {
  let passed = 0;
  for (let index = 0; index < times; index++) passed += attempt(index) ? 1 : 0;
  return passed;
}

/** Collects what is logged, in place of printing it. */
function warnings(context) {
  const lines = [];
  context.mock.method(console, "warn", (line) => lines.push(line));
  return lines;
}

test("by default, 9,000 first-time addresses all pass", (context) => {
  const logged = warnings(context);
  for (const make of LIMITERS) {
    const limiter = make({ rate: "5/15min", key: "key", clock: new TestClock() });
    assert.equal(
      count(9000, (index) => limiter.tryAcquire(`10.0.${index >> 8}.${index & 255}`)),
      9000,
    );
  }
  assert.deepEqual(logged, []);
});

test("by default, 100,000 users at 6 calls a minute all pass", (context) => {
  const logged = warnings(context);
  for (const make of LIMITERS) {
    const clock = new TestClock();
    const limiter = make({ rate: "100/min", key: "key", clock });
    const call = (index) => {
      clock.time = index / 10;
      return limiter.tryAcquire(`user-${index % 100_000}`);
    };
    assert.equal(count(600_000, call), 600_000);
  }
  assert.deepEqual(logged, []);
});

test("by default, a limiter holds 1,000,000 keys, and keeps them through a restart", (context) => {
  const logged = warnings(context);
  const [before, after] = [1, 2].map((seed) => tokenBucket({ rate: "1/h", key: "key", seed, clock: new TestClock() }));
  assert.equal(
    count(1_000_000, (index) => before.tryAcquire(`${index}`)),
    1_000_000,
  );
  assert.deepEqual(after.restore(before.save()), { dropped: 0 });
  assert.equal(
    count(1_000_100, (index) => after.tryAcquire(`${index}`)),
    100,
  );
  assert.deepEqual(logged, []);
});

test("max_keys: 50000 holds 50,000 keys, whatever the seed", (context) => {
  const logged = warnings(context);
  for (let seed = 0; seed < 40; seed++) {
    const limiter = tokenBucket({ rate: "1/h", key: "key", max_keys: 50_000, seed, clock: new TestClock() });
    assert.equal(
      count(50_000, (index) => limiter.tryAcquire(`${index}`)),
      50_000,
      `seed ${seed}`,
    );
  }
  assert.deepEqual(logged, []);
});

test("a full table is logged once, and counted", async (context) => {
  const logged = warnings(context);
  const limit = { rate: "1/h", key: "key", max_keys: 10 };
  for (const method of ["tryAcquire", "decide"]) {
    const limiter = tokenBucket(limit);
    count(100, (index) => limiter[method](`${index}`));
    assert.match(logged.splice(0).join("\n"), /^weir: "limiter" has no room for more keys.*raise max_keys$/);
  }

  const [rules, changes] = [loadRules({ resources: { api: { limits: [limit] } } }), []];
  rules.onChange((change) => changes.push(change));
  for (let key = 0; key < 100; key++)
    await rules
      .guard("api")
      .run(() => {}, { key: `${key}` })
      .catch(() => {});
  assert.deepEqual(changes, [{ type: "table_full", resource: "api", message: logged[0].slice("weir: ".length) }]);
  assert.deepEqual([logged.length, rules.stats().api.overflowed], [1, 90]);
});

test("a limiter with 100 keys takes under 100 KB", async () => {
  const printed = await runModule(`
    import { fixedWindow, slidingLog, slidingWindow, tokenBucket } from "weir-js";
    const kept = [];
    const sizes = [tokenBucket, fixedWindow, slidingWindow, slidingLog].map((make) => {
      const before = process.memoryUsage().external;
      for (let made = 0; made < 1000; made++) {
        kept.push(make({ rate: "100/d", key: "key" }));
        for (let key = 0; key < 100; key++) kept.at(-1).tryAcquire("user-" + key);
      }
      return (process.memoryUsage().external - before) / 1000;
    });
    console.log(JSON.stringify(sizes));`);
  assert.ok(
    JSON.parse(printed).every((bytes) => bytes > 3200 && bytes < 100_000),
    printed,
  );
});

test("when wasm's memory is full, a table stays as it is and everything still works", async () => {
  await runModule(
    `import assert from "node:assert/strict";
    import { guard, slidingLog, tokenBucket } from "weir-js";
    const logged = [];
    console.warn = (line) => logged.push(line);
    const [flooded, other] = [tokenBucket({ rate: "1/h", key: "key" }), guard({ timeout: "1min" })];
    let keys = 0;
    while (logged.length === 0) flooded.tryAcquire("key-" + keys++);
    assert.ok(keys > 100_000 && keys < 1_000_000, keys);
    for (let key = 0; key < keys; key++) assert.ok(!flooded.tryAcquire("key-" + key));
    for (let key = 0; key < keys; key++) flooded.tryAcquire("more-" + key);

    const noMemory = { name: "RangeError", message: /no memory left/ };
    assert.throws(() => flooded.save(), noMemory);
    assert.throws(() => flooded.reconfigure({ rate: "2/h", key: "key" }), noMemory);
    const kept = [];
    assert.throws(() => {
      for (;;) kept.push(slidingLog({ rate: "1/h", key: "key" }));
    }, noMemory);
    assert.ok(kept.length > 8 && kept.every((limiter) => limiter.tryAcquire("a") && !limiter.tryAcquire("a")));
    assert.deepEqual([flooded.tryAcquire("key-0"), await other.run(() => "ran"), logged.length], [false, "ran", 1]);`,
    "--wasm-max-mem-pages=512",
  );
});

test("a key that gains or loses an override keeps what it has spent", () => {
  for (const make of LIMITERS) {
    const settings = { rate: "10/h", key: "key" };
    const limiter = make({ ...settings, clock: new TestClock() });
    const admitted = [{}, { a: { rate: "15/h" } }, {}].map((overrides) => {
      limiter.reconfigure({ ...settings, overrides });
      return count(99, () => limiter.tryAcquire("a"));
    });
    assert.deepEqual(admitted, [10, 5, 0]);
  }
});

test("an overdue call frees only its own slot once max_hold has changed", async () => {
  const clock = new TestClock();
  const holding = (max_hold) => ({ bulkhead: { max_concurrent: 1, max_hold } });
  const bulkhead = guard({ ...holding("3s"), clock });
  const reload = (maxHold) => bulkhead.rules.reload({ resources: { default: holding(maxHold) } });
  const expired = await bulkhead.acquire();
  await clock.to(5000);
  const running = await bulkhead.acquire();

  reload("1h");
  expired.finish("success");
  await assert.rejects(bulkhead.acquire(), { reason: "bulkhead_full" });
  await clock.to(60_000);
  reload("3s");
  running.finish("success");
  (await bulkhead.acquire()).finish("success");
});

test("a clock that itself uses a limiter does not change the call's key", () => {
  const other = tokenBucket({ rate: "1/h", key: "key" });
  const clock = new TestClock();
  clock.now = () => {
    other.tryAcquire("z");
    return 0;
  };
  const limiter = tokenBucket({ rate: "1/h", key: "key", clock });
  assert.deepEqual([limiter.tryAcquire("a"), limiter.tryAcquire("b"), limiter.tryAcquire("a")], [true, true, false]);
});
