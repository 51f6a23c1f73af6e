// `weir serve` on its own.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { copyFileSync } from "node:fs";
import { get } from "node:http";
import { test } from "node:test";
import { eventually, openChromium, serve } from "../js/support.mjs";
import { api, startRedis, startServer } from "./support.mjs";

const FILE = api({ rate: "1/s" });
const OFF = { resource: "api", control: "switch", position: "off" };
const report = async (server, node, more) => (await server.post("/v1/report", { node, ...more })).json();

test("rules have an ETag, which changes with them", async (context) => {
  const server = await startServer(context, FILE);
  const first = await fetch(`${server.url}/rules`);
  const again = () => fetch(`${server.url}/rules`, { headers: { "if-none-match": first.headers.get("etag") } });
  assert.deepEqual([await first.json(), (await again()).status], [FILE, 304]);
  server.write({});
  await eventually(async () => (await again()).status === 200);
});

test("beyond loopback it needs a token, on every route but the health check", async (context) => {
  const server = await startServer(context, FILE, "--token", "sesame");
  const refused = spawnSync(process.env.WEIR, ["serve", server.file, "--listen", "0.0.0.0:0"], {
    encoding: "utf8",
    timeout: 20_000,
  });
  assert.match(refused.stderr, /needs a token/);

  for (const path of ["/", "/console.js", "/rules", "/v1/lease", "/v1/report", "/v1/switch", "/unknown"]) {
    assert.equal((await fetch(server.url + path)).status, 401, path);
    assert.equal((await server.post(path, OFF, { authorization: "Bearer sesam" })).status, 401, path);
  }
  assert.equal((await fetch(`${server.url}/health`)).status, 200);
  assert.equal((await fetch(server.url, { headers: { authorization: `Basic ${btoa("anyone:sesame")}` } })).status, 200);
});

test("another page cannot drive it, and names stay text", async (context) => {
  const name = '<img src=x onerror="document.title=1">';
  const server = await startServer(context, { resources: { [name]: {}, api: {} } });
  await report(server, name, { problem: name, rules: name });
  const page = await (await openChromium(context)).newPage();
  await page.goto(server.url);
  assert.deepEqual([await page.locator("img").count(), await page.getByRole("heading", { name }).count()], [0, 1]);

  await page.goto(await serve(context, (_, response) => response.end()));
  const attempt = async ([url, body]) => {
    for (const init of [{ mode: "no-cors" }, { headers: { "content-type": "application/json" } }]) {
      await fetch(`${url}/v1/switch`, { method: "POST", body, ...init }).catch(() => {});
    }
  };
  await page.evaluate(attempt, [server.url, JSON.stringify(OFF)]);
  assert.equal((await server.post("/v1/switch", OFF, { origin: "http://other.example" })).status, 403);
  assert.equal(
    (await new Promise((resolve) => get(server.url, { headers: { host: "rebound.example" } }, resolve))).statusCode,
    403,
  );
  assert.deepEqual((await report(server, "a")).switches, []);
});

test("bad and oversized requests are refused with their cause", async (context) => {
  const server = await startServer(context, FILE);
  const key = "1:0123456789abcdef:a";
  for (const [path, body, status, cause] of [
    ["/v1/switch", { ...OFF, resource: "apy" }, 422, /resource: /],
    ["/v1/switch", { ...OFF, position: "open" }, 422, /position: /],
    ["/v1/switch", { ...OFF, control: "breaker", position: "open" }, 422, /no breaker/],
    ["/v1/lease", { key: "1:switches", ask: [0, 1, 1, 1, 0, 1, 1] }, 422, /key: /],
    ["/v1/lease", { key, ask: [0, 0, 1, 1, 0, 1, 1] }, 422, /ask: .*at least 1/],
    ["/v1/lease", { key: key.repeat(2000) }, 413, /limit/],
    ["/v1/report", { node: "x".repeat(17 << 20) }, 413, /limit/],
  ]) {
    const response = await server.post(path, body);
    assert.equal(response.status, status);
    assert.match(await response.text(), cause);
  }
  assert.ok((await server.post("/v1/lease", { key, ask: [0, 1, 1, 1, 0, 1, 1] })).ok);
});

test("a file that is cut short is not served, and a dropped resource's switch can be put back", async (context) => {
  const server = await startServer(context, "resources:\n  api: {}\n");
  await server.post("/v1/switch", OFF);
  server.write("resources:");
  await server.program.printed(/still serving rules .*nothing under it/);
  server.write("resources: {}");
  await server.program.printed(/Z serving rules/);
  assert.equal((await server.post("/v1/switch", { ...OFF, position: "low" })).status, 204);
});

test("switches are logged, and outlive a restart", async (context) => {
  const server = await startServer(context, FILE);
  await server.post("/v1/switch", OFF);
  await server.program.printed(/Z switched api: off/);
  await server.kill();
  await server.start();
  assert.deepEqual((await report(server, "a")).switches, [["api", "switch", "off"]]);

  await server.kill();
  copyFileSync("tests/formats/switches-1.json", `${server.file}.switches`);
  await server.start();
  assert.deepEqual((await report(server, "a")).switches, [
    [null, "switch", "normal"],
    ["api", "breaker", "open"],
  ]);
});

test("copies on one Redis share their switches and nodes, even after Redis has lost them", async (context) => {
  const redis = await startRedis(context);
  const first = await startServer(context, FILE, "--redis", redis.url);
  await first.post("/v1/switch", OFF);
  await redis.kill();
  await redis.start();
  const second = await startServer(context, FILE, "--redis", redis.url);
  await eventually(async () => {
    await report(first, "one");
    const { nodes, switches } = await report(second, "two");
    return (
      nodes === 2 && switches.length === 1 && (await (await fetch(second.url)).text()).includes("<span>one</span>")
    );
  });
  const client = redis.connect();
  for (const key of await client.keys("*")) await eventually(async () => (await client.ttl(key)) > 0);
});
