// The manual's login rule, across processes.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { serve, start } from "../js/support.mjs";
import { listener, startEnvoy, wasm } from "../proxy/envoy.mjs";
import { becomes, STORES, startServer, startStore, USER } from "./support.mjs";

const LIMIT = {
  algorithm: "sliding_window",
  rate: "5/15min",
  key: USER,
  block_for: "15min",
  refund_on: ["2xx"],
  cluster: true,
};
const FILE = { resources: { login: { match: { path: "/login" }, limits: [LIMIT] } } };

async function startExpress(context, server, store) {
  const source = `
    import express from "express";
    import { Redis } from "ioredis";
    import { expressMiddleware, loadRules } from "weir-js";
    import { fleet } from "weir-js/fleet";
    const url = ${JSON.stringify(store?.url)};
    const link = fleet({ redis: url && new Redis(url), server: "${server.url}", timeout: "10s" });
    const rules = loadRules({}, { fleet: link });
    await link.ready;
    const listening = express()
      .use(expressMiddleware(rules))
      .post("/login", (request, response) => response.sendStatus(request.get("x-password") === "right" ? 200 : 401))
      .listen(0, "127.0.0.1", () => console.log("port " + listening.address().port + "."));`;
  return (await start(context, process.execPath, ["--input-type=module", "-e", source]).printed(/port (\d+)\./))[1];
}

async function startProxy(context, server) {
  const upstream = await serve(context, ({ headers }, response) =>
    response.writeHead(headers["x-password"] === "right" ? 200 : 401).end(),
  );
  const rules = { ...FILE, fleet: { server: server.url, server_cluster: "weir", timeout: "10s" } };
  return (await startEnvoy(context, listener([wasm(rules)]), { upstream, weir: server.url }, 2)).port;
}

describe("five failed logins lock a user out everywhere, until an operator resets them", { concurrency: 2 }, () => {
  for (const program of [...STORES, undefined]) {
    for (const [hosts, count, launch] of [
      ["three Express processes", 3, startExpress],
      ["two Envoys", 2, startProxy],
    ]) {
      test(`${hosts}, on ${program ?? "the server's memory"}`, async (context) => {
        const store = program && (await startStore(context, program));
        const server = await startServer(context, FILE, ...(store ? ["--redis", store.url] : []));
        const ports = await Promise.all(Array.from({ length: count }, () => launch(context, server, store)));
        const logIn = async (index, password, user = "ada") => {
          const headers = { "x-user": user, "x-password": password };
          const response = await fetch(`http://127.0.0.1:${ports[index % count]}/login`, { method: "POST", headers });
          await response.arrayBuffer();
          return response.headers.get("x-weir-reason") ?? response.status;
        };
        const ada = { resource: "login", key: "ada" };
        const remaining = async () => (await (await server.post("/v1/usage", ada)).json()).remaining;

        for (let index = 0; index < 5; index++) {
          for (const offset of [1, 2]) {
            assert.equal(await logIn(index + offset, "right"), 200);
            await becomes(remaining, 5 - index);
          }
          assert.equal(await logIn(index, "wrong"), 401);
          assert.equal(await remaining(), 4 - index);
        }
        for (const index of ports.keys()) {
          const answers = [
            await logIn(index, "wrong"),
            await logIn(index, "right"),
            await logIn(index, "right", "bob"),
          ];
          assert.deepEqual(answers, ["blocked", "blocked", 200]);
        }

        assert.equal((await server.post("/v1/reset", ada)).status, 204);
        for (const index of ports.keys()) await becomes(() => logIn(index, "right"), 200);
        await becomes(remaining, 5);
      });
    }
  }
});
