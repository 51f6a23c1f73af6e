// JavaScript nodes on a Redis Cluster, through a failover.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Cluster } from "ioredis";
import { createCluster } from "redis";
import { eventually } from "../js/support.mjs";
import { atOnce, becomes, node, quota, rulesOf, startCluster, startServer, USER } from "./support.mjs";

const FILE = rulesOf({
  api: { limits: [quota(3, { key: USER, when_down: "refuse" })] },
  local: { limits: [quota(1_000_000, { key: USER, cluster: false })] },
});

test("limits and blocks work before and after a master dies", { concurrency: true }, async (context) => {
  const stores = await startCluster(context, "redis-server");
  const server = await startServer(context, FILE, "--redis", stores[0].url, "--redis-cluster");
  const ioredis = (options) => {
    const redis = new Cluster(
      stores.map(({ port }) => ({ host: "127.0.0.1", port })),
      options,
    ).on("error", () => {});
    context.after(() => redis.disconnect());
    return { redis };
  };
  const nodeRedis = async () => {
    const redis = await createCluster({ rootNodes: stores.map(({ url }) => ({ url })) })
      .on("error", () => {})
      .connect();
    context.after(() => redis.destroy());
    return { redis };
  };
  const join = (link) => node(context, FILE, link);
  const plain = await join(ioredis());
  // Each is tried beside another node that shares its keys.
  const pairs = Object.entries({
    ioredis: [plain, await join(ioredis())],
    "ioredis with a keyPrefix": [
      await join(ioredis({ keyPrefix: "app:" })),
      await join(ioredis({ keyPrefix: "app:" })),
    ],
    "node-redis": [await join(await nodeRedis()), plain],
    "a node through the server": [await join({ server: server.url }), plain],
  });

  let users = 0;
  /** Thirty new keys reach every master. */
  const spend = (pair) => {
    const first = users;
    users += 30;
    return atOnce(120, (index) => pair[index % 2].call({ key: `user${first + Math.floor(index / 4)}` }));
  };
  const works = (when) =>
    Promise.all(
      pairs.map(([name, pair]) =>
        context.test(`${name}, ${when}`, async () => {
          await becomes(() => spend(pair), { admitted: 90, rate_limited: 30 }, 30_000);
          for (const [index, resource] of ["api", "local"].entries()) {
            const [key, guard] = [`user${users++}`, pair[index].rules.guard(resource)];
            const call = () => pair[1 - index].call({ resource, key });
            await becomes(() => guard.block(key, "1h").catch(String), undefined);
            await becomes(call, "blocked");
            await guard.reset(key);
            await becomes(call, "admitted");
          }
        }),
      ),
    );
  await works("before");

  // The master that dies is the one with the log of resets and blocks.
  const slot = await stores[0].client.cluster("KEYSLOT", "{orders}");
  const dead = [5461, 10922, 16384].findIndex((end) => slot < end);
  await stores[dead].kill();
  await eventually(async () => (await stores[dead + 3].client.info("replication")).includes("role:master"));
  await works("after");
  assert.ok((await stores[dead + 3].client.zcard("weir:2:{orders}")) > 0);
});
