// The Lua scripts, on each store, with the time under the test's control.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { STORES, startStore } from "./support.mjs";

/** A script with the time as its last argument, and no expiry within a test. */
const timed = (path) =>
  readFileSync(path, "utf8").replace("redis.call('TIME')", "{ 0, ARGV[#ARGV] }").replace("+ 1000", "+ 1e6");
const SCRIPTS = { lease: timed("core/src/fleet/lease.lua"), orders: timed("rules/src/fleet/orders.lua") };
const TRACES = execFileSync(join(dirname(process.env.WEIR), "store-traces"), { encoding: "utf8", maxBuffer: 1 << 26 });

const FIELDS = "kind count period limit buckets lockOut refund mark debt excess resets blockFor refused least most";

/** Asks about one key at this second, and names the answer's numbers. */
async function ask(client, seconds, given) {
  const asks = JSON.stringify([[1, ...FIELDS.split(" ").map((field) => given[field] ?? 0)]]);
  const [tokens, left, , , lockedFor] = await client.eval(SCRIPTS.lease, 2, "receipt", "k", 0, 0, asks, seconds * 1e6);
  return { tokens, left, lockedFor };
}

for (const program of STORES) {
  test(`the scripts answer as the store in memory does (${program})`, async (context) => {
    const client = (await startStore(context, program)).connect();
    const shas = {};
    for (const [name, source] of Object.entries(SCRIPTS)) shas[name] = await client.script("LOAD", source);
    const steps = TRACES.trim().split("\n").map(JSON.parse);
    const answers = await Promise.all(
      steps.map(([script, now, keys, rest]) => client.evalsha(shas[script], keys.length, ...keys, ...rest, now)),
    );
    for (const [index, step] of steps.entries())
      assert.deepEqual(answers[index], step[4], `${index}: ${JSON.stringify(step)}`);

    const grants = steps.filter(
      ([script, , keys, , answer]) => script === "lease" && keys.length === 2 && answer.length,
    );
    const kinds = [([tokens]) => tokens > 0, ([tokens]) => tokens === 0, (answer) => answer[4] > 0];
    for (const isOfKind of kinds) assert.ok(grants.filter((step) => isOfKind(step[4])).length > 50);
  });

  test(`a new rule keeps what is left of a bucket, and what a window has spent (${program})`, async (context) => {
    const client = (await startStore(context, program)).connect();
    for (const [before, after, left] of [
      [{ kind: 0, count: 1, period: 6e6, limit: 10 }, { period: 3e6, limit: 20 }, 3],
      [{ kind: 1, count: 10, period: 60e6, limit: 10, buckets: 1 }, { count: 20, limit: 20 }, 13],
      [{ kind: 2, count: 10, period: 60e6, limit: 10, buckets: 10 }, { count: 20, limit: 20, buckets: 3 }, 13],
    ]) {
      assert.equal((await ask(client, 100, { ...before, least: 1, most: 7 })).tokens, 7);
      assert.equal((await ask(client, 100, { ...before, ...after })).left, left);
    }
  });

  test(`a step back of the store's clock gives nothing, and lengthens no lock-out (${program})`, async (context) => {
    const client = (await startStore(context, program)).connect();
    for (const rule of [
      { kind: 0, count: 1, period: 3e6, limit: 2 },
      { kind: 2, count: 2, period: 6e6, limit: 2, buckets: 6 },
    ]) {
      const take = (seconds, more) => ask(client, seconds, { ...rule, least: 2, most: 2, ...more });
      assert.equal((await take(100, { resets: 1 })).tokens, 2);
      await take(100, { blockFor: 5e6 });
      assert.deepEqual(await take(99.5), { tokens: 0, left: 0, lockedFor: 5e6 });
      assert.deepEqual(await take(50), { tokens: 0, left: 0, lockedFor: 5e6 });
      assert.deepEqual([(await take(55.5)).tokens, (await take(56)).tokens], [0, 2]);
    }
  });
}
