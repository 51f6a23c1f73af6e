// What is admitted while the store is down, and what the store is told afterwards.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { eventually } from "../js/support.mjs";
import {
  atOnce,
  becomes,
  ENVOY,
  HOSTS,
  node,
  ON_REDIS,
  ON_SERVER,
  oneByOne,
  proxy,
  quota,
  rulesOf,
  startFleet,
  startServer,
  USER,
} from "./support.mjs";

const BRIEF = { timeout: "1s" };

describe("outages", { concurrency: 3 }, () => {
  for (const host of HOSTS) {
    test(`a spent quota stays spent while Redis is paused (${host})`, async (context) => {
      const { join, redis, spent } = await startFleet(context, rulesOf({ api: { limits: [quota(100)] } }));
      const { call, degraded } = await join(host, BRIEF);
      assert.deepEqual(await oneByOne(100, () => call()), { admitted: 100 });
      redis.pause();
      await eventually(async () => {
        assert.deepEqual(await atOnce(25, () => call()), { rate_limited: 25 });
        return (await degraded()) >= 100;
      });
      redis.resume();
      assert.equal(await spent(), 100);
    });

    test(`calls that are refused in an outage spend nothing when it ends (${host})`, async (context) => {
      const file = rulesOf({ api: { limits: [quota(100, { key: USER, when_down: "refuse" })] } });
      const { join, redis, spent } = await startFleet(context, file);
      const { call } = await join(host, { ...BRIEF, workers: 1 });
      for (const [down, up] of [
        ["kill", "start"],
        ["pause", "resume"],
      ]) {
        await redis[down]();
        assert.deepEqual(await atOnce(5, () => call({ key: down })), { contended: 5 });
        await redis[up]();
        await becomes(() => call({ key: "other" }), "admitted");
        await becomes(() => spent(down), 0);
      }
    });
  }

  for (const [host, join] of [
    [ON_SERVER, (context, file, url) => node(context, file, { server: url })],
    [ENVOY, (context, file, url) => proxy(context, file, url, { server: url })],
  ]) {
    test(`what was admitted while the server was down is not admitted again (${host})`, async (context) => {
      const file = rulesOf({ api: { limits: [quota(3)] } });
      const server = await startServer(context, file);
      const { call } = await join(context, file, server.url);
      await server.kill();
      assert.deepEqual(await oneByOne(4, () => call()), { admitted: 3, rate_limited: 1 });
      await server.start();
      await becomes(async () => {
        assert.deepEqual(await atOnce(16, () => call()), { rate_limited: 16 });
        return (await (await server.post("/v1/usage", { resource: "api" })).json()).remaining;
      }, 0);
      assert.deepEqual(await atOnce(16, () => call()), { rate_limited: 16 });
    });
  }

  test("four nodes that start while Redis is down take a quarter each, if four are expected", async (context) => {
    const { join, redis, spent } = await startFleet(context, rulesOf({ api: { limits: [quota(100)] } }));
    await redis.kill();
    const members = await Promise.all([ON_REDIS, ...HOSTS].map((host) => join(host, { ...BRIEF, expected_nodes: 4 })));
    const answers = await Promise.all(members.map(({ call }) => atOnce(100, () => call())));
    assert.deepEqual(answers, Array(4).fill({ admitted: 25, rate_limited: 75 }));
    await redis.start();
    await becomes(spent, 100);
  });

  test("what calls settle at counts against a node's share", async (context) => {
    const { join, redis, client, spent } = await startFleet(context, rulesOf({ api: { limits: [quota(300)] } }));
    await Promise.all([join(ON_REDIS), join(ON_REDIS)]);
    await becomes(() => client.zcard("weir:1:nodes"), 2);
    // On one connection, the node has had its count by the time that this one is read.
    const { call } = await join(ON_REDIS, { ...BRIEF, redis: client });
    await becomes(() => client.zcard("weir:1:nodes"), 3);
    await redis.kill();
    const answers = await oneByOne(40, () => call({ work: ({ settle }) => settle(10) }));
    assert.deepEqual(answers, { admitted: 10, rate_limited: 30 });
    await redis.start();
    await becomes(spent, 100);
  });

  test("a debt from an outage outlives a reload and 10,000 other keys", async (context) => {
    const file = rulesOf({ api: { limits: [quota(1000, { key: USER })] } });
    const { join, server, spent } = await startFleet(context, file);
    const { call, rules } = await join(ON_SERVER);
    const work = async ({ settle }) => {
      await server.kill();
      settle(5000);
    };
    assert.equal(await call({ key: "ada", work }), "admitted");
    rules.reload({ resources: { other: {}, ...file.resources } });
    assert.deepEqual(await atOnce(10_000, (index) => call({ key: `user${index}` })), { admitted: 10_000 });
    await server.start();
    await becomes(async () => [await spent("ada"), await spent("user*")], [5000, 10_000]);
    assert.equal(await call({ key: "ada" }), "rate_limited");
  });

  for (const [position, when] of ["before the store fails", "as it fails", "once it is known to be down"].entries()) {
    test(`a key in debt is refused in an outage, if it was settled ${when}`, async (context) => {
      const { join, server, spent } = await startFleet(
        context,
        rulesOf({ api: { limits: [quota(1000, { key: USER })] } }),
      );
      const { call, rules } = await join(ON_SERVER);
      const guard = rules.guard("api");
      const permit = await guard.acquire({ key: "ada" });
      const steps = [server.kill, () => call({ key: "other" })];
      const settle = async () => {
        permit.settle(5000);
        permit.finish("success");
        if (position === 0) assert.equal((await guard.usage("ada")).remaining, 0);
      };
      steps.splice(position, 0, settle);
      for (const step of steps) await step();
      assert.deepEqual(await oneByOne(1000, () => call({ key: "ada" })), { rate_limited: 1000 });
      await server.start();
      await becomes(() => spent("ada"), 5000);
    });
  }

  test("Envoy reports an outage's spending though its listener was replaced meanwhile", async (context) => {
    const file = rulesOf({ api: { limits: [quota(10)] } });
    const { join, server, spent } = await startFleet(context, file);
    const { ask, reconfigure, stat } = await join(ENVOY);
    const status = async () => (await ask()).status;
    await server.kill();
    assert.deepEqual(await oneByOne(6, status), { 200: 6 });
    await reconfigure({ resources: { other: {}, ...file.resources } });
    assert.deepEqual(await oneByOne(6, status), { 200: 4, 429: 2 });
    // The old filter is deleted once it has drained.
    const draining = (what) => stat(`listener_manager.total_${what}_draining`);
    await becomes(async () => (await draining("filter_chains")) + (await draining("listeners")), 0);
    await server.start();
    await becomes(spent, 10);
    assert.deepEqual([await oneByOne(16, status), await spent()], [{ 429: 16 }, 10]);
  });
});
