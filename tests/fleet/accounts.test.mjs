// What a healthy store has as spent is what the admitted calls cost.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { deferred, eventually } from "../js/support.mjs";
import {
  atOnce,
  becomes,
  ENVOY,
  HOSTS,
  ON_REDIS,
  ON_SERVER,
  oneByOne,
  quota,
  refunded,
  rulesOf,
  startFleet,
  USER,
} from "./support.mjs";

describe("the accounts balance", { concurrency: 3 }, () => {
  for (const host of [ON_REDIS, ENVOY]) {
    test(`calls that a local limit refuses spend nothing of a cluster limit (${host})`, async (context) => {
      const [local, shared] = [quota(5, { cluster: false }), quota(100, { key: USER })];
      const file = rulesOf({ before: { limits: [local, shared] }, after: { limits: [shared, local] } });
      const { join, spent } = await startFleet(context, file);
      const { call } = await join(host, { connections: 100 });
      for (const resource of ["before", "after"]) {
        assert.deepEqual(await atOnce(100, () => call({ resource, key: resource })), { admitted: 5, rate_limited: 95 });
        await becomes(() => spent(resource), 5);
      }
    });

    test(`calls that a bulkhead refuses spend nothing of a cluster limit (${host})`, async (context) => {
      const file = rulesOf({ api: { bulkhead: { max_concurrent: 5 }, limits: [quota(100)] } });
      const { join, spent } = await startFleet(context, file);
      const { call } = await join(host, { connections: 100 });
      const gate = deferred();
      let decided = 0;
      const work = () => {
        decided++;
        return gate.promise;
      };
      const answers = atOnce(100, () => call({ work }).finally(() => decided++));
      await becomes(() => decided, 100);
      gate.resolve();
      assert.deepEqual(await answers, { admitted: 5, bulkhead_full: 95 });
      await becomes(spent, 5);
    });

    test(`16 calls at once spend 16 of a limit that is leased in batches (${host})`, async (context) => {
      const file = rulesOf({ api: { limits: [{ algorithm: "sliding_window", rate: "9000000/h", cluster: true }] } });
      const { join, spent } = await startFleet(context, file);
      const { call } = await join(host);
      for (const total of [16, 32, 48]) {
        assert.deepEqual(await atOnce(16, () => call()), { admitted: 16 });
        await becomes(spent, total);
      }
    });

    test(`a dry run counts what a cluster limit would refuse (${host})`, async (context) => {
      const limits = [quota(100)];
      const file = rulesOf({ api: { limits: [quota(100, { mode: "dry_run" })] }, whole: { mode: "dry_run", limits } });
      const member = await (await startFleet(context, file)).join(host);
      const wouldRefuse = (resource) =>
        host === ENVOY
          ? member.stat(`wasmcustom.weir_would_refuse_total.reason.rate_limited.resource.${resource}`)
          : member.rules.stats()[resource].wouldRefuse.rate_limited;
      assert.deepEqual(await oneByOne(190, () => member.call()), { admitted: 190 });
      assert.deepEqual(await atOnce(190, () => member.call({ resource: "whole" })), { admitted: 190 });
      await becomes(() => Promise.all(["api", "whole"].map(wouldRefuse)), [90, 90]);
    });

    test(`a spent key that is deleted in Redis is admitted again (${host})`, async (context) => {
      const { join, client, entries } = await startFleet(context, rulesOf({ api: { limits: [quota(3)] } }));
      const { call } = await join(host);
      assert.deepEqual(await atOnce(32, () => call()), { admitted: 3, rate_limited: 29 });
      await client.del(await entries());
      await becomes(call, "admitted");
    });
  }

  test("what a call settles below its estimate returns, with no more traffic", async (context) => {
    const { join, spent } = await startFleet(context, rulesOf({ api: { limits: [quota(10_000)] } }));
    const { call } = await join(ON_REDIS);
    for (const total of [100, 200, 300]) {
      assert.equal(await call({ cost: 4000, work: ({ settle }) => settle(100) }), "admitted");
      await Promise.all([becomes(spent, total), setTimeout(1200)]);
    }
  });

  test("what Envoy refunds by a status returns, with no more traffic", async (context) => {
    const file = rulesOf({ api: { limits: [quota(10_000, { refund_on: ["4xx"] })] } });
    const { join, spent } = await startFleet(context, file);
    const { call } = await join(ENVOY);
    assert.equal(await call({ cost: 100 }), "admitted");
    for (const _ of [1, 2, 3]) {
      assert.equal(await call({ cost: 4000, work: refunded }), "admitted");
      await Promise.all([becomes(spent, 100), setTimeout(1200)]);
    }
  });

  const indebted = rulesOf({ api: { limits: [quota(1000, { key: USER })] } });
  for (const [event, happen] of Object.entries({
    "a reload": ({ rules }) => rules.reload({ resources: { other: {}, ...indebted.resources } }),
    "a restart": ({ link }) => link.close(),
    "10,000 other keys": ({ call }) => atOnce(10_000, (index) => call({ key: `user${index}` })),
  })) {
    test(`a debt is paid in spite of ${event}`, async (context) => {
      const { join, spent } = await startFleet(context, indebted);
      const debtor = await join(ON_REDIS);
      const permit = await debtor.rules.guard("api").acquire({ key: "ada" });
      permit.settle(5000);
      permit.finish("success");
      await happen(debtor);
      await becomes(() => spent("ada"), 5000);
      assert.equal(await (await join(ON_SERVER)).call({ key: "ada" }), "rate_limited");
    });
  }

  test("a sliding window is one allowance for every host, and gives back only as it slides", async (context) => {
    const sliding = (rate) => ({ limits: [{ algorithm: "sliding_window", rate, cluster: true }] });
    const { join, spent } = await startFleet(context, rulesOf({ api: sliding("10/h"), brief: sliding("1/2s") }));
    const members = await Promise.all(HOSTS.map((host) => join(host)));
    assert.deepEqual(await atOnce(60, (index) => members[index % 3].call()), { admitted: 10, rate_limited: 50 });
    await becomes(spent, 10);

    const begun = Date.now();
    assert.equal(await members[0].call({ resource: "brief" }), "admitted");
    await becomes(() => members[2].call({ resource: "brief" }), "admitted");
    assert.ok(Date.now() - begun >= 1800, "it was admitted before the window's first bucket had left");
  });

  test("a lock-out holds on every host after the limit has refilled, and then ends", async (context) => {
    const locking = (block_for) => ({ limits: [{ rate: "2/s", burst: 1, key: USER, block_for, cluster: true }] });
    const { join, server } = await startFleet(context, rulesOf({ api: locking("1h"), brief: locking("1s") }));
    const members = await Promise.all(HOSTS.map((host) => join(host)));
    const keys = members.map((_, index) => `user${index}`);
    for (const [index, key] of keys.entries()) {
      await becomes(() => members[index].call({ key }), "blocked");
      const usage = async () => (await server.post("/v1/usage", { resource: "api", key })).json();
      await eventually(async () => (await usage()).reset_after_ms > 3_000_000);
    }
    await setTimeout(1100);
    for (const key of keys) assert.deepEqual(await atOnce(3, (index) => members[index].call({ key })), { blocked: 3 });

    await becomes(() => members[0].call({ resource: "brief", key: "ada" }), "blocked");
    await becomes(() => members[2].call({ resource: "brief", key: "ada" }), "admitted");
  });
});
