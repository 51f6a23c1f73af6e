// Calls that wait for a cluster limit.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { eventually, track } from "../js/support.mjs";
import { atOnce, becomes, ENVOY, HOSTS, ON_REDIS, ON_SERVER, quota, rulesOf, startFleet, USER } from "./support.mjs";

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

    test(`a waiter gets the token that another node gives back (${host})`, async (context) => {
      const { join, client, spent } = await startFleet(context, waiting("1/h", "1d"));
      const [holder, { call }] = await Promise.all([join(ON_REDIS), join(host, { workers: 1 })]);
      const written = async () => client.get((await client.keys("weir:1:????????????????:"))[0]);
      let waiter;
      const work = async ({ settle }) => {
        const before = await written();
        waiter = track(call());
        await eventually(async () => (await written()) !== before);
        settle(0);
      };
      assert.equal(await holder.call({ work }), "admitted");
      await eventually(() => waiter.state !== "pending");
      assert.deepEqual([waiter.value, await spent()], ["admitted", 1]);
    });

    test(`a call that would wait longer than max_wait is refused (${host})`, async (context) => {
      const { join, spent } = await startFleet(context, waiting("1/h", "30min"));
      const { call } = await join(host);
      assert.deepEqual([await call(), await call(), await spent()], ["admitted", "rate_limited", 1]);
    });
  }
});

describe("a bulkhead's queue beside a cluster limit", { concurrency: 3 }, () => {
  const bulkhead = { max_concurrent: 10, queue: 200, max_wait: "1min" };
  const file = rulesOf({ api: { limits: [quota(2, { key: USER })], bulkhead } });

  for (const host of HOSTS) {
    test(`it never overfills, and only the calls that start are charged (${host})`, async (context) => {
      const { join, spent } = await startFleet(context, file);
      const { call } = await join(host, { connections: 150 });
      let [running, most] = [0, 0];
      const work = async () => {
        most = Math.max(most, ++running);
        await setTimeout(50);
        running--;
      };
      const answers = await atOnce(150, (index) => call({ key: `user${index % 50}`, work }));
      assert.deepEqual([answers, most], [{ admitted: 100, rate_limited: 50 }, 10]);
      await becomes(() => spent("*"), 100);
    });
  }
});
