// The first release's nodes, beside new ones.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { describe, test } from "node:test";
import { becomes, node, ON_REDIS, oneByOne, rulesOf, startFleet, startServer } from "./support.mjs";

const SCRIPT = readFileSync("tests/formats/lease-1.lua", "utf8");
const { rules: FILE } = JSON.parse(readFileSync("tests/formats/redis-1.json", "utf8"));
const [BUCKET, WINDOW] = FILE.resources.api.limits;

/** A limit, its key, and the name and the numbers by which a released node asks for it. */
const LIMITS = [
  ["a bucket", BUCKET, "a {b}", "1:8740f99e2ca08ac2:a%20%7bb%7d", [0, 1, 86_400_000_000_000, 3]],
  ["a window", WINDOW, undefined, "1:786305e22bcffc0e:", [1, 4, 259_200_000_000_000, 4]],
];

const throughServer = (server) => async (key, ask) => (await server.post("/v1/lease", { key, ask })).json();

/** Each starts a store, and gives a new node on it and the way in which a released node leases from it. */
const WAYS = {
  async "by its script"(context, file) {
    const { join, client, server } = await startFleet(context, file);
    const lease = (key, ask) => client.eval(SCRIPT, 1, `weir:${key}`, ...ask);
    return { server, lease, member: await join(ON_REDIS) };
  },
  async "through a server on Redis"(context, file) {
    const { join, server } = await startFleet(context, file);
    return { server, lease: throughServer(server), member: await join(ON_REDIS) };
  },
  async "through a server with no Redis"(context, file) {
    const server = await startServer(context, file);
    return { server, lease: throughServer(server), member: await node(context, file, { server: server.url }) };
  },
};

describe("a node of the first release", { concurrency: 3 }, () => {
  for (const [way, begin] of Object.entries(WAYS)) {
    for (const [kind, limit, key, name, rule] of LIMITS) {
      const [file, size] = [rulesOf({ api: { limits: [limit] } }), rule[3]];

      test(`shares ${kind} with a new node, ${way}`, async (context) => {
        const { lease, member } = await begin(context, file);
        const take = async (owed, most) => (await lease(name, [...rule, owed, Math.min(most, 1), most])).slice(0, 2);
        const call = () => member.call({ key });
        assert.deepEqual([await take(0, 1), await call()], [[1, size - 1], "admitted"]);
        assert.deepEqual([await take(0, 10), await call(), await take(0, 1)], [[size - 2, 0], "rate_limited", [0, 0]]);

        await member.rules.guard("api").reset(key);
        assert.deepEqual(await take(1, 1), [1, size - 2]);
        assert.deepEqual(await oneByOne(size, call), { admitted: size - 2, rate_limited: 2 });
      });

      if (way === "by its script") continue;
      test(`obeys a block on ${kind} until it is reset, ${way}`, async (context) => {
        const { lease, server } = await begin(context, file);
        assert.equal((await server.post("/v1/block", { resource: "api", key, for: "1h" })).status, 204);
        const [granted, left, wholeIn] = await lease(name, [...rule, 0, 1, 1]);
        assert.deepEqual([granted, left, wholeIn > 0], [0, 0, true]);
        await server.post("/v1/reset", { resource: "api", key });
        assert.deepEqual((await lease(name, [...rule, 0, 1, 1])).slice(0, 2), [1, size - 1]);
      });
    }
  }

  for (const [kind, limit, key, name, rule] of LIMITS) {
    test(`does not undo a block on ${kind} for newer nodes, by its script`, async (context) => {
      const file = rulesOf({ api: { limits: [limit] } });
      const { lease, member, server } = await WAYS["by its script"](context, file);
      await member.rules.guard("api").block(key, "1h");
      await lease(name, [...rule, 0, 1, 1]);
      const later = await node(context, file, { server: server.url });
      for (const { rules, call } of [member, later]) {
        await becomes(async () => (await rules.guard("api").usage(key)).remaining, 0);
        assert.equal(await call({ key }), "blocked");
      }
    });
  }

  for (const way of Object.keys(WAYS).slice(1)) {
    test(`is counted with new nodes and gets the switches, ${way}`, async (context) => {
      const { server } = await WAYS[way](context, rulesOf({ api: { limits: [WINDOW] } }));
      await server.post("/v1/switch", { resource: "api", control: "switch", position: "off" });
      const counts = {
        admitted: 7,
        succeeded: 6,
        failed: 1,
        degraded: 0,
        latency_sum_us: 900,
        refused: { rate_limited: 2 },
      };
      const report = { node: "node-0a1b2c", rules: '"0123"', resources: { api: counts } };
      await becomes(async () => (await server.post("/v1/report", report)).json(), {
        nodes: 2,
        switches: [["api", "switch", "off"]],
      });
    });
  }
});
