// Reading, resetting and blocking a key across a fleet.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import express from "express";
import { expressMiddleware } from "weir-js";
import { serve } from "../js/support.mjs";
import {
  atOnce,
  becomes,
  ENVOY,
  HOSTS,
  node,
  ON_REDIS,
  ON_SERVER,
  offer,
  oneByOne,
  proxy,
  quota,
  rulesOf,
  startFleet,
  startServer,
  USER,
} from "./support.mjs";

const FILE = rulesOf({
  api: { limits: [quota(3, { key: USER })] },
  local: { limits: [quota(3, { key: USER, cluster: false })] },
  keyless: { limits: [quota(3)] },
});

/** The server's routes, in the shape of a guard. */
function routes(server, resource) {
  const post = async (route, body) => {
    const response = await server.post(`/v1/${route}`, { resource, ...body });
    if (!response.ok) throw new Error(`${response.status} ${await response.text()}`);
    return response;
  };
  return {
    async usage(key) {
      const { reset_after_ms, ...usage } = await (await post("usage", { key })).json();
      return { ...usage, resetAfterMs: reset_after_ms };
    },
    reset: (key) => post("reset", { key }),
    block: (key, time) => post("block", { key, for: time }),
  };
}

const THOUSAND_DAYS_MS = 1000 * 86_400_000;
const everywhere = (members, asked) => Promise.all(members.map(({ call }) => call(asked)));

/** Spends, reads, blocks and resets a key of each kind of limit. The first member is one that `operator` can read. */
async function operate(members, operator) {
  const story = async (resource, key) => {
    const [keys, asked] = [operator(resource), { resource, key }];
    const figures = async () => {
      const { limit, remaining, resetAfterMs } = await keys.usage(key);
      return [limit, remaining, Math.round(resetAfterMs / THOUSAND_DAYS_MS)];
    };
    assert.deepEqual(await oneByOne(2, () => members[0].call(asked)), { admitted: 2 });
    await becomes(figures, [3, 1, 2]);

    await keys.block(key, "1h");
    await becomes(
      () => everywhere(members, asked),
      members.map(() => "blocked"),
    );
    assert.equal((await keys.usage(key)).remaining, 0);
    if (key)
      assert.deepEqual(
        await everywhere(members, { resource, key: "bob" }),
        members.map(() => "admitted"),
      );

    await keys.reset(key);
    await Promise.all(members.map(({ call }) => becomes(() => call(asked), "admitted")));
    await becomes(figures, resource === "local" ? [3, 2, 1] : [3, 3 - members.length, members.length]);
  };
  await Promise.all([story("api", "ada"), story("local", "ada"), story("keyless", undefined)]);
}

