// State for each tenant that four workers share, and what the access log says of a limit.

import assert from "node:assert/strict";
import { setMaxListeners } from "node:events";
import { test } from "node:test";
import { deferred, eventually, serve } from "../js/support.mjs";
import { listener, load, startEnvoy, typed, wasm } from "./envoy.mjs";

const guarding = (section, manager) => listener([wasm({ resources: { api: { match: {}, ...section } } })], manager);
const as = (tenant, more) => ({ headers: { "x-tenant": tenant }, ...more });
const TENANT = "header:x-tenant";

test("2,000 tenants' breakers open apart, are counted, and outlast new rules", async (context) => {
  const breaker = (more) => guarding({ breaker: { key: TENANT, consecutive_failures: 1, open_for: "1h", ...more } });
  const upstream = await serve(context, ({ headers }, response) =>
    response.writeHead(headers["x-tenant"] % 4 ? 200 : 500).end(),
  );
  const envoy = await startEnvoy(context, breaker(), { upstream });
  const round = () => load(2000, 16, (agent, tenant) => envoy.ask("/", as(tenant, { agent })));
  assert.deepEqual(await round(), { 200: 1500, 500: 500 });
  await eventually(async () => (await envoy.stat("wasmcustom.weir_open_keys.resource.api")) === 500);
  await envoy.update(breaker({ window_calls: 5 }));
  assert.deepEqual(await round(), { 200: 1500, 503: 500 });
});

test("each tenant's queue holds across workers, and a client that leaves gives up its place", async (context) => {
  const [gate, running, most] = [deferred(), {}, {}];
  const upstream = await serve(context, async ({ headers: { "x-tenant": tenant } }, response) => {
    running[tenant] = (running[tenant] ?? 0) + 1;
    most[tenant] = Math.max(most[tenant] ?? 0, running[tenant]);
    await gate.promise;
    running[tenant]--;
    response.end();
  });
  const envoy = await startEnvoy(context, guarding({ bulkhead: { key: TENANT, max_concurrent: 1, queue: 3 } }), {
    upstream,
  });
  const [leaving, statuses] = [new AbortController(), []];
  setMaxListeners(400, leaving.signal);
  const ask = (tenant, more) => envoy.ask("/", as(tenant, more)).then(({ status }) => statuses.push(status));
  const tenants = Array.from({ length: 100 }, (_, tenant) => tenant);
  const first = tenants.map((tenant) => ask(tenant));
  await eventually(() => Object.keys(running).length === 100);

  const left = Promise.allSettled(
    tenants.flatMap((tenant) => [1, 2, 3, 4].map(() => ask(tenant, { signal: leaving.signal }))),
  );
  await eventually(() => statuses.length === 100);
  leaving.abort();
  await left;
  await eventually(async () => (await envoy.stat("http.test.downstream_rq_active")) === 100);
  const second = tenants.flatMap((tenant) => [1, 2, 3, 4, 5].map(() => ask(tenant)));
  await eventually(() => statuses.length === 300);
  gate.resolve();
  await Promise.all([...first, ...second]);
  assert.deepEqual(statuses, [...Array(300).fill(503), ...Array(400).fill(200)]);
  assert.deepEqual(new Set(Object.values(most)), new Set([1]));
});

test("the access log and the metrics name the limit that refused, or would have", async (context) => {
  const fields = "%RESPONSE_CODE% %FILTER_STATE(wasm.weir_limit:PLAIN)% %FILTER_STATE(wasm.weir_would_refuse:PLAIN)%";
  const log = typed("log", "access_loggers.stream.v3.StdoutAccessLog", {
    log_format: { text_format_source: { inline_string: `logged ${fields}\n` } },
  });
  const rules = {
    limits: { "per.day": { rate: "2/d" } },
    resources: { api: { match: {}, limits: ["per.day", { rate: "1/d", mode: "dry_run" }] } },
  };
  const first = listener([wasm(rules)], { access_log: [log] });
  const envoy = await startEnvoy(context, first, { upstream: "http://127.0.0.1:1" }, 4, [
    "--file-flush-interval-msec",
    "50",
  ]);
  for (const _ of [1, 2, 3]) await envoy.ask("/direct");
  for (const line of ["200 - -", "200 - api[1]", "429 per.day -"])
    await eventually(() => envoy.program.output.includes(`logged ${line}\n`));
  for (const name of ["refused_total.limit.per_2eday", "would_refuse_total.limit.api_5b1_5d"]) {
    await eventually(async () => (await envoy.stat(`wasmcustom.weir_limit_${name}.resource.api`)) === 1);
  }
});

test("a response that breaks off is not kept, and 2,000 that time out together are all served stale", async (context) => {
  let isDown = false;
  const upstream = await serve(context, ({ url }, response) => {
    if (isDown) return;
    response.write("half", () => (url === "/broken" ? response.destroy() : response.end(" and half")));
  });
  const rules = {
    timeout: "1s",
    bulkhead: { max_concurrent: 50, queue: 5000, max_wait: "1s" },
    fallback: { last_good: { max_age: "1h" } },
  };
  const envoy = await startEnvoy(context, guarding(rules), { upstream });
  await assert.rejects(envoy.ask("/broken"));
  await envoy.ask("/whole");
  isDown = true;
  assert.equal((await envoy.ask("/broken")).status, 504);
  const answers = await Promise.all(Array.from({ length: 2000 }, () => envoy.ask("/whole")));
  assert.deepEqual(new Set(answers.map(({ status, body }) => `${status} ${body}`)), new Set(["200 half and half"]));
});
