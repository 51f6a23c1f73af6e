// Starts Envoy with the filter, and an upstream that is down for ten seconds in every twenty. `make run-envoy`

import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";

// Envoy listens here, the upstream on the next port, and Envoy's admin interface on the one after.
const port = Number(process.env.PORT ?? 10_000);
const [url, admin] = [port, port + 2].map((port) => `http://127.0.0.1:${port}`);

const started = Date.now();
createServer(async (request, response) => {
  if (request.url?.startsWith("/slow")) await setTimeout(3000);
  const isDown = request.url?.startsWith("/flaky") && (Date.now() - started) % 20_000 < 10_000;
  response.writeHead(isDown ? 500 : 200).end(isDown ? "down\n" : "hello from upstream\n");
}).listen(port + 1, "127.0.0.1");

const configuration = readFileSync("examples/envoy/envoy.yaml", "utf8").replace(
  /port_value: 1000(\d)/g,
  (_, offset) => `port_value: ${port + Number(offset)}`,
);
const flags = ["--concurrency", "4", "--log-level", "warn", "--disable-hot-restart"];
const envoy = spawn("envoy", ["--config-yaml", configuration, ...flags], { stdio: "inherit" });
envoy.on("exit", (code) => process.exit(code ?? 1));
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => envoy.kill());

while (!(await fetch(`${admin}/ready`).catch(() => undefined))?.ok) await setTimeout(100);
console.log(`Envoy is ready. Try:

  curl -i '${url}/hello?[1-6]'       # five a minute, and then 429
  curl '${url}/paced?[1-6]'          # two a second
  curl -i '${url}/flaky?[1-4]'       # a fallback while the upstream is down; see x-weir-reason
  curl -i ${url}/slow                # 504 after a second
  curl -s ${admin}/stats/prometheus | grep ^weir
`);
