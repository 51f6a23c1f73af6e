import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { test } from "node:test";
import { guard, RefusedError, TimeoutError } from "weir-js";
import { deferred, failing, forever, runModule, TestClock, track } from "./support.mjs";

function guarded(options) {
  const clock = new TestClock();
  const made = guard({ clock, ...options });
  return { clock, guard: made, run: (...call) => made.run(...call), stats: () => made.rules.stats().default };
}
const B = { consecutive_failures: 1, open_for: "1s" };

// With no options, a breaker alone takes the fast path, which must behave as the general path does.
for (const options of [undefined, { cost: 1 }]) {
  test(`a breaker opens, sends one probe and closes (options: ${JSON.stringify(options)})`, async () => {
    const { clock, run, stats } = guarded({ breaker: B });
    const late = deferred();
    const before = track(run(() => late.promise, options));
    await assert.rejects(
      run(() => assert.fail("thrown, not returned"), options),
      /not returned/,
    );
    const refusal = await run(forever, options).catch((error) => error);
    assert.ok(refusal instanceof RefusedError);
    assert.deepEqual([refusal.reason, refusal.retryAfterMs], ["breaker_open", 1000]);

    late.resolve("late");
    await clock.to(1000);
    assert.deepEqual([before.value, stats().breaker], ["late", "open"]);
    const probe = deferred();
    const calls = Array.from({ length: 100 }, () => track(run(() => probe.promise, options)));
    probe.resolve();
    await clock.to(1000);
    assert.equal(calls.filter(({ state }) => state === "resolved").length, 1);
    const { breaker, admitted, succeeded, failed, inFlight, refused } = stats();
    assert.deepEqual(
      [breaker, admitted, succeeded, failed, inFlight, refused.breaker_open],
      ["closed", 3, 2, 1, 0, 100],
    );
  });

  test(`retries back off, and then fall back (options: ${JSON.stringify(options)})`, async () => {
    const { clock, run, stats } = guarded({ retry: { attempts: 3, jitter: 0 }, fallback: (error) => error.message });
    const attempts = [];
    const call = track(run(({ number }) => failing(attempts.push([number, clock.time])), options));
    await clock.to(1000);
    assert.deepEqual(attempts, [
      [1, 0],
      [2, 100],
      [3, 300],
    ]);
    assert.deepEqual([call.value, stats().fallbacks.failed], ["down", 1]);
  });

  test(`slow successes open a breaker (options: ${JSON.stringify(options)})`, async () => {
    const { clock, run, stats } = guarded({ breaker: { slow_call: "1s", slow_rate: 1, min_calls: 1 } });
    await run(() => clock.to(1001), options);
    assert.deepEqual([stats().breaker, stats().slow, stats().latency.sumMs], ["open", 1, 1001]);
  });
}

test("predicates say what is a failure, and what may be retried", async () => {
  const { run, stats } = guarded({
    retry: { attempts: 3, backoff: "0s" },
    is_failure: (error) => error !== "not found",
    is_bad_result: (result) => result < 0,
    is_retriable: (failure) => failure !== "fatal",
  });
  const attemptsOf = async (work) => {
    let attempts = 0;
    const result = await run(() => work(++attempts)).catch((error) => `threw ${error}`);
    return [result, attempts];
  };
  assert.deepEqual(await attemptsOf(() => Promise.reject("not found")), ["threw not found", 1]);
  assert.deepEqual(await attemptsOf(() => Promise.reject("fatal")), ["threw fatal", 1]);
  assert.deepEqual(await attemptsOf(() => Promise.reject(undefined)), ["threw undefined", 3]);
  assert.deepEqual(await attemptsOf((attempt) => -attempt), [-3, 3]);
  assert.deepEqual(await attemptsOf((attempt) => attempt - 2), [0, 2]);
  assert.equal(stats().failed, 8);
});

test("a hook that throws rejects its call, and leaks nothing", async () => {
  for (const hook of ["is_failure", "is_retriable", "retry_after_ms", "fallback"]) {
    const { run, stats } = guarded({ bulkhead: { max_concurrent: 1 }, [hook]: () => assert.fail(hook) });
    await assert.rejects(run(failing), { message: hook });
    assert.equal(stats().inFlight, 0);
  }
});

