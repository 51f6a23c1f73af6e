import assert from "node:assert/strict";
import { get } from "node:http";
import { describe, test } from "node:test";
import express from "express";
import { Hono } from "hono";
import { cors } from "hono/cors";
import { expressMiddleware, guard, guardedHandler, honoMiddleware, loadRules } from "weir-js";
import { deferred, eventually, serve, TestClock } from "./support.mjs";

// Each mounts `handler`, which is given a path and a signal and returns a status, and gives back a way to ask it.
const ip = () => "127.0.0.1";
const respond = (status) => new Response("handled", { status, headers: { "x-handler": "yes" } });
const hosts = {
  async Express(context, protection, handler) {
    const app = express().set("env", "test").use(expressMiddleware(protection));
    app.use(async (request, response) => {
      const status = await handler(request.path, response.locals.signal);
      response.status(status).set("x-handler", "yes").send("handled");
    });
    const url = await serve(context, app);
    return (path, init) => fetch(url + path, init);
  },
  async Hono(_, protection, handler) {
    const app = new Hono().use(honoMiddleware(protection, { ip })).onError(() => respond(500));
    app.all("*", async (c) => respond(await handler(c.req.path, c.get("signal"))));
    return async (path, init) => app.request(path, init);
  },
  async "a Fetch handler"(_, protection, handler) {
    const handle = guardedHandler(
      protection,
      async ({ url, signal }) => respond(await handler(new URL(url).pathname, signal)),
      { ip },
    );
    return (path, init) => handle(new Request(`http://localhost${path}`, init));
  },
};

const statusInPath = (path) => Number(path.split("/").at(-1)) || 200;
const headersOf = (response, ...names) => names.map((name) => response.headers.get(name));

for (const [host, mount] of Object.entries(hosts)) {
  test(`${host}: no response carries the quota of an earlier request`, async (context) => {
    const limited = { match: { path: "/limited" }, limits: [{ rate: "9/h" }] };
    const rules = loadRules({ resources: { limited, free: { match: { path: "/free" } } } });
    const ask = await mount(context, rules, statusInPath);
    const hasQuota = async (path) => (await ask(path)).headers.has("ratelimit");
    for (const path of ["/free", "/unmatched"])
      assert.deepEqual([await hasQuota("/limited"), await hasQuota(path)], [true, false]);
    assert.ok(await hasQuota("/limited"));
    rules.switchOff();
    assert.ok(!(await hasQuota("/limited")));
  });

  describe(host, () => {
    async function start(context, section, handler = statusInPath, http = {}) {
      const clock = new TestClock();
      const rules = loadRules({ http, resources: { api: { match: { path_prefix: "/api" }, ...section } } }, { clock });
      const ask = await mount(context, rules, handler);
      const statuses = async (...requests) => {
        const seen = [];
        for (const request of requests) seen.push((await ask(...[request].flat())).status);
        return seen;
      };
      return { clock, ask, statuses, stats: () => rules.stats().api };
    }

    test("a limit gives 429, Retry-After and RateLimit headers, on its own routes", async (context) => {
      const { ask, statuses } = await start(context, { limits: [{ rate: "2/min", key: "ip" }] });
      assert.deepEqual(headersOf(await ask("/api"), "ratelimit-policy", "ratelimit"), [
        '"api";q=2;w=60',
        '"api";r=1;t=30',
      ]);
      assert.deepEqual(await statuses("/API/x?y", "/other"), [200, 200]);
      const refused = await ask("/%61pi");
      assert.deepEqual([refused.status, await refused.text()], [429, "rate_limited\n"]);
      assert.deepEqual(headersOf(refused, "retry-after", "ratelimit"), ["30", '"api";r=0;t=30']);
    });

    test("a forged or respelt client address earns nothing", async (context) => {
      const { statuses } = await start(context, { limits: [{ rate: "1/h", key: "ip" }] }, undefined, {
        trusted_hops: 1,
      });
      const from = (address) => ["/api", { headers: { "x-forwarded-for": address } }];
      const addresses = [
        "198.51.100.1, 192.0.2.9:5001",
        "198.51.100.2, 192.0.2.9:5002",
        "::ffff:c000:209",
        "2001:db8::1",
        "[2001:db8::2]:1",
      ];
      assert.deepEqual(await statuses(...addresses.map(from)), [200, 429, 429, 200, 429]);
    });

    test("failures open the breaker, and its refusals are not failures", async (context) => {
      const { clock, statuses, stats } = await start(context, { breaker: { consecutive_failures: 2, open_for: "1s" } });
      assert.deepEqual(await statuses("/api/404", "/api/500", "/api/502", "/api"), [404, 500, 502, 503]);
      clock.time = 1000;
      assert.deepEqual([await statuses("/api"), stats().failed, stats().breaker], [[200], 2, "closed"]);
    });

    test("a fallback replaces a failure and a refusal, but not a denial", async (context) => {
      const handler = (path) => (path === "/api/throw" ? Promise.reject(new Error("down")) : 500);
      const fallback = { headers: { "Content-Type": "application/json" }, body: "[]" };
      const section = { fallback, limits: [{ rate: "2/h" }], access: { key: "header:x-caller", deny: ["batch"] } };
      const { ask, statuses, stats } = await start(context, section, handler);
      for (const [path, reason] of [
        ["/api", "failed"],
        ["/api/throw", "failed"],
        ["/api", "rate_limited"],
      ]) {
        const response = await ask(path);
        assert.deepEqual([response.status, await response.json()], [200, []]);
        assert.deepEqual(headersOf(response, "x-weir-reason", "x-handler", "content-type"), [
          reason,
          null,
          "application/json",
        ]);
      }
      assert.deepEqual(await statuses(["/api", { headers: { "x-caller": "batch" } }]), [403]);
      assert.deepEqual([stats().fallbacks.failed, stats().fallbacks.rate_limited, stats().inFlight], [2, 1, 0]);
    });

    test("a successful sign-in is refunded", async (context) => {
      const { statuses } = await start(context, { limits: [{ rate: "2/h", refund_on: ["2xx"] }, { rate: "9/h" }] });
      assert.deepEqual(
        await statuses("/api", "/api", "/api", "/api/401", "/api/401", "/api"),
        [200, 200, 200, 401, 401, 429],
      );
    });

    for (const ending of ["resolve", "reject"]) {
      test(`a late handler gets 504, and keeps its slot until it ends (${ending})`, async (context) => {
        const [work, signals] = [deferred(), []];
        const handler = (_, signal) => (signals.push(signal) === 1 ? work.promise : 200);
        const { clock, ask, statuses, stats } = await start(
          context,
          { timeout: "1s", bulkhead: { max_concurrent: 1 } },
          handler,
        );
        const late = ask("/api");
        await eventually(() => signals.length);
        await clock.to(1000);
        assert.deepEqual([(await late).status, signals[0].aborted, await statuses("/api")], [504, true, [503]]);
        work[ending](ending === "resolve" ? 200 : new Error("late"));
        await eventually(() => stats().inFlight === 0);
        assert.deepEqual([await statuses("/api"), stats().failed], [[200], 1]);
      });
    }

    test("clients that hang up, running or queued, leak nothing", async (context) => {
      const signals = [];
      const handler = (path, signal) => (path === "/api/hang" ? new Promise(() => signals.push(signal)) : 200);
      const { clock, ask, statuses, stats } = await start(
        context,
        { bulkhead: { max_concurrent: 1, queue: 1 } },
        handler,
      );
      const clients = [new AbortController(), new AbortController()];
      for (const [index, { signal }] of clients.entries()) {
        ask("/api/hang", { signal }).catch(() => {});
        await eventually(() => clock.timers.size === index + 1);
      }
      assert.deepEqual(await statuses("/api"), [503]);
      for (const client of clients.reverse()) {
        const timers = clock.timers.size;
        client.abort();
        await eventually(() => clock.timers.size < timers);
      }
      assert.deepEqual(
        [await statuses("/api"), stats().failed, signals.map(({ aborted }) => aborted)],
        [[200], 0, [true]],
      );
    });
  });
}

