// The fleet's Node service. It leases from Redis itself, and takes its rules and switches from `weir serve`.

import express from "express";
import { Redis } from "ioredis";
import { expressMiddleware, loadRules } from "weir-js";
import { fleet } from "weir-js/fleet";

const [server, redisUrl = "", upstream, port] = process.argv.slice(2);
const link = fleet({ name: "node", server, redis: new Redis(redisUrl).on("error", () => {}) });
const rules = loadRules({}, { fleet: link });
await link.ready;

express()
  .use(expressMiddleware(rules), async (request, response) => {
    const answer = await fetch(`${upstream}${request.path}`);
    response.status(answer.status).send(await answer.text());
  })
  .listen(Number(port), "127.0.0.1");