test("a retry that is refused carries the failure before it", async () => {
  const { run } = guarded({ breaker: B, retry: { backoff: "0s" } });
  await assert.rejects(run(failing), { reason: "breaker_open", cause: new Error("down") });
});

test("work that times out is aborted, and keeps its slot until it settles", async () => {
  const { clock, run, stats } = guarded({ timeout: "1s", bulkhead: { max_concurrent: 1, queue: 1 } });
  const work = deferred();
  let signal;
  const first = track(
    run((attempt) => {
      ({ signal } = attempt);
      return work.promise;
    }),
  );
  const second = track(run(() => clock.time));
  await clock.to(999);
  assert.deepEqual([first.state, signal.aborted], ["pending", false]);
  await clock.to(5000);
  assert.ok(first.error instanceof TimeoutError && signal.reason === first.error);
  assert.equal(second.state, "pending");
  work.reject(new Error("too late to matter"));
  await clock.to(5000);
  assert.deepEqual([second.value, stats().failed, stats().inFlight, clock.timers.size], [5000, 1, 0, 0]);
});

test("work that times out and never settles loses its slot after the maximum hold", async () => {
  for (const [bulkhead, heldAt, freeAt] of [
    [{}, 60_000, 80_000],
    [{ max_hold: "3s" }, 3000, 4000],
  ]) {
    const { clock, run } = guarded({ timeout: "1s", bulkhead: { max_concurrent: 1, ...bulkhead } });
    track(run(forever));
    await clock.to(heldAt);
    await assert.rejects(run(forever), { reason: "bulkhead_full" });
    await clock.to(freeAt);
    assert.equal(await run(() => "free"), "free");
  }
});

test("a long call keeps its slot, and a long wait its place", async () => {
  const { clock, run } = guarded({ bulkhead: { max_concurrent: 1, queue: 2 } });
  const [work, order] = [deferred(), []];
  track(run(() => work.promise));
  for (const waiter of [1, 2]) {
    track(run(() => order.push(waiter)));
    await clock.to(waiter * 1_000_000);
  }
  assert.deepEqual(order, []);
  work.resolve();
  await clock.to(clock.time);
  assert.deepEqual(order, [1, 2]);
});

test("a deadline ends the retries", async () => {
  const { clock, run } = guarded({ timeout: "400ms", retry: { attempts: 9, jitter: 0, deadline: "800ms" } });
  const starts = [];
  const call = track(run(() => forever(starts.push(clock.time))));
  await clock.to(800);
  assert.deepEqual([starts, call.state], [[0, 500], "TimeoutError"]);
});

test("an abort at any stage rejects with its reason, and frees what the call held", async () => {
  const { clock, run, stats } = guarded({ bulkhead: { max_concurrent: 1, queue: 1 }, retry: {}, fallback: () => "no" });
  const controller = new AbortController();
  const options = { signal: controller.signal };
  const pausing = track(run(failing, options));
  await clock.to(1);
  let signal;
  const running = track(
    run((attempt) => {
      ({ signal } = attempt);
      return forever();
    }, options),
  );
  const queued = track(run(forever, options));
  await clock.to(5);
  controller.abort({ name: "stop" });
  const early = track(run(assert.fail, options));
  await clock.to(6);
  assert.deepEqual(
    [pausing, running, queued, early].map(({ state }) => state),
    ["stop", "stop", "stop", "stop"],
  );
  assert.deepEqual([signal.reason.name, stats().failed, stats().inFlight, clock.timers.size], ["stop", 1, 0, 0]);
  assert.equal(await run(() => "admitted"), "admitted");
});

test("a waiter that gave up does not swallow the next slot", async () => {
  const { clock, guard, run } = guarded({ bulkhead: { max_concurrent: 1, queue: 2 } });
  const permit = await guard.acquire();
  const impatient = track(run(forever, { max_wait: "10ms" }));
  const patient = track(run(() => clock.time));
  await clock.to(20);
  permit.finish("success");
  await clock.to(20);
  assert.deepEqual([impatient.state, patient.value], ["queue_timeout", 20]);
});

