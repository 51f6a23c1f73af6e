// JavaScript nodes against real Redis.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:net";
import { test } from "node:test";
import { setImmediate, setTimeout } from "node:timers/promises";
import { Cluster, Redis } from "ioredis";
import { createClient, createCluster } from "redis";
import { loadRules, tokenBucket } from "weir-js";
import { fleet } from "weir-js/fleet";
import { eventually, run, TestClock } from "../js/support.mjs";
import { api, freePort, node, offer, startRedis, startServer } from "./support.mjs";

const limitKeys = (client) => client.keys("weir:1:????????????????:*");
const inTurn = async (...calls) => {
  const answers = [];
  for (const call of calls) answers.push(await call());
  return answers;
};

test("a rule that Lua cannot count exactly is refused at load, and so is a cluster limit with no fleet", () => {
  assert.throws(() => loadRules(api({ rate: "1000003/d" })), /limits\[0\]\.cluster: this burst is too large/);
  assert.throws(() => loadRules(api({ rate: "1/s" })), /limits\[0\]: a cluster limit needs the `fleet` option/);
});

test("three nodes offered five times 1,000 a second admit what the rule allows, with few trips", async (context) => {
  const redis = await startRedis(context);
  const other = await createClient({ url: redis.url })
    .on("error", () => {})
    .connect();
  context.after(() => other.destroy());
  const file = api({ rate: "1000/s" });
  const server = await startServer(context, file, "--redis", redis.url);
  const nodes = await Promise.all(
    [{ redis: redis.connect() }, { redis: other }, { server: server.url }].map((link) => node(context, file, link)),
  );

  // What the rule allows depends on when the calls really come, so one bucket here is offered the same calls.
  const reference = tokenBucket({ rate: "1000/s" });
  let allowed = 0;
  const mirrored = nodes.map(({ call }) => ({
    call() {
      allowed += Number(reference.tryAcquire());
      return call();
    },
  }));
  const { admitted, rate_limited } = await offer(mirrored, 1667, 20);
  const trips = Number((await redis.connect().info("commandstats")).match(/cmdstat_evalsha:calls=(\d+)/)[1]);
  const [shares, decisions] = [nodes.map(({ stats }) => stats().admitted), admitted + rate_limited];
  const figures = `${shares.join(" + ")} = ${admitted} of ${allowed} allowed, and ${Math.round(decisions / trips)} decisions a trip`;
  context.diagnostic(figures);
  assert.deepEqual(
    nodes.flatMap(({ problems }) => problems),
    [],
  );
  assert.ok(admitted > 0.95 * allowed && admitted < 1.05 * allowed && trips * 20 < decisions, figures);
  assert.ok(Math.min(...shares) > 2000, figures);
});

test("a stall in the node does not pass for a dead store", async (context) => {
  const redis = (await startRedis(context)).connect();
  const { call, stats } = await node(context, api({ rate: "9/min" }), { redis, timeout: "1000ms" });
  await call();
  await setImmediate();
  const answer = call();
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1200);
  assert.deepEqual([await answer, stats().degraded], ["admitted", 0]);
});

test("a small quota is exact, however its calls are spread", async (context) => {
  const redis = await startRedis(context);
  for (const algorithm of ["token_bucket", "fixed_window"]) {
    const file = api({ algorithm, rate: "5/3000d", key: "key" });
    const nodes = await Promise.all([1, 2, 3].map(() => node(context, file, { redis: redis.connect() })));
    const atOnce = await Promise.all(nodes.flatMap(({ call }) => Array.from({ length: 20 }, () => call({ key: "a" }))));
    const oneByOne = await inTurn(...[0, 0, 0, 1, 2, 1, 0].map((index) => () => nodes[index].call({ key: "b" })));
    assert.equal(atOnce.filter((answer) => answer === "admitted").length, 5);
    assert.deepEqual(oneByOne, [...Array(5).fill("admitted"), "rate_limited", "rate_limited"]);
  }
});

test("a lost script is sent again, and nothing is charged twice", async (context) => {
  const redis = (await startRedis(context)).connect();
  const { call, stats } = await node(context, api({ rate: "2/min" }), { redis });
  assert.deepEqual(await inTurn(call, () => redis.script("FLUSH"), call, call), [
    "admitted",
    "OK",
    "admitted",
    "rate_limited",
  ]);
  assert.equal(stats().degraded, 0);
});

test("every key has an expiry, which a call restores", async (context) => {
  const redis = (await startRedis(context)).connect();
  const { call } = await node(context, api({ rate: "1/s" }), { redis });
  assert.equal(await call(), "admitted");
  const [key] = await limitKeys(redis);
  for (const _ of ["as it was", "after PERSIST"]) {
    const left = await redis.pttl(key);
    assert.ok(left >= 1 && left <= 2000, `${left}`);
    await redis.persist(key);
    await setTimeout(1100);
    assert.equal(await call(), "admitted");
  }
  assert.ok((await redis.pttl("weir:1:nodes")) > 0);
});

