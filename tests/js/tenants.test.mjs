// Tiers, several keys, keyed breakers and the last good response, as JavaScript has them.

import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import express from "express";
import { Hono } from "hono";
import {
  expressMiddleware,
  fixedWindow,
  guard,
  guardedFetch,
  guardedHandler,
  honoMiddleware,
  loadRules,
  tokenBucket,
} from "weir-js";
import { deferred, eventually, failing, serve, TestClock, track } from "./support.mjs";

const fate = (promise) =>
  promise.then(
    () => "ok",
    (error) => error.limit ?? error.reason ?? error.message,
  );
const count = (calls, call) => Array.from({ length: calls }, call).filter(Boolean).length;

test("a limiter takes a tier with each call, and reads a key under its last", () => {
  const limiter = tokenBucket({ rate: "2/h", key: "key", tiers: { pro: { rate: "9/h" }, internal: "unlimited" } });
  const admitted = (call) => count(20, () => limiter.tryAcquire(call));
  assert.deepEqual(["a", { key: "a", tier: "pro" }, { key: "b", tier: "internal" }].map(admitted), [2, 7, 20]);
  limiter.charge({ key: "c", tier: "pro", cost: 4 });
  assert.deepEqual([limiter.usage("c").limit, limiter.decide({ key: "c", tier: "pro" }).remaining], [9, 4]);
  assert.throws(() => limiter.tryAcquire({ key: "a", tier: 1 }), /tier: expected a string/);
});

test("a month is the calendar's, and zero refuses all", () => {
  const clock = Object.assign(new TestClock(), { time: Date.parse("2028-02-10T00:00:00+08:00") });
  const quota = fixedWindow({ rate: "1/month", utc_offset: "+08:00", clock });
  assert.deepEqual(
    [quota.tryAcquire(), clock.time + quota.decide().retryAfterMs],
    [true, Date.parse("2028-03-01T00:00:00+08:00")],
  );
  quota.reconfigure({ rate: "0/month", utc_offset: "+08:00" });
  clock.jump(99 * 86_400_000);
  assert.deepEqual([quota.tryAcquire(), quota.decide().reason, quota.usage().limit], [false, "too_costly", 0]);
});

test("a call gives each limit its own key, and a refusal names the limit", async (context) => {
  const warn = context.mock.method(console, "warn", () => {});
  const rules = loadRules({
    limits: { 'the "org"': { rate: "3/h", key: "key:org" } },
    global: { limits: [{ rate: "4/h", key: "ip" }] },
    resources: {
      api: { limits: ['the "org"', { rate: "1/h", key: "key" }, { rate: "1/h", key: "key:org", mode: "dry_run" }] },
    },
  });
  const api = rules.guard("api");
  const fates = [];
  for (const [key, org, ip] of ["a x ::1", "a x ::1", "b x ::2", "c x ::3", "d x ::4", "d y ::5", "e y ::6"].map((it) =>
    it.split(" "),
  )) {
    fates.push(await fate(api.run(() => {}, { key, keys: { org, ip } })));
  }
  assert.deepEqual(fates, ["ok", "api[1]", "ok", "ok", 'the "org"', "ok", "global[0]"]);
  assert.deepEqual(rules.stats().api.limits["api[2]"], { refused: 0, wouldRefuse: 2 });
  assert.ok(rules.prometheus().includes('weir_limit_refused_total{resource="api",limit="the \\"org\\""} 1\n'));
  assert.equal(warn.mock.callCount(), 0);

  for (const _ of [1, 2]) await fate(api.run(() => {}, { keys: { ogr: "x" } }));
  assert.deepEqual(
    warn.mock.calls.map(({ arguments: [text] }) => text.includes("key:ogr")),
    [true],
  );
  await assert.rejects(
    api.run(() => {}, { keys: { org: 7 } }),
    /keys.org: expected a string/,
  );
});

test("a key's usage is its plan's, whatever the global limit on addresses", async () => {
  const api = loadRules({
    global: { limits: [{ rate: "5/h", key: "ip" }] },
    resources: { api: { limits: [{ rate: "2/h", key: "key", tiers: { pro: { rate: "50/h" } } }] } },
  }).guard("api");
  await api.run(() => {}, { key: "ada", tier: "pro", keys: { ip: "192.0.2.1" } });
  assert.equal((await api.usage("ada")).remaining, 49);
  await api.block("192.0.2.1", "1h");
  assert.equal(await fate(api.run(() => {}, { key: "bob", keys: { ip: "192.0.2.1" } })), "global[0]");
});