test("a permit that is released twice frees one slot", async () => {
  const { guard } = guarded({ bulkhead: { max_concurrent: 2 } });
  const [first] = [await guard.acquire(), await guard.acquire()];
  first.finish("success");
  await guard.acquire();
  first.finish("success");
  await assert.rejects(guard.acquire(), { reason: "bulkhead_full" });
});

test("a permit that times out has failed, whatever it says later", async () => {
  const { clock, guard, stats } = guarded({ timeout: "1s" });
  const permit = await guard.acquire();
  await clock.to(1000);
  assert.deepEqual([permit.signal.aborted, stats().inFlight], [true, 1]);
  permit.finish("success");
  assert.deepEqual([stats().succeeded, stats().failed, stats().inFlight], [0, 1, 0]);
});

test("the real cost is settled once, even after the call is over", async () => {
  const { guard, run } = guarded({ limits: [{ rate: "100/s" }, { rate: "9/s", counts: "calls" }] });
  const permit = await guard.acquire({ cost: 80 });
  permit.finish("success");
  permit.settle(10);
  permit.settle(0);
  const settle = await run((attempt) => attempt.settle, { cost: 90 });
  settle(140);
  await assert.rejects(run(forever, { cost: 0 }), { retryAfterMs: 500 });
});

test("a call can wait out a refusal", async () => {
  const { clock, run } = guarded({ limits: [{ algorithm: "fixed_window", rate: "1/s" }] });
  const calls = [1, 2, 3].map(() => track(run(() => clock.time, { wait_up_to: "1s" })));
  await clock.to(3000);
  assert.deepEqual(
    calls.map(({ state, value }) => value ?? state),
    [0, 1000, "rate_limited"],
  );
});

test("the last good value is the caller's own, and bounded in age and count", async () => {
  const { clock, run } = guarded({
    last_good: { max_age: "1s", max_keys: 2 },
    fallback: () => "none",
    access: { deny: ["x"] },
  });
  for (const key of ["a", "b", "c"]) await run(() => key, { key });
  const answers = () => Promise.all(["a", "b", "c", "d"].map((key) => run(failing, { key })));
  assert.deepEqual(await answers(), ["none", "b", "c", "none"]);
  await clock.to(1001);
  assert.deepEqual(await answers(), ["none", "none", "none", "none"]);
  await assert.rejects(run(forever, { key: "x" }), { reason: "denied" });
});

test("requests whose timers are dropped jam nothing", async () => {
  const { clock, run } = guarded({ limits: [{ rate: "1/s" }], bulkhead: { max_concurrent: 1, queue: 5 } });
  for (const time of [0, 1000, 2000]) {
    clock.time = time;
    assert.equal(await run(() => time), time);
    clock.timers.clear();
  }
  clock.time = 3000;
  track(run(forever));
  clock.timers.clear();
  clock.time = 90_000;
  assert.equal(await run(() => "free"), "free");
});

test("calls that share a signal leave no listener on it", async () => {
  const { signal } = new AbortController();
  const shared = guard({ timeout: "1h", bulkhead: { max_concurrent: 10, queue: 10_000 } });
  const calls = Array.from({ length: 10_000 }, () => shared.run(async () => 1, { signal }));
  assert.equal(getEventListeners(signal, "abort").length, 1);
  await Promise.all(calls);
  assert.equal(getEventListeners(signal, "abort").length, 0);
});

test("only an awaited wait keeps Node open", async () => {
  const printed = await runModule(`
    import { guard } from "weir-js";
    import { monitor } from "weir-js/node";
    const hour = guard({ breaker: { consecutive_failures: 1, open_for: "1h" }, timeout: "1h" });
    monitor(hour.rules);
    await hour.run(() => Promise.reject()).catch(() => {});
    await guard({ bulkhead: { max_concurrent: 1 } }).acquire();
    guard({ retry: { backoff: "200ms" } }).run(({ number }) => number < 2 ? Promise.reject() : console.log("retried"));
  `);
  assert.equal(printed, "retried\n");
});
