// The adaptive bulkhead, and a breaker under enough load for the workers to batch its successes.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { deferred, eventually, serve } from "../js/support.mjs";
import { listener, load, startEnvoy, wasm } from "./envoy.mjs";

const metric = (envoy, name) => envoy.stat(`wasmcustom.weir_${name}.resource.api`);

async function start(context, section, handler) {
  const rules = { resources: { api: { match: {}, ...section } } };
  // Envoy obeys a deadline only from an internal client.
  const internal_address_config = { cidr_ranges: [{ address_prefix: "127.0.0.1", prefix_len: 32 }] };
  return startEnvoy(context, listener([wasm(rules)], { internal_address_config }), {
    upstream: await serve(context, handler),
  });
}

test("four workers share one adaptive limit, which timeouts bring down to its floor", async (context) => {
  const bulkhead = { adaptive: true, min_concurrent: 2, max_concurrent: 100 };
  const envoy = await start(context, { bulkhead, timeout: "50ms" }, () => {});
  await eventually(async () => {
    await load(64, 32, (agent) => envoy.ask("/", { agent }));
    return (await metric(envoy, "concurrency_limit")) === 2;
  });
  assert.ok((await metric(envoy, "refused_total.reason.bulkhead_full")) > 0);
});

test("an adaptive limit starts at 16, whatever arrives at once", async (context) => {
  const [release, bulkhead] = [deferred(), { adaptive: true, max_concurrent: 1000 }];
  const envoy = await start(context, { bulkhead }, async (_, response) => response.end(await release.promise));
  const statuses = load(10_000, 200, (agent) => envoy.ask("/", { agent }));
  await eventually(async () => (await metric(envoy, "refused_total.reason.bulkhead_full")) === 10_000 - 16);
  assert.equal(await metric(envoy, "concurrency_limit"), 16);
  release.resolve();
  assert.deepEqual(await statuses, { 200: 16, 503: 10_000 - 16 });

  await envoy.update(listener([wasm({ resources: { api: { match: {}, bulkhead: { max_concurrent: 40 } } } })]));
  await eventually(async () => (await envoy.ask("/")) && (await metric(envoy, "concurrency_limit")) === 40);
});

test("a client's own short deadlines do not bring an adaptive limit down", async (context) => {
  const envoy = await start(
    context,
    { bulkhead: { adaptive: true, max_concurrent: 100 } },
    async (request, response) => {
      await setTimeout(request.url === "/slow" ? 100 : 0);
      response.end();
    },
  );
  await load(100, 4, (agent) => envoy.ask("/slow", { agent }));
  const headers = { "x-envoy-upstream-rq-timeout-ms": "5" };
  assert.deepEqual(await load(300, 4, (agent) => envoy.ask("/slow", { agent, headers })), { 504: 300 });
  await eventually(async () => (await metric(envoy, "admitted_total")) === 400);
  assert.ok((await metric(envoy, "concurrency_limit")) >= 16);
});

test("after a burst of successes, a breaker opens on exactly as many failures", async (context) => {
  const breaker = { window: "1h", failure_rate: 0.5, open_for: "1h" };
  const rules = { resources: { api: { match: {}, breaker } } };
  const upstream = await serve(context, (_, response) => response.writeHead(500).end());
  const envoy = await startEnvoy(context, listener([wasm(rules)]), { upstream }, 2);
  assert.deepEqual(await load(3000, 32, (agent) => envoy.ask("/direct", { agent })), { 200: 3000 });
  await setTimeout(1500);
  assert.deepEqual(await load(3010, 1, (agent) => envoy.ask("/", { agent })), { 500: 3000, 503: 10 });
});
