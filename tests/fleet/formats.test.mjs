// What this release keeps in Redis, and the bodies of its nodes' routes, as later releases must go on reading them.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { eventually } from "../js/support.mjs";
import { node, startRedis, startServer } from "./support.mjs";

const SAMPLE = JSON.parse(readFileSync("tests/formats/redis-2.json", "utf8"));

test("the sliding windows, lock-outs and orders that format 2 left in Redis still hold", async (context) => {
  const redis = (await startRedis(context)).connect();
  await redis.mset(SAMPLE.limits);
  for (const { serial, order, ends } of SAMPLE.orders) {
    await redis.zadd("weir:2:{orders}", serial, order);
    await redis.zadd("weir:2:{orders}:ends", ends, order);
  }
  const { rules, call } = await node(context, SAMPLE.rules, { redis });
  assert.deepEqual([(await rules.guard("api").usage("a")).remaining, await call({ key: "b" })], [2, "blocked"]);
  await eventually(async () => (await call({ key: "c d", cost: 0 })) === "blocked");
});

test("so does what a key has spent under a tier, and in a month", async (context) => {
  const sample = JSON.parse(readFileSync("tests/formats/redis-tiers-1.json", "utf8"));
  const redis = (await startRedis(context)).connect();
  await redis.mset(sample.limits);
  const { rules } = await node(context, sample.rules, { redis });
  for (const resource of ["month", "bucket"]) {
    const { limit, remaining } = await rules.guard(resource).usage("a");
    assert.deepEqual([limit, remaining], [9, 5], resource);
  }
});

for (const store of ["Redis", "memory"]) {
  test(`the server carries out a trip once, and refuses a bad one with its cause (${store})`, async (context) => {
    const server = await startServer(
      context,
      {},
      ...(store === "Redis" ? ["--redis", (await startRedis(context)).url] : []),
    );
    const ask = [1, 1, 5, 259_200e9, 5, 1, 0, 0, 0, 0, 0, 0, 0, 0, 2, 2];
    const trip = { node: "a1", number: 16, keys: ["1:0123456789abcdef:a"], asks: [ask] };
    const grants = [];
    for (const number of [16, 16, 32, 16, 17]) {
      grants.push((await (await server.post("/v2/lease", { ...trip, number })).json()).slice(0, 2));
    }
    assert.deepEqual(grants, [[2, 3], [2, 3], [2, 1], [], [0, 1]]);

    for (const [path, body, cause] of [
      ["/v2/lease", { ...trip, node: "{a}" }, /^node: /],
      ["/v2/lease", { ...trip, keys: ["1:switches"] }, /^keys\[0\]: /],
      ["/v2/lease", { ...trip, keys: [] }, /^keys: /],
      ["/v2/lease", { ...trip, asks: [ask.with(2, 0)] }, /^asks\[0\]: .*at least 1/],
      ["/v2/lease", { ...trip, asks: [ask.with(15, 2 ** 32)] }, /^asks\[0\]: .*do not fit/],
      ["/v2/orders", { after: 0, add: [["wipe 1 a", 1]] }, /^add\[0\]: /],
    ]) {
      const response = await server.post(path, body);
      assert.equal(response.status, 422);
      assert.match(await response.text(), cause);
    }
  });

  test(`a log that is full of blocks refuses another, and can still end one (${store})`, async (context) => {
    const server = await startServer(
      context,
      {},
      ...(store === "Redis" ? ["--redis", (await startRedis(context)).url] : []),
    );
    const add = (...orders) =>
      server.post("/v2/orders", { after: 2 ** 53, add: orders.map((order) => [order, 3600e6]) });
    for (let page = 0; page < 200; page++) {
      assert.ok((await add(...Array.from({ length: 500 }, (_, index) => `block 1 ${page}-${index}`))).ok);
    }
    assert.match(await (await add("block 1 more")).text(), /too many resets and blocks/);
    assert.ok((await add("reset 1 0-0")).ok);
  });
}
