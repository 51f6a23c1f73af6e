// CPU time and memory in Node and Envoy, at a usual size and at ten times that. Nothing should grow more than tenfold.

import { readFileSync } from "node:fs";
import { guard, loadRules, tokenBucket } from "weir-js";
import { listener, startEnvoy, wasm } from "../proxy/envoy.mjs";

const cleanUps = [];
const context = { after: (cleanUp) => cleanUps.push(cleanUp) };
const rows = {};

async function measure(count) {
  const note = (name, figure) => {
    rows[name] = { ...rows[name], [count]: Math.round(figure) };
  };
  async function timed(name, work) {
    const before = process.cpuUsage();
    const result = await work();
    const { user, system } = process.cpuUsage(before);
    note(`${name}, ms`, (user + system) / 1000);
    return result;
  }

  const names = Array.from({ length: count }, (_, index) => `r${index}`);
  const section = { limits: [{ rate: "1000/s" }], bulkhead: { max_concurrent: 9 }, breaker: {} };
  const file = {
    resources: Object.fromEntries(names.map((name) => [name, { match: { path_prefix: `/${name}/` }, ...section }])),
  };

  const rules = await timed("load", () => loadRules(file));
  const guards = await timed("make each guard", () => names.map((name) => rules.guard(name)));
  await timed("reload", () => rules.reload(file));
  await timed("100,000 calls", async () => {
    for (let call = 0; call < 100_000; call++) await guards[(call * 7919) % count].run(() => 1);
  });
  await timed("an event for each", () => names.map((name) => rules.forceBreaker(name, "open")));
  await timed("save and restore", () => rules.restore(rules.save()));
  await timed("Prometheus text", () => rules.prometheus());
  const limiter = tokenBucket({ rate: "1/h", key: "key", max_keys: 100 * count });
  await timed("100 keys for each", () => {
    for (let key = 0; key < 100 * count; key++) limiter.tryAcquire(`k${key}`);
  });
  const queued = guard({ bulkhead: { max_concurrent: 1, queue: 65_535 } });
  await timed("5 waiters for each", () =>
    Promise.all(Array.from({ length: 5 * count }, () => queued.run(async () => 1))),
  );

  const networks = Array.from({ length: 10 * count }, (_, index) => {
    const scattered = (index * 7919) % 2 ** 24;
    return `${scattered >> 16}.${(scattered >> 8) & 255}.${scattered & 255}.0/24`;
  });
  const overrides = Object.fromEntries(networks.map((network, index) => [network, { rate: `${1 + (index % 3)}/s` }]));
  await timed("load 10 denied networks for each", () => guard({ access: { key: "ip", deny: networks } }));
  await timed("load 10 overrides for each", () => guard({ limits: [{ rate: "1/s", key: "ip", overrides }] }));

  const envoy = await startEnvoy(context, listener([wasm(file)]), { upstream: "http://127.0.0.1:1" }, 1);
  await envoy.ask("/direct");
  const about = (part) => readFileSync(`/proc/${envoy.program.pid}/${part}`, "utf8");
  const [user, system] = about("stat").split(" ").slice(13, 15).map(Number);
  note("Envoy's start, ms", (user + system) * 10);
  note("Envoy's memory, MiB", about("status").match(/VmRSS:\s*(\d+)/)[1] / 1024);
}

try {
  for (const count of [1000, 10_000]) await measure(count);
  console.table(rows);
} finally {
  for (const cleanUp of cleanUps) await cleanUp();
}
