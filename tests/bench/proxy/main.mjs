// Envoy's CPU time for each proxied request, with each filter in turn. The argument is the empty filter's module.

import assert from "node:assert/strict";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { run } from "../../js/support.mjs";
import { listener, startEnvoy, typed, wasm } from "../../proxy/envoy.mjs";

const ROUNDS = 15;
/** Longer than a breaker's bucket, so that each round pays for the successes that it batches. */
const SECONDS = 2;
/** Two processes with the same filter can differ by a twentieth, so each contender has several. */
const PROCESSES = 3;
const cleanUps = [];
const context = { after: (cleanUp) => cleanUps.push(cleanUp) };

function weir(count, http = {}) {
  const resource = (index) => ({
    match: { path_prefix: `/r${index}/` },
    limits: [{ rate: "1000000/s", key: "header:x-key", max_keys: 128 }],
    breaker: {},
  });
  return [
    wasm({
      http,
      resources: Object.fromEntries(Array.from({ length: count }, (_, index) => [`r${index}`, resource(index)])),
    }),
  ];
}
const always = { default_value: { numerator: 100 } };
const native = typed("limit", "filters.http.local_ratelimit.v3.LocalRateLimit", {
  stat_prefix: "limit",
  token_bucket: { max_tokens: 1e9, tokens_per_fill: 1e9, fill_interval: "1s" },
  filter_enabled: always,
  filter_enforced: always,
});

/** Each has its filters, and how many resources its requests are spread over. */
const contenders = {
  "no filter": [[], 1],
  local_ratelimit: [[native], 1],
  "empty wasm filter": [[wasm("", { file: process.argv[2] })], 1],
  "Weir, 1 resource": [weir(1), 1],
  "Weir, 1,000 resources": [weir(1000), 1000],
  "Weir, no RateLimit headers": [weir(1, { rate_limit_headers: "none" }), 1],
};

function cpuNanos(pid) {
  const nanos = (thread) => Number(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, "utf8").split(" ")[0]);
  return readdirSync(`/proc/${pid}/task`).reduce((sum, thread) => sum + nanos(thread), 0);
}

async function microsEach(envoy, resources) {
  const script = `${process.argv[2]}.lua`;
  const request = `wrk.format("GET", "/r" .. math.random(0, ${resources - 1}) .. "/", { ["x-key"] = math.random(100) })`;
  writeFileSync(script, `request = function() return ${request} end`);
  const before = cpuNanos(envoy.program.pid);
  const printed = await run("wrk", "-t1", "-c16", `-d${SECONDS}s`, "-s", script, `http://127.0.0.1:${envoy.port}`);
  assert.doesNotMatch(printed, /Non-2xx|Socket errors/);
  return (cpuNanos(envoy.program.pid) - before) / 1000 / printed.match(/(\d+) requests in/)[1];
}

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

try {
  const routes = [{ match: { prefix: "/" }, direct_response: { status: 200, body: { inline_string: "hello" } } }];
  const answering = listener([], { route_config: { virtual_hosts: [{ name: "all", domains: ["*"], routes }] } });
  const upstream = `http://127.0.0.1:${(await startEnvoy(context, answering, {}, 1)).port}`;
  const sides = [];
  for (const [name, [filters, resources]] of Object.entries(contenders)) {
    const envoys = [];
    while (envoys.length < PROCESSES) {
      envoys.push(await startEnvoy(context, listener(filters), { upstream }, 1));
      await microsEach(envoys.at(-1), resources);
    }
    sides.push({ name, resources, envoys, times: [] });
  }
  for (let round = 0; round < ROUNDS; round++) {
    for (const { resources, envoys, times } of sides)
      times.push(await microsEach(envoys[round % PROCESSES], resources));
  }

  for (const { name, times } of sides) {
    const excess = 100 * (median(times.map((time, round) => time / sides[2].times[round])) - 1);
    const verdict = name.startsWith("Weir")
      ? `${excess.toFixed(0)}% over the empty filter; 25%: ${excess <= 25 ? "met" : "missed"}`
      : "";
    console.log(`${name.padEnd(28)}${median(times).toFixed(1).padStart(6)} µs  ${verdict}`);
  }
} finally {
  for (const cleanUp of cleanUps) await cleanUp();
}
