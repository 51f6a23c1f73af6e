// Calls that wait for a cluster limit.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { eventually, track } from "../js/support.mjs";
import { becomes, ENVOY, ON_REDIS, ON_SERVER, rulesOf, startFleet } from "./support.mjs";

const waiting = (rate, max_wait) => rulesOf({ api: { limits: [{ rate, burst: 1, max_wait, cluster: true }] } });

describe("max_wait on a cluster limit", { concurrency: 3 }, () => {
  for (const host of [ON_REDIS, ON_SERVER]) {
    test(`calls start in the order in which they came (${host})`, async (context) => {
      const { call } = await (await startFleet(context, waiting("15/s", "1min"))).join(host);
      const [numbers, started] = [[...Array(20).keys()], []];
      await Promise.all(numbers.map((number) => call({ work: () => started.push(number) })));
      assert.deepEqual(started, numbers);
    });
  }

  for (const host of [ON_REDIS, ENVOY]) {
    test(`two nodes together start no sooner than the rate allows (one is ${host})`, async (context) => {
      const { join } = await startFleet(context, waiting("10/s", "1min"));
      const members = await Promise.all([join(ON_REDIS), join(host)]);
      const [begun, starts] = [Date.now(), []];
      const work = () => void starts.push(Date.now() - begun);
      const answers = await Promise.all(Array.from({ length: 16 }, (_, index) => members[index % 2].call({ work })));
      assert.deepEqual(answers, Array(16).fill("admitted"));
      assert.ok(
        starts.every((ms, index) => ms >= index * 100 - 2),
        `they started at ${starts} ms`,
      );
    });

    test(`waiters that cancel spend nothing, and the one behind them gets the next token (${host})`, async (context) => {
      const { join, server, spent } = await startFleet(context, waiting("1/h", "1d"));
      const { call, stat } = await join(host);
      const arrived = (count) => host === ENVOY && becomes(() => stat("http.test.downstream_rq_active"), count);
      assert.equal(await call(), "admitted");
      const caller = new AbortController();
      const cancelled = [1, 2, 3].map(() => assert.rejects(call({ signal: caller.signal }), { name: "AbortError" }));
      await arrived(3);
      const last = track(call());
      await arrived(4);
      assert.equal(await spent(), 1);
      caller.abort();
      await Promise.all([...cancelled, arrived(1)]);
      assert.deepEqual([last.state, await spent()], ["pending", 1]);

      await server.post("/v1/reset", { resource: "api" });
      await eventually(() => last.state !== "pending");
      assert.deepEqual([last.value, await spent()], ["admitted", 1]);
    });

    test(`a call that would wait longer than max_wait is refused (${host})`, async (context) => {
      const { join, spent } = await startFleet(context, waiting("1/h", "30min"));
      const { call } = await join(host);
      assert.deepEqual([await call(), await call(), await spent()], ["admitted", "rate_limited", 1]);
    });
  }
});