test("the limits and switches that format 1 left in Redis still hold", async (context) => {
  const { rules, limits, switches } = JSON.parse(readFileSync("tests/formats/redis-1.json", "utf8"));
  const redis = await startRedis(context);
  const client = redis.connect();
  await client.mset(limits);
  await client.hset("weir:1:switches", switches);

  const { call } = await node(context, rules, { redis: client });
  const answers = await inTurn(...["a {b}", "a {b}", "a {b}", "c", "c"].map((key) => () => call({ key })));
  assert.deepEqual(answers, ["admitted", "admitted", "rate_limited", "admitted", "rate_limited"]);
  assert.deepEqual((await limitKeys(client)).sort(), Object.keys(limits).sort());

  const server = await startServer(context, rules, "--redis", redis.url);
  const switched = await node(context, rules, { server: server.url });
  await eventually(async () => (await switched.call({ key: "d" })) === "switched_off");
});

test("a node whose clock is slow gains nothing", async (context) => {
  const redis = await startRedis(context);
  const [ahead, behind] = [10_000, 0].map((time) => {
    const link = fleet({ redis: redis.connect(), timeout: "3000ms" });
    context.after(() => link.leave());
    const guard = loadRules(api({ rate: "2/min", burst: 4 }), {
      fleet: link,
      clock: Object.assign(new TestClock(), { time }),
    }).guard("api");
    return () => guard.run(() => 1).catch(() => 0);
  });
  assert.deepEqual(await inTurn(...Array(4).fill(ahead), behind, ...Array(4).fill(ahead)), [1, 1, 1, 1, 0, 0, 0, 0, 0]);
});

test("on three masters, every user has an allowance of their own", async (context) => {
  const masters = [];
  for (const _ of [1, 2, 3])
    masters.push(await startRedis(context, "--cluster-enabled", "yes", "--cluster-port", await freePort()));
  await run("redis-cli", "--cluster", "create", ...masters.map(({ port }) => `127.0.0.1:${port}`), "--cluster-yes");
  const direct = masters.map(({ connect }) => connect());
  for (const client of direct)
    await eventually(async () => (await client.cluster("INFO")).includes("cluster_state:ok"));

  const file = api({ rate: "100/s", key: "key" }, { algorithm: "fixed_window", rate: "3/3000d", key: "key" });
  const ioredis = new Cluster([{ host: "127.0.0.1", port: masters[0].port }]).on("error", () => {});
  const nodeRedis = await createCluster({ rootNodes: [{ url: masters[1].url }] })
    .on("error", () => {})
    .connect();
  context.after(() => [ioredis.disconnect(), nodeRedis.destroy()]);
  const server = await startServer(context, file, "--redis", masters[2].url, "--redis-cluster");
  const nodes = await Promise.all(
    [{ redis: ioredis }, { redis: nodeRedis }, { server: server.url }].map((link) => node(context, file, link)),
  );

  const long = "x".repeat(5000);
  for (const key of ["a", "a{b}", "{}", "{b}", "a%7bb%7d", 'é \n"', `${long}1`, `${long}2`, ..."cdefghijk"]) {
    const answers = await inTurn(
      ...[...nodes, nodes[0]].map(
        ({ call }) =>
          () =>
            call({ key }),
      ),
    );
    assert.deepEqual(answers, ["admitted", "admitted", "admitted", "rate_limited"], key);
  }
  assert.deepEqual(
    nodes.flatMap(({ problems }) => problems),
    [],
  );
  for (const client of direct) assert.ok((await limitKeys(client)).length > 0);
});

for (const [when_down, expected] of Object.entries({
  local: ["admitted", "admitted", "rate_limited"],
  admit: ["admitted", "admitted", "admitted"],
  refuse: ["contended", "contended", "contended"],
})) {
  test(`a store that never answers is given up on (when_down: ${when_down})`, async (context) => {
    const silent = createServer((socket) => socket.resume()).listen(0, "127.0.0.1");
    await once(silent, "listening");
    const redis = new Redis(silent.address().port, "127.0.0.1").on("error", () => {});
    context.after(() => silent.close(redis.disconnect()));
    const { call, stats, problems } = await node(context, api({ rate: "2/min", when_down }), {
      redis,
      timeout: "50ms",
    });
    assert.deepEqual([await inTurn(call, call, call), stats().degraded], [expected, 3]);
    assert.deepEqual(problems, ["store: no answer within 50ms"]);
  });
}
