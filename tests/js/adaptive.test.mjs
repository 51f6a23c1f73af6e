import assert from "node:assert/strict";
import { test } from "node:test";
import { guard } from "weir-js";
import { deferred, forever, TestClock } from "./support.mjs";

const bulkhead = { adaptive: true, max_concurrent: 1000 };
const limitOf = ({ rules }) => rules.stats().default.concurrencyLimit;

test("an adaptive limit finds a service's capacity, and reports it", async () => {
  const clock = new TestClock();
  const api = guard({ bulkhead, clock });
  const workers = 100;
  for (let round = 0; round < 200; round++) {
    const done = deferred();
    const calls = Array.from({ length: 400 }, () => api.run(() => done.promise).catch(() => {}));
    clock.jump(20 * Math.max(1, api.rules.stats().default.inFlight / workers));
    done.resolve();
    await Promise.all(calls);
  }
  const { succeeded } = api.rules.stats().default;
  assert.ok(succeeded / ((clock.time / 20) * workers) > 0.9 && limitOf(api) < 2 * workers, `${succeeded}`);
  const gauge = `# TYPE weir_concurrency_limit gauge\nweir_concurrency_limit{resource="default"} ${limitOf(api)}\n`;
  assert.ok(api.rules.prometheus().includes(gauge));
});

test("the limit that is reported follows new rules, and a resource with no bulkhead has none", () => {
  const api = guard({ bulkhead });
  api.rules.reload({ resources: { default: { bulkhead: { max_concurrent: 40 } } } });
  assert.equal(limitOf(api), 40);
  api.rules.reload({ resources: { default: {} } });
  assert.ok(!("concurrencyLimit" in api.rules.stats().default) && !api.rules.prometheus().includes("concurrency"));
});

test("of 10,000 at once, low priority is shed first, and callers that leave free their slots", async () => {
  const api = guard({ bulkhead, clock: new TestClock() });
  const leaving = new AbortController();
  const inFlight = ["low", "normal", "critical"].map((priority) => {
    for (let call = 0; call < 10_000; call++) api.run(forever, { priority, signal: leaving.signal }).catch(() => {});
    return api.rules.stats().default.inFlight;
  });
  leaving.abort();
  assert.deepEqual([inFlight, api.rules.stats().default.inFlight, limitOf(api)], [[12, 16, 20], 0, 16]);
});

test("timeouts bring an adaptive limit down to its floor, though their timers are late", async () => {
  const clock = new TestClock();
  const api = guard({ bulkhead: { ...bulkhead, min_concurrent: 3 }, timeout: "100ms", clock });
  for (let round = 0; round < 30; round++) {
    const late = deferred();
    const calls = Array.from({ length: 20 }, () => api.run(() => late.promise).catch(() => {}));
    clock.jump(5000);
    await Promise.all(calls);
    late.resolve();
    await clock.to(clock.time);
  }
  assert.equal(limitOf(api), 3);
});
