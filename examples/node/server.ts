// An Express service in front of an upstream that is down for five seconds in every fifteen. `make run-node`

import { once } from "node:events";
import type { AddressInfo } from "node:net";
import express from "express";
import { expressMiddleware, guardedFetch, loadRules } from "weir-js";
import { monitor } from "weir-js/node";

const rules = loadRules({
  resources: {
    prices: { match: { path_prefix: "/prices" }, limits: [{ rate: "5/s", burst: 10, key: "ip" }] },
    upstream: {
      breaker: { consecutive_failures: 4, open_for: "2s" },
      bulkhead: { max_concurrent: 10, queue: 20, max_wait: "200ms" },
      retry: { attempts: 2, backoff: "50ms" },
      timeout: "500ms",
    },
  },
  system: { gauges: { event_loop_delay_ms: { above: 200 } } },
});
monitor(rules);
rules.onChange((change) => console.log(change));

const started = Date.now();
const upstream = express()
  .get("/", (_, response) => {
    const isDown = (Date.now() - started) % 15_000 < 5_000;
    response.status(isDown ? 503 : 200).json({ tea: 250 });
  })
  .listen(0, "127.0.0.1");
await once(upstream, "listening");

const fetchUpstream = guardedFetch(
  rules.guard("upstream", { fallback: () => Response.json({ tea: 240, estimated: true }) }),
);

const server = express()
  .get("/metrics", (_, response) => void response.type("text/plain").send(rules.prometheus()))
  .use(expressMiddleware(rules))
  .get("/prices", async (_, response) => {
    const { port } = upstream.address() as AddressInfo;
    const prices = await fetchUpstream(`http://127.0.0.1:${port}`, { signal: response.locals.signal });
    response.json(await prices.json());
  })
  .listen(Number(process.env.PORT ?? 3000), "127.0.0.1");
await once(server, "listening");

const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
console.log(`Listening on ${url}. The upstream is down for 5 seconds in every 15, starting now. Try:

  curl -i ${url}/prices                                    # a price or an estimate, and RateLimit headers
  curl -s -w ' %{http_code}\\n' '${url}/prices?[1-15]'      # past the burst: 429
  curl -s ${url}/metrics | grep -v -e ' 0$' -e latency
`);
