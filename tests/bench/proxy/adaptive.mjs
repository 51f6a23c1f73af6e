// Weir's adaptive bulkhead beside Envoy's adaptive_concurrency filter. Each guards an overloaded service of its own,
// whose capacity halves and then doubles. They run at the same time, with the same arrivals and service times.

import { Agent } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { serve } from "../../js/support.mjs";
import { listener, startEnvoy, typed, wasm } from "../../proxy/envoy.mjs";

const MEAN_MS = 100;
const ARRIVALS_PER_SECOND = 600;
/** The service's workers in each phase. */
const PHASES = { "Cold start": 40, "Capacity halves": 20, "Capacity doubles": 40 };
const [SETTLING_MS, MEASURED_MS] = [15_000, 30_000];

const cleanUps = [];
const context = { after: (cleanUp) => cleanUps.push(cleanUp) };

const gradient = (percentile, buffer) =>
  typed("adaptive", "filters.http.adaptive_concurrency.v3.AdaptiveConcurrency", {
    gradient_controller_config: {
      sample_aggregate_percentile: { value: percentile },
      concurrency_limit_params: { concurrency_update_interval: "0.1s" },
      min_rtt_calc_params: { interval: "60s", jitter: { value: 10 }, request_count: 50, buffer: { value: buffer } },
    },
  });
const contenders = {
  Weir: wasm({ resources: { api: { match: {}, bulkhead: { adaptive: true, max_concurrent: 1000 } } } }),
  "Envoy, as in its manual": gradient(90, 25),
  "Envoy, median and 50% buffer": gradient(50, 50),
};

/** Exponentially distributed times with this mean, the same on every run. */
function times(mean, seed) {
  return () => {
    seed = (seed * 48_271) % 2_147_483_647;
    return -mean * Math.log(seed / 2_147_483_647);
  };
}

/** Workers, and an endless queue for them. */
async function startService() {
  const [service, queue, serviceTime] = [{ workers: 0, busy: 0 }, [], times(MEAN_MS, 7)];
  function work() {
    while (service.busy < service.workers && queue.length > 0) {
      const response = queue.shift();
      service.busy++;
      setTimeout(() => {
        response.end();
        service.busy--;
        work();
      }, serviceTime());
    }
  }
  service.url = await serve(context, (_, response) => {
    queue.push(response);
    work();
  });
  return service;
}

async function call(side) {
  const start = performance.now();
  const { status } = await side.envoy.ask("/", { agent: side.agent });
  if (status === 200) side.latencies.push(performance.now() - start);
}

const calls = new Set();
const gap = times(1000 / ARRIVALS_PER_SECOND, 11);

async function offerFor(sides, milliseconds) {
  let next = performance.now();
  for (const end = next + milliseconds; next < end; await sleep(1)) {
    for (; next <= performance.now(); next += gap()) {
      for (const side of sides) {
        const pending = call(side).then(() => calls.delete(pending));
        calls.add(pending);
      }
    }
  }
}

try {
  const sides = [];
  for (const [name, filter] of Object.entries(contenders)) {
    const service = await startService();
    const envoy = await startEnvoy(context, listener([filter]), { upstream: service.url }, 2);
    sides.push({ name, service, envoy, agent: new Agent({ keepAlive: true }), latencies: [], cells: [] });
  }
  for (const workers of Object.values(PHASES)) {
    for (const side of sides) side.service.workers = workers;
    await offerFor(sides, SETTLING_MS);
    for (const side of sides) side.latencies = [];
    await offerFor(sides, MEASURED_MS);
    for (const { latencies, cells } of sides) {
      const goodput = latencies.length / ((workers * MEASURED_MS) / MEAN_MS);
      const latency = latencies.reduce((sum, each) => sum + each, 0) / latencies.length / MEAN_MS;
      cells.push(`${(100 * goodput).toFixed(0)}%, ${latency.toFixed(2)}×`);
    }
  }
  await Promise.all(calls);

  const headings = Object.keys(PHASES);
  console.log(`| Goodput, latency | ${headings.join(" | ")} |`);
  console.log(`|---|${"---|".repeat(headings.length)}`);
  for (const { name, cells, agent } of sides) {
    console.log(`| ${name} | ${cells.join(" | ")} |`);
    agent.destroy();
  }
} finally {
  for (const cleanUp of cleanUps) await cleanUp();
}