test("Express: a mounted router sees the whole path, however it is spelt", async (context) => {
  const rules = loadRules({ resources: { login: { match: { path: "/v1/login" }, mode: "disabled" } } });
  const url = await serve(context, express().use("/v1", expressMiddleware(rules)));
  for (const path of ["/v1/login/", "/v1//login", "/v1/x/../login", "/v1/login;a=1", `${url}/v1/login`]) {
    assert.equal((await new Promise((resolve) => get(url, { path }, resolve))).statusCode, 503, path);
  }
});

test("Express: a stream has no deadline after its headers, and holds its slot to its end", async (context) => {
  const [clock, rest] = [new TestClock(), deferred()];
  const streams = guard({ timeout: "1s", bulkhead: { max_concurrent: 1 }, clock });
  const app = express().use(expressMiddleware(streams), async (_, response) => {
    response.write("a");
    response.end(await rest.promise);
  });
  const url = await serve(context, app);
  const response = await fetch(url);
  await clock.to(500_000);
  assert.equal((await fetch(url)).status, 503);
  rest.resolve("b");
  assert.equal(await response.text(), "ab");
});

test("rules that need a key that the middleware cannot find are an error", async () => {
  for (const key of ["ip", "key"]) {
    const keyed = guard({ limits: [{ rate: "1/h", key }] });
    const request = new Request("http://localhost", { headers: { "cf-connecting-ip": "192.0.2.1" } });
    await assert.rejects(guardedHandler(keyed, () => respond(200))(request), {
      name: "TypeError",
      message: new RegExp(`^${key}: `),
    });
    const given = guardedHandler(keyed, () => respond(200), { [key]: (_, who) => who });
    const statuses = [];
    for (const who of ["192.0.2.1", "192.0.2.2", "192.0.2.1"]) statuses.push((await given(request, who)).status);
    assert.deepEqual(statuses, [200, 200, 429]);
  }
});

test("Express: a late file frees its slot, and stacked middleware shares its signal", async (context) => {
  const [clock, work] = [new TestClock(), deferred()];
  const outer = guard({ timeout: "1s", bulkhead: { max_concurrent: 1 }, clock });
  let signal;
  const app = express().use(expressMiddleware(outer), expressMiddleware(guard()), async (_, response) => {
    ({ signal } = response.locals);
    await work.promise;
    response.sendFile("README.md", { root: "." });
  });
  const late = fetch(await serve(context, app));
  await eventually(() => signal);
  await clock.to(1000);
  assert.deepEqual([(await late).status, signal.aborted], [504, true]);
  work.resolve();
  await eventually(() => outer.rules.stats().default.inFlight === 0);
});

test("Hono: a timeout has the headers from before the handler, and none of its own", async () => {
  const clock = new TestClock();
  const app = new Hono().use(cors(), honoMiddleware(guard({ timeout: "1s", clock })));
  app.get("/", (c) => new Promise(() => c.header("set-cookie", "a=b")));
  const late = app.request("/");
  await clock.to(1000);
  assert.deepEqual(headersOf(await late, "x-weir-reason", "access-control-allow-origin", "set-cookie"), [
    "timed_out",
    "*",
    null,
  ]);
});
