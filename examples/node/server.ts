// The SaaS example in Express. `make run-node`

import { once } from "node:events";
import type { AddressInfo } from "node:net";
import express from "express";
import { verify } from "hono/jwt";
import { expressMiddleware, loadRules } from "weir-js";
import { rules as file, SECRET, service, tour } from "../saas/service.mjs";

const rules = loadRules(file);
rules.onChange((change) => console.log(change));

const server = express()
  .get("/metrics", (_, response) => void response.type("text/plain").send(rules.prometheus()))
  // Weir finds a verified token's claims in `request.auth`, as express-jwt leaves them.
  .use(async (request, response, next) => {
    const token = request.get("authorization")?.replace("Bearer ", "");
    const auth = token && (await verify(token, SECRET, "HS256").catch(() => null));
    if (auth === null) return void response.status(401).json("bad token");
    Object.assign(request, { auth });
    next();
  })
  .use(expressMiddleware(rules))
  .use(service)
  .listen(Number(process.env.PORT ?? 3000), "127.0.0.1");
await once(server, "listening");

const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
console.log(`Express is ready at ${url}. Try:
${await tour(url)}
  curl -s ${url}/metrics | grep -v -e ' 0$' -e latency
`);