test("the last good result of a call is for all of its keys", async () => {
  const api = guard({ limits: [{ rate: "9/s", key: "key:user" }], last_good: { max_age: "1h" } });
  await api.run(() => "ada's", { keys: { user: "ada" } });
  assert.deepEqual(
    [await api.run(failing, { keys: { user: "ada" } }), await fate(api.run(failing, { keys: { user: "bob" } }))],
    ["ada's", "down"],
  );
});

test("one guard sends to 10,000 hosts at once, and a bad one holds up only itself", async () => {
  const clock = new TestClock();
  const sender = guard({
    breaker: { key: "key", consecutive_failures: 2, open_for: "1min" },
    bulkhead: { key: "key", max_concurrent: 1, queue: 2 },
    clock,
  });
  const [slow, answers] = [deferred(), [() => new Response(), () => new Response(null, { status: 500 })]];
  const post = guardedFetch(sender, {
    async fetch(url) {
      const host = Number(url.split("/h").at(-1));
      if (host === 2) return new Response(null, { status: 429, headers: { "retry-after": "30" } });
      if (host === 4) await slow.promise;
      return answers[host % 2]();
    },
  });
  const send = (host, more) => track(post(`http://127.0.0.1/h${host}`, {}, { key: `h${host}`, ...more }));
  const calls = Array.from({ length: 30_000 }, (_, index) => send(index % 10_000));
  const leaving = new AbortController();
  await clock.to(0);
  const states = (host) => [0, 1, 2].map((round) => calls[host + round * 10_000].state);
  assert.deepEqual([0, 9999, 2, 4].map(states), [
    ["resolved", "resolved", "resolved"],
    ["resolved", "resolved", "breaker_open"],
    ["resolved", "pending", "pending"],
    ["pending", "pending", "pending"],
  ]);
  assert.equal(sender.rules.stats().default.openKeys, 5000);
  assert.ok(sender.rules.prometheus().includes('weir_open_keys{resource="default"} 5000\n'));
  assert.doesNotMatch(sender.rules.prometheus(), /h9999/);

  const patient = track(sender.run(() => {}, { key: "h2", wait_up_to: "1min", signal: leaving.signal }));
  leaving.abort();
  slow.resolve();
  await clock.to(29_999);
  assert.deepEqual([states(2)[1], states(4)[2], patient.state], ["pending", "resolved", "AbortError"]);
  await clock.to(30_000);
  assert.deepEqual([states(2), sender.rules.stats().default.inFlight], [["resolved", "resolved", "breaker_open"], 0]);
});

test("a flood of keys leaves a guard's memory bounded", async (context) => {
  context.mock.method(console, "warn", () => {});
  const sender = guard({ breaker: { key: "key", max_keys: 1000, consecutive_failures: 1 } });
  const sizes = [];
  for (const round of [0, 1]) {
    for (let key = 0; key < 10_000; key++) await fate(sender.run(failing, { key: `${round} ${key}` }));
    sizes.push(sender.rules.save().length);
  }
  assert.ok(sizes[0] === sizes[1] && sizes[0] < 500_000, `${sizes}`);
});

test("middleware finds claims, named keys and the framework's own parameters", async (context) => {
  const warn = context.mock.method(console, "warn", () => {});
  const once = (key) => guard({ limits: [{ rate: "1/h", key }] });
  const signIn = (request, _, next) => {
    const payload = { sub: Number(request.query.as) };
    next(void Object.assign(request, { auth: request.query.whole ? { header: {}, payload } : payload }));
  };
  const ok = (_, response) => response.end();
  const app = express()
    .get("/claim", signIn, expressMiddleware(once("jwt:sub")), ok)
    .get("/early", expressMiddleware(once("jwt:sub")), ok)
    .get("/named", expressMiddleware(once("key:org"), { keys: ({ query }) => ({ org: query.as }) }), ok)
    .get("/param/:id", expressMiddleware(once("param:id")), ok);
  const url = await serve(context, app);
  for (const paths of [
    ["claim?as=1", "claim?as=2", "claim?as=1&whole=1"],
    ["named?as=1", "named?as=2", "named?as=1"],
    ["param/1", "param/2", "param/1"],
  ]) {
    const statuses = [];
    for (const path of paths) statuses.push((await fetch(`${url}/${path}`)).status);
    assert.deepEqual(statuses, [200, 200, 429], `${paths}`);
  }
  await fetch(`${url}/early`, { headers: { authorization: "Bearer a" } });
  assert.match(warn.mock.calls[0].arguments[0], /mount Weir after/);

  const hono = new Hono().get("/:id", honoMiddleware(once("param:id")), (c) => c.text("ok"));
  assert.deepEqual(
    [(await hono.request("/1")).status, (await hono.request("/2")).status, (await hono.request("/1")).status],
    [200, 200, 429],
  );
  assert.throws(() => guardedHandler(once("jwt:sub"), () => {}), /claims: the rules need this/);
  assert.throws(() => expressMiddleware(once("key:org")), /keys: the rules need this/);
});

