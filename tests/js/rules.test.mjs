import assert from "node:assert/strict";
import { test } from "node:test";
import { loadRules } from "weir-js";
import { monitor } from "weir-js/node";
import { deferred, eventually, failing, TestClock, track } from "./support.mjs";

const api = (section) => ({ resources: { api: section } });
const fate = (guard, options) => guard.run(() => "admitted", options).catch((error) => error.reason);

test("new rules keep an open breaker, a drained bucket and a queue", async () => {
  const clock = new TestClock();
  const file = (count, others) => ({
    resources: {
      ...others,
      broken: { breaker: { consecutive_failures: count } },
      drained: { limits: [{ rate: `${count}/min` }] },
      full: { bulkhead: { max_concurrent: count, queue: 1 } },
    },
  });
  const rules = loadRules(JSON.stringify(file(1)), { clock });
  const [broken, drained, full] = ["broken", "drained", "full"].map((name) => rules.guard(name));
  await assert.rejects(broken.run(failing));
  await drained.run(() => {});
  const work = deferred();
  const [running, queued] = [track(full.run(() => work.promise)), track(full.run(() => {}))];

  assert.throws(() => rules.reload(file(0)), RangeError);
  await clock.to(1);
  assert.equal(queued.state, "pending");
  rules.reload(file(2, { added: {} }));
  await clock.to(2);
  assert.deepEqual(
    [await fate(broken), await fate(drained), queued.state],
    ["breaker_open", "rate_limited", "resolved"],
  );
  work.resolve();
  await clock.to(2);
  assert.deepEqual([running.state, rules.stats().full.admitted, rules.stats().full.inFlight], ["resolved", 2, 0]);

  rules.reload(api({ mode: "disabled" }));
  assert.equal(await fate(broken), "admitted");
});

test("saved state allows for the time since it was saved", async () => {
  const clock = new TestClock();
  const file = api({ breaker: { consecutive_failures: 1, open_for: "10s" } });
  const before = loadRules(file, { clock });
  await assert.rejects(before.guard("api").run(failing));
  const saved = before.save();
  clock.time = 4000;
  const after = loadRules(file, { clock });
  after.restore(saved);
  await assert.rejects(after.guard("api").run(failing), { reason: "breaker_open", retryAfterMs: 6000 });
});

test("switches refuse by hand, and listeners hear of each change", async () => {
  const rules = loadRules(api({ breaker: {} }));
  const [guard, changes] = [rules.guard("api"), []];
  const stop = rules.onChange((change) => changes.push(change));

  rules.switchOff("api");
  assert.equal(await fate(guard), "switched_off");
  rules.switchOn("api");
  rules.switchOffBelow("critical");
  assert.deepEqual([await fate(guard), await fate(guard, { priority: "critical" })], ["switched_off", "admitted"]);
  rules.switchOn();
  rules.forceBreaker("api", "open");
  assert.equal(await fate(guard), "breaker_open");
  stop();
  rules.forceBreaker("api", "auto");
  assert.equal(await fate(guard), "admitted");

  const [one, all] = [{ type: "switch", resource: "api" }, { type: "switch" }];
  assert.deepEqual(changes, [one, one, all, all, { type: "breaker", resource: "api", state: "open" }]);
});

test("a dry run counts what it would refuse", async () => {
  const rules = loadRules(api({ mode: "dry_run", limits: [{ rate: "1/h" }] }));
  for (let call = 0; call < 3; call++) assert.equal(await fate(rules.guard("api")), "admitted");
  assert.equal(rules.stats().api.wouldRefuse.rate_limited, 2);
});

test("Prometheus text keeps a name as text", async () => {
  const [clock, name] = [new TestClock(), 'a"b\\c\nd'];
  const rules = loadRules({ resources: { [name]: { limits: [{ rate: "1/h" }], breaker: {} } } }, { clock });
  await rules.guard(name).run(() => clock.to(3));
  await fate(rules.guard(name));
  const lines = rules.prometheus().trimEnd().split("\n");
  const label = String.raw`resource="a\"b\\c\nd"`;
  for (const line of [
    `weir_admitted_total{${label}} 1`,
    `weir_refused_total{${label},reason="rate_limited"} 1`,
    `weir_breaker_state{${label}} 0`,
    `weir_latency_seconds_bucket{${label},le="0.002048"} 0`,
    `weir_latency_seconds_bucket{${label},le="0.004096"} 1`,
    `weir_latency_seconds_bucket{${label},le="+Inf"} 1`,
    `weir_latency_seconds_sum{${label}} 0.003`,
  ]) {
    assert.ok(lines.includes(line), line);
  }
  assert.ok(lines.every((line) => /^(# TYPE )?weir_/.test(line)));
});

for (const [gauge, above] of [
  ["event_loop_delay_ms", 30],
  ["cpu", 0.05],
  ["memory", 0.000_01],
]) {
  test(`Node's ${gauge} sheds low calls`, async (context) => {
    const rules = loadRules({ ...api({}), system: { gauges: { [gauge]: { above } } } });
    const guard = rules.guard("api");
    assert.equal(await fate(guard, { priority: "low" }), "admitted");
    context.after(monitor(rules, { interval: "20ms" }));
    await eventually(async () => {
      for (const end = performance.now() + 100; performance.now() < end; );
      return (await fate(guard, { priority: "low" })) === "shed";
    });
    assert.equal(await fate(guard, { priority: "critical" }), "admitted");
  });
}