describe("a key's usage, resets and blocks", { concurrency: 4 }, () => {
  for (const hosts of [HOSTS, [ON_SERVER, ON_REDIS, ENVOY]]) {
    test(`a guard reads, blocks and resets cluster and local limits on every host (from ${hosts[0]})`, async (context) => {
      const { join } = await startFleet(context, FILE);
      const members = await Promise.all(hosts.map((host) => join(host)));
      await operate(members, (resource) => members[0].rules.guard(resource));
    });
  }

  test("the server reads, blocks and resets cluster and local limits on every host", async (context) => {
    const { join, server } = await startFleet(context, FILE);
    const members = await Promise.all([ENVOY, ON_REDIS, ON_SERVER].map((host) => join(host)));
    await operate(members, (resource) => routes(server, resource));
  });

  test("a server with no Redis reads, blocks and resets cluster and local limits on every host", async (context) => {
    const server = await startServer(context, FILE);
    const link = { server: server.url };
    const members = [await node(context, FILE, link), await proxy(context, FILE, server.url, link)];
    await operate(members, (resource) => routes(server, resource));
  });

  test("a reset acts once on an Envoy, however many workers it has", async (context) => {
    const { join, server } = await startFleet(context, FILE);
    const { call } = await join(ENVOY, { workers: 4 });
    const ada = () => call({ resource: "local", key: "ada" });
    assert.deepEqual(await atOnce(32, ada), { admitted: 3, rate_limited: 29 });
    await routes(server, "local").reset("ada");
    await becomes(ada, "admitted");
    assert.equal((await offer([{ call: ada }], 200, 2.5)).admitted, 2);
  });

  for (const host of HOSTS) {
    test(`a node that joins later gets the blocks, and no earlier reset (${host})`, async (context) => {
      const { join, server, redis } = await startFleet(context, FILE);
      await routes(server, "local").reset("ada");
      for (const resource of ["local", "api"]) await routes(server, resource).block("eve", "1h");
      await setTimeout(1000);
      // It spends before it can read the orders.
      redis.pause();
      const { call } = await join(host);
      const ada = () => call({ resource: "local", key: "ada" });
      assert.deepEqual(await oneByOne(4, ada), { admitted: 3, rate_limited: 1 });
      redis.resume();
      for (const resource of ["local", "api"]) await becomes(() => call({ resource, key: "eve" }), "blocked");
      assert.equal(await ada(), "rate_limited");
    });
  }

  for (const host of [ON_REDIS, ON_SERVER]) {
    test(`a node's own reset and block act at once, and the reset only once (${host})`, async (context) => {
      const { join, server } = await startFleet(context, FILE);
      const { call, rules } = await join(host);
      for (const resource of ["api", "local"]) {
        const spend = () => oneByOne(4, () => call({ resource, key: "ada" }));
        assert.deepEqual(await spend(), { admitted: 3, rate_limited: 1 });
        await rules.guard(resource).block("ada", "1h");
        assert.deepEqual(await spend(), { blocked: 4 });
        await rules.guard(resource).reset("ada");
        assert.deepEqual(await spend(), { admitted: 3, rate_limited: 1 });
      }
      // Orders are read in turn, so this one comes after any second reading of the resets.
      await routes(server, "local").block("eve", "1h");
      await becomes(() => call({ resource: "local", key: "eve" }), "blocked");
      for (const resource of ["api", "local"]) assert.equal(await call({ resource, key: "ada" }), "rate_limited");
    });
  }

  test("a block takes the place of an earlier one, and ends by itself", async (context) => {
    const { join, server } = await startFleet(context, FILE);
    const members = await Promise.all(HOSTS.map((host) => join(host)));
    const story = async (resource) => {
      const asked = { resource, key: "eve" };
      await routes(server, resource).block("eve", "1h");
      await becomes(() => everywhere(members, asked), Array(3).fill("blocked"));
      await routes(server, resource).block("eve", "1s");
      await becomes(async () => (await everywhere(members, asked)).includes("blocked"), false);
    };
    await Promise.all(["api", "local"].map(story));
  });

  test("a list names a key of several parts, and an IPv6 address its network", async (context) => {
    const keyed = (key, cluster) => ({ limits: [quota(1000, { key, cluster })] });
    const resources = {
      pair: keyed(["ip", USER], true),
      localPair: keyed(["ip", USER], false),
      address: keyed("ip", true),
      localAddress: keyed("ip", false),
    };
    const { join, server } = await startFleet(context, { http: { trusted_hops: 1 }, ...rulesOf(resources) });
    const [{ rules }, envoy] = await Promise.all([join(ON_SERVER), join(ENVOY)]);
    const app = express().use(expressMiddleware(rules), (_, response) => response.end());
    const urls = [await serve(context, app), `http://127.0.0.1:${envoy.port}`];
    const story = async (resource, operator) => {
      const reasons = (address, user) =>
        Promise.all(
          urls.map(async (url) => {
            const headers = { "x-forwarded-for": address, "x-user": user };
            return (await fetch(`${url}/direct/${resource}`, { headers })).headers.get("x-weir-reason");
          }),
        );
      const isPair = /pair/i.test(resource);
      const key = (address) => (isPair ? [address, "eve"] : address);
      assert.deepEqual(await reasons("2001:db8:0:1::1", "eve"), [null, null]);
      await becomes(
        async () => (await operator.usage(key("2001:db8:0:2::2"))).remaining,
        /local/.test(resource) ? 999 : 998,
      );
      await operator.block(key("2001:db8:0:3::3"), "1h");
      await becomes(() => reasons("2001:db8:0:4::4", "eve"), ["blocked", "blocked"]);
      assert.deepEqual(await reasons("2001:db8:1::1", "eve"), [null, null]);
      if (isPair) assert.deepEqual(await reasons("2001:db8:0:4::4", "bob"), [null, null]);
      await operator.reset(key("2001:db8:0:5::5"));
      await becomes(() => reasons("2001:db8:0:4::4", "eve"), [null, null]);
    };
    await assert.rejects(routes(server, "pair").block("eve", "1h"), /422 .*key: .* 2 parts, so give a list/);
    await Promise.all([
      ...["pair", "localAddress"].map((resource) => story(resource, routes(server, resource))),
      ...["localPair", "address"].map((resource) => story(resource, rules.guard(resource))),
    ]);
  });

  test("bad input is refused with the name of the field, and changes nothing", async (context) => {
    const { join, server, client } = await startFleet(context, FILE);
    const { rules } = await join(ON_REDIS);
    for (const [resource, act, cause] of [
      ["apy", (keys) => keys.usage("ada"), /resource: .*"apy".*`api`/],
      ["api", (keys) => keys.reset(), /key: "api" has no limit without a key/],
      ["keyless", (keys) => keys.reset("ada"), /key: "keyless" has no limit with a key/],
      ["api", (keys) => keys.reset(["a", "b"]), /key: .*that many parts/],
      ["api", (keys) => keys.reset([]), /key: /],
      ["api", (keys) => keys.reset(42), /key: /],
      ["api", (keys) => keys.block("x".repeat(2049), "1h"), /key: .*2 KiB/],
      ["api", (keys) => keys.block("ada"), /(for|time): .*15min/],
      ["api", (keys) => keys.block("ada", "soon"), /(for|time): /],
      ["api", (keys) => keys.block("ada", 60), /(for|time): /],
    ]) {
      await assert.rejects(async () => act(rules.guard(resource)), cause);
      await assert.rejects(act(routes(server, resource)), new RegExp(`422 .*${cause.source}`));
    }
    assert.equal((await server.post("/v1/reset", { resource: "api", key: "ada", for: "1h" })).status, 422);
    assert.deepEqual(await client.keys("weir:2:{orders}*"), []);
  });

  for (const [state, fault] of Object.entries({ down: "kill", hung: "pause" })) {
    test(`while Redis is ${state}, a guard rejects and the server answers 503`, async (context) => {
      const { join, server, redis } = await startFleet(context, FILE);
      const members = await Promise.all([ON_REDIS, ON_SERVER].map((host) => join(host, { timeout: "250ms" })));
      await redis[fault]();
      const refusals = (operator, cause) =>
        [
          operator("api").usage("ada"),
          ...["api", "local"].flatMap((name) => [operator(name).reset("ada"), operator(name).block("ada", "1h")]),
        ].map((action) => assert.rejects(action, cause));
      await Promise.all([
        ...members.flatMap(({ rules }) => refusals((name) => rules.guard(name), /store: /)),
        ...refusals((name) => routes(server, name), /503 /),
      ]);
    });
  }
});
