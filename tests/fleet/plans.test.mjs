// Tiers and calendar quotas across a fleet.

import assert from "node:assert/strict";
import { before, test } from "node:test";
import { awayFromMidnight } from "../alike/hosts.mjs";
import { atOnce, becomes, ENVOY, HOSTS, node, ON_REDIS, rulesOf, startFleet, startServer, USER } from "./support.mjs";

const plans = (limit) => ({ key: USER, tier: "header:x-plan", cluster: true, ...limit });
const FILE = rulesOf({
  api: {
    limits: [
      plans({ algorithm: "fixed_window", rate: "3/d", tiers: { pro: { rate: "10/month" }, internal: "unlimited" } }),
    ],
  },
  bucket: { limits: [plans({ rate: "3/300d", tiers: { pro: { rate: "10/700d" }, internal: "unlimited" } })] },
});

const endOfMonth = () => Date.UTC(new Date().getUTCFullYear(), new Date().getUTCMonth() + 1);
const assertNear = (ms, end) => assert.ok(Math.abs(Date.now() + ms - end) < 10_000, `${new Date(Date.now() + ms)}`);

before(awayFromMidnight);

test("a key keeps what it has spent as it changes tier and host", async (context) => {
  const { join, server } = await startFleet(context, FILE);
  const hosts = await Promise.all(HOSTS.map((host) => join(host)));
  for (const resource of ["api", "bucket"]) {
    for (const [first, host] of HOSTS.entries()) {
      const admitted = [];
      for (const [turn, tier] of ["free", "pro", "free", "internal", "pro"].entries()) {
        const { call } = hosts[(first + turn) % 3];
        admitted.push((await atOnce(20, () => call({ resource, key: host, tier }))).admitted ?? 0);
      }
      assert.deepEqual(admitted, [3, 7, 0, 20, 0], `${resource}, from ${host}`);
    }
  }
  const { headers } = await hosts[HOSTS.indexOf(ENVOY)].ask({ headers: { "x-user": ENVOY, "x-plan": "pro" } });
  assert.deepEqual([headers["x-weir-limit"], headers["ratelimit-policy"]], ["api[0]", '"api";q=10;w=2592000']);
  assertNear(headers["retry-after"] * 1000, endOfMonth());

  await atOnce(4, () => hosts[0].call({ key: "ada", tier: "pro" }));
  const read = await (await server.post("/v1/usage", { resource: "api", key: "ada" })).json();
  const elsewhere = await hosts[1].rules.guard("api").usage("ada");
  assert.deepEqual([read.limit, read.remaining, elsewhere.limit, elsewhere.remaining], [10, 6, 10, 6]);
  assertNear(read.reset_after_ms, endOfMonth());
});

test("a server with no Redis keeps a month in a time zone", async (context) => {
  const file = rulesOf({
    api: { limits: [{ algorithm: "fixed_window", rate: "2/month", utc_offset: "+00:01", cluster: true }] },
  });
  const { url } = await startServer(context, file);
  const nodes = [await node(context, file, { server: url }), await node(context, file, { server: url })];
  assert.deepEqual(await atOnce(6, (index) => nodes[index % 2].call()), { admitted: 2, rate_limited: 4 });
  assertNear((await nodes[0].rules.guard("api").usage()).resetAfterMs, endOfMonth() - 60_000);
});

test("in an outage a key has what was left of its tier, and the store hears of it afterwards", async (context) => {
  const { join, redis, spent } = await startFleet(context, FILE);
  const { call } = await join(ON_REDIS, { timeout: "300ms" });
  const asPro = () => call({ key: "ada", tier: "pro" });
  assert.deepEqual(await atOnce(4, asPro), { admitted: 4 });
  redis.pause();
  assert.deepEqual(await atOnce(20, asPro), { admitted: 6, rate_limited: 14 });
  redis.resume();
  await becomes(() => spent("ada"), 10);
});