const STALE = { resources: { api: { match: {}, fallback: { last_good: { max_age: "1h" }, status: 503 } } } };

test("in Express, what earlier middleware does to a response is allowed for", async (context) => {
  const rules = loadRules(STALE);
  const earlier = (request, response, next) => {
    const { writeHead, end } = response;
    if (request.get("x-trace")) response.set("x-trace", request.get("x-trace"));
    // As a session does, and then as compression does.
    response.writeHead = (...given) =>
      writeHead.apply(request.path === "/session" ? response.set("set-cookie", "s=1") : response, given);
    if (request.path === "/zipped") {
      response.end = (body) => {
        if (!response.headersSent) response.set("content-encoding", "gzip").removeHeader("content-length");
        return end.call(response, response.get("content-encoding") ? gzipSync(body) : body);
      };
    }
    next();
  };
  const handler = (request, response) => {
    if (request.get("x-down")) throw new Error("down");
    if (request.path !== "/broken") return response.send("né");
    response.write("half", () => response.destroy());
  };
  const url = await serve(context, express().set("env", "test").use(earlier, expressMiddleware(rules), handler));
  const answers = [];
  for (const path of ["/traced", "/session", "/zipped", "/broken"]) {
    await fetch(url + path, { headers: { "x-trace": "ada" } })
      .then((response) => response.text())
      .catch(() => {});
    // What has been kept outlasts new rules.
    rules.reload(STALE);
    const response = await fetch(url + path, { headers: { "x-down": "1" } });
    answers.push([response.status, await response.text(), response.headers.get("x-trace")]);
  }
  assert.deepEqual(answers, [
    [200, "né", null],
    [503, "", null],
    [200, "né", null],
    [503, "", null],
  ]);
});

test("a streamed response reaches its client as it comes, and stops when that leaves", async () => {
  let [source, isCancelled] = [];
  const stream = () =>
    new ReadableStream({
      start: (controller) => {
        source = controller;
      },
      cancel: () => {
        isCancelled = true;
      },
    });
  const handler = guardedHandler(loadRules(STALE), (request) =>
    request.headers.has("x-down") ? failing() : new Response(stream()),
  );
  const leaving = new AbortController();
  const reader = (await handler(new Request("http://a/", { signal: leaving.signal }))).body.getReader();
  source.enqueue(Uint8Array.of(1));
  assert.deepEqual((await reader.read()).value, Uint8Array.of(1));
  leaving.abort();
  await reader.cancel();
  await eventually(() => isCancelled);
  assert.equal((await handler(new Request("http://a/", { headers: { "x-down": "1" } }))).status, 503);
});

test("a user that the middleware is told of has its own last good response, though no policy goes by it", async () => {
  let isDown = false;
  const user = (request) => request.headers.get("x-user");
  const answer = (request) => new Response(user(request), { status: isDown ? 500 : 200 });
  for (const options of [{ key: user }, { keys: (request) => ({ user: user(request) }) }]) {
    const handler = guardedHandler(loadRules(STALE), answer, options);
    const ask = async (name) => (await handler(new Request("http://a/me", { headers: { "x-user": name } }))).text();
    isDown = false;
    await ask("ada");
    isDown = true;
    await eventually(async () => (await ask("ada")) === "ada");
    assert.equal(await ask("bob"), "");
  }
});

test("a reset closes a key's breaker", async () => {
  const hosts = guard({ breaker: { key: "key", consecutive_failures: 1, open_for: "1h" } });
  const send = (key, work) => fate(hosts.run(work, { key }));
  for (const key of ["a", "b"]) await send(key, () => Promise.reject(new Error("down")));
  await hosts.reset("a");
  assert.deepEqual([await send("a", () => 1), await send("b", () => 1)], ["ok", "breaker_open"]);
  await assert.rejects(hosts.block("a", "1h"), /has no limit/);
});
