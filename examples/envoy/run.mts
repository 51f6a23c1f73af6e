// Starts Envoy with the filter, in front of the SaaS example. `make run-envoy`

import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import express from "express";
import { rules, service, tour } from "../saas/service.mjs";

// Envoy listens here, the upstream on the next port, and Envoy's admin interface on the one after.
const port = Number(process.env.PORT ?? 10_000);
const [url, admin] = [`http://127.0.0.1:${port}`, `http://127.0.0.1:${port + 2}`];

express()
  .use(service)
  .listen(port + 1, "127.0.0.1");

const configuration = readFileSync("examples/envoy/envoy.yaml", "utf8")
  .replace(/port_value: 1000(\d)/g, (_, offset) => `port_value: ${port + Number(offset)}`)
  .replace('value: "{}"', () => `value: ${JSON.stringify(JSON.stringify(rules))}`);
const flags = [
  "--concurrency",
  "4",
  "--log-level",
  "warn",
  "--disable-hot-restart",
  "--file-flush-interval-msec",
  "200",
];
const envoy = spawn("envoy", ["--config-yaml", configuration, ...flags], { stdio: "inherit" });
envoy.on("exit", (code) => process.exit(code ?? 1));
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => envoy.kill());

while (!(await fetch(`${admin}/ready`).catch(() => undefined))?.ok) await setTimeout(100);
console.log(`Envoy is ready. Try:
${await tour(url)}
  curl -s ${admin}/stats/prometheus | grep ^weir
`);
