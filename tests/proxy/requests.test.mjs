// What single requests are told, and what their responses count as.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import http2 from "node:http2";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { load as fromYaml } from "js-yaml";
import { eventually, serve, start } from "../js/support.mjs";
import { listener, startEnvoy, typed, wasm } from "./envoy.mjs";

/** Each resource matches the paths that begin with its name. */
const named = (resources, rest = {}) => ({
  resources: Object.fromEntries(
    Object.entries(resources).map(([name, section]) => [name, { match: { path_prefix: `/${name}` }, ...section }]),
  ),
  ...rest,
});

/** The last part of the path says what to do: give that status, `hang`, `reset`, or `truncate` a good response. */
function upstream(request, response) {
  const action = request.url.split("/").at(-1);
  if (action === "reset") request.socket.resetAndDestroy();
  else if (action === "truncate") response.write("part", () => setTimeout(() => request.socket.destroy(), 50));
  else if (action === "stream") response.write("a", () => setTimeout(() => response.end("b"), 1500));
  else if (action !== "hang") response.writeHead(Number(action) || 200).end("upstream");
}

async function proxy(context, rules, { before = [], after = [], manager } = {}) {
  const envoy = await startEnvoy(context, listener([...before, wasm(rules), ...after], manager), {
    upstream: await serve(context, upstream),
  });
  envoy.statuses = async (...requests) => {
    const statuses = [];
    for (const request of requests)
      statuses.push((await envoy.ask(...[request].flat()).catch(() => ({ status: "cut" }))).status);
    return statuses;
  };
  return envoy;
}

const from = (path, address) => [path, { headers: { "x-forwarded-for": address } }];
const once_an_hour = (key, more) => ({ limits: [{ rate: "1/h", key, ...more }] });
const fragile = { breaker: { consecutive_failures: 1, open_for: "1h" } };

test("each kind of rule gives its own answer", async (context) => {
  const fallback = { headers: { "content-type": "application/json" }, body: "[]" };
  const rules = named(
    {
      limited: once_an_hour(),
      cookie: once_an_hour("cookie:s"),
      costly: { cost_header: "content-length", limits: [{ rate: "10/h" }] },
      login: once_an_hour("query:user", { refund_on: ["2xx"] }),
      closed: { access: { key: "header:x-caller", allow: ["shop"] }, fallback },
      off: { mode: "disabled" },
      low: { priority: "low" },
      trial: { ...once_an_hour(), mode: "dry_run" },
      late: { timeout: "500ms" },
      backed: { fallback, timeout: "500ms" },
      moved: { mode: "disabled", fallback: { status: 302, headers: { location: "/busy" } } },
      queued: { bulkhead: { max_concurrent: 1, queue: 1, max_wait: "100ms" } },
      noted: { retry: {} },
    },
    { system: { switch_off_below: "normal" } },
  );
  const envoy = await proxy(context, rules);
  const { ask, statuses } = envoy;

  const { headers: admitted } = await ask("/limited");
  assert.deepEqual(
    [admitted["ratelimit-policy"], admitted.ratelimit],
    ['"limited";q=1;w=3600', '"limited";r=0;t=3600'],
  );
  const refused = await ask("/limited");
  assert.deepEqual(
    [refused.status, refused.body, refused.headers["content-type"]],
    [429, "rate_limited\n", "text/plain"],
  );
  assert.ok(refused.headers["retry-after"] > 3500);
  assert.deepEqual(await statuses("//limited", "/x/../limited?a", "/%6cimited", "/unknown"), [429, 429, 429, 200]);

  const cookie = (value) => ["/cookie", { headers: { cookie: `a=1; s=${value}` } }];
  assert.deepEqual(await statuses(cookie(1), cookie(2), cookie(1)), [200, 200, 429]);
  const upload = ["/costly", { method: "POST", body: "123456" }];
  assert.deepEqual(await statuses(upload, upload, "/costly"), [200, 429, 200]);
  assert.deepEqual(
    await statuses(...["200", "200", "401", "200"].map((end) => `/login?user=a&/${end}`)),
    [200, 200, 401, 429],
  );
  assert.deepEqual(await statuses("/closed", ["/closed", { headers: { "x-caller": "shop" } }]), [403, 200]);
  assert.deepEqual(await statuses("/off", "/low", "/trial", "/trial", "/late/hang"), [503, 503, 200, 200, 504]);
  assert.equal((await ask("/late/stream")).body, "ab");
  assert.equal((await ask("/moved")).headers.location, "/busy");

  for (const [action, reason] of [
    ["500", "failed"],
    ["reset", "failed"],
    ["hang", "timed_out"],
  ]) {
    const { status, headers, body } = await ask(`/backed/${action}`);
    assert.deepEqual(
      [status, body, headers["content-type"], headers["x-weir-reason"]],
      [200, "[]", "application/json", reason],
    );
  }
  const streams = await Promise.all([ask("/queued/stream"), ask("/queued/stream")]);
  assert.deepEqual(streams.map(({ body }) => body).sort(), ["ab", "queue_timeout\n"]);

  assert.match(envoy.program.output, /resources\.noted\.retry cannot be honoured/);
  await eventually(async () => {
    const metrics = await envoy.admin("/stats/prometheus");
    return [
      "would_refuse_total_reason_rate_limited_resource_trial{} 1",
      "fallbacks_total_cause_failed_resource_backed{} 2",
    ].every((line) => metrics.includes(`weir_${line}`));
  });
});

test("system protection counts every request, and spares critical ones", async (context) => {
  const envoy = await proxy(context, named({ vital: { priority: "critical" } }, { system: { max_rate: "2/h" } }));
  assert.deepEqual(await envoy.statuses("/", "/", "/", "/vital"), [200, 200, 503, 200]);
});

test("only the upstream's own faults open a breaker", async (context) => {
  const slow = { breaker: { slow_call: "1s", slow_rate: 1, min_calls: 1, open_for: "1h" } };
  const rules = named({
    reset: fragile,
    cut: fragile,
    picky: { ...fragile, failure_statuses: [418] },
    inner: fragile,
    slow,
  });
  const inner = wasm(named({ "inner/off": { mode: "disabled" } }), { name: "inner" });
  const { statuses } = await proxy(context, rules, { after: [inner] });
  assert.deepEqual(await statuses("/reset/reset", "/reset"), [503, 503]);
  assert.deepEqual(await statuses("/cut/truncate", "/cut"), ["cut", 503]);
  assert.deepEqual(await statuses("/picky/500", "/picky/418", "/picky"), [500, 418, 503]);
  assert.deepEqual(await statuses("/inner/off", "/inner"), [503, 200]);
  assert.deepEqual(await statuses("/slow/stream", "/slow"), [200, 200]);
});

test("a slow upload is not held against the upstream", async (context) => {
  const reading = await serve(context, (request, response) =>
    request.resume().on("end", () => request.url.endsWith("hang") || response.end()),
  );
  const envoy = await startEnvoy(context, listener([wasm(named({ api: { ...fragile, timeout: "1s" } }))]), {
    upstream: reading,
  });
  const upload = async (path, parts, pauseMs) => {
    const sending = request({ host: "127.0.0.1", port: envoy.port, path, method: "POST", agent: false }).on(
      "error",
      () => {},
    );
    const answered = once(sending, "response");
    for (let part = 0; part < parts; part++) await sleep(pauseMs, sending.write("part"));
    sending.end();
    return (await answered)[0].statusCode;
  };
  assert.deepEqual(
    [await upload("/api", 15, 100), await upload("/api", 1, 2000), await upload("/api", 1, 0)],
    [200, 504, 200],
  );
  assert.deepEqual([await upload("/api/hang", 1, 0), (await envoy.ask("/api")).status], [504, 503]);
});

for (const [setting, manager] of Object.entries({
  "adds to X-Forwarded-For": {},
  "leaves X-Forwarded-For alone": { skip_xff_append: true },
  "believes X-Forwarded-For": { use_remote_address: false },
})) {
  test(`a forged address earns nothing where Envoy ${setting}`, async (context) => {
    const hop = wasm(named({ hop: once_an_hour("ip") }, { http: { trusted_hops: 1 } }), { name: "hop" });
    const { statuses } = await proxy(context, named({ none: once_an_hour("ip") }), { after: [hop], manager });
    assert.deepEqual(await statuses(from("/none", "192.0.2.1"), from("/none", "192.0.2.2")), [200, 429]);
    const addresses = [
      "198.51.100.1, 192.0.2.9:5001",
      "198.51.100.2, 192.0.2.9:5002",
      "::ffff:c000:209",
      "192.0.2.8",
      "2001:db8::1",
      "2001:db8::2",
    ];
    assert.deepEqual(
      await statuses(...addresses.map((address) => from("/hop", address))),
      [200, 429, 429, 200, 200, 429],
    );
  });
}

test("a verified JWT claim can be the key", async (context) => {
  const secret = Buffer.from("a secret for this test, long enough");
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const as = (sub) => {
    const signed = `${encode({ alg: "HS256" })}.${encode({ iss: "test", sub, jti: `${Math.random()}` })}`;
    return [
      "/api",
      {
        headers: {
          authorization: `Bearer ${signed}.${createHmac("sha256", secret).update(signed).digest("base64url")}`,
        },
      },
    ];
  };
  const keys = JSON.stringify({ keys: [{ kty: "oct", alg: "HS256", k: secret.toString("base64url") }] });
  const jwt = typed("envoy.filters.http.jwt_authn", "filters.http.jwt_authn.v3.JwtAuthentication", {
    providers: { test: { issuer: "test", local_jwks: { inline_string: keys }, payload_in_metadata: "payload" } },
    rules: [{ match: { prefix: "/" }, requires: { provider_name: "test" } }],
  });
  const key = "property:metadata/filter_metadata/envoy.filters.http.jwt_authn/payload/sub";
  const { statuses } = await proxy(context, named({ api: once_an_hour(key) }), { before: [jwt] });
  assert.deepEqual(await statuses(as("a"), as("b"), as("a")), [200, 200, 429]);
});

test("gRPC statuses feed the breaker, and refusals have their own", async (context) => {
  const server = http2.createServer().listen(0, "127.0.0.1");
  server.on("stream", (stream, headers) => {
    const [, , place, status] = headers[":path"].split("/");
    const head = { ":status": 200, "content-type": "application/grpc" };
    stream.on("error", () => {}).resume();
    if (place === "headers") stream.respond({ ...head, "grpc-status": status }, { endStream: true });
    if (place !== "trailers") return;
    stream.respond(head, { waitForTrailers: true });
    stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": status })).end(Buffer.alloc(5));
  });
  await once(server, "listening");
  const rules = named({
    early: fragile,
    trailing: fragile,
    limited: once_an_hour(),
    late: { timeout: "100ms" },
    closed: { access: { key: "ip", allow: [] } },
  });
  const envoy = await startEnvoy(context, listener([wasm(rules)]), {
    upstream: `h2://127.0.0.1:${server.address().port}`,
  });
  const client = http2.connect(`http://127.0.0.1:${envoy.port}`).on("error", () => {});
  context.after(() => server.close(client.destroy()));

  for (const [path, expected] of [
    ["/early/headers/5", 5],
    ["/early/headers/13", 13],
    ["/early/headers/0", 14],
    ["/trailing/trailers/3", 3],
    ["/trailing/trailers/2", 2],
    ["/trailing/trailers/0", 14],
    ["/limited/trailers/0", 0],
    ["/limited/trailers/0", 8],
    ["/late/never", 4],
    ["/closed", 7],
  ]) {
    const call = client
      .request({ ":method": "POST", ":path": path, "content-type": "application/grpc" })
      .end(Buffer.alloc(5));
    const seen = {};
    for (const event of ["response", "trailers"]) call.on(event, (headers) => Object.assign(seen, headers));
    await once(call.resume(), "close");
    assert.equal(Number(seen["grpc-status"]), expected, path);
  }
});

test("the manual's configurations run", async (context) => {
  const example = (page, language) => readFileSync(page, "utf8").split(`\`\`\`${language}\n`)[1].split("```")[0];
  const filters = [
    wasm(example("README.md", "json"), { name: "readme" }),
    ...fromYaml(example("docs/proxy.md", "yaml")),
  ];
  const envoy = await startEnvoy(
    context,
    listener(filters),
    { upstream: await serve(context, (_, out) => out.end()) },
    1,
  );
  const answers = [];
  for (let call = 0; call < 6; call++) answers.push(await envoy.ask("/api/a"));
  assert.deepEqual(
    answers.map(({ status }) => status),
    [200, 200, 200, 200, 200, 429],
  );
  assert.match(answers[0].headers.ratelimit, /"api";r=99/);
});

test("the example does what it says, and its metrics have labels", async (context) => {
  const port = 20_000 + 4 * (process.pid % 2500);
  const program = start(context, "tsx", ["examples/envoy/run.mts"], { env: { ...process.env, PORT: port } });
  await program.printed(/Envoy is ready/);
  const reasons = [];
  for (const path of [...Array(6).fill("hello"), ...Array(4).fill("flaky"), "slow"]) {
    reasons.push((await fetch(`http://127.0.0.1:${port}/${path}`)).headers.get("x-weir-reason"));
  }
  assert.deepEqual(reasons.slice(4), [null, "rate_limited", "failed", "failed", "failed", "breaker_open", "timed_out"]);
  await eventually(async () => {
    const metrics = await (await fetch(`http://127.0.0.1:${port + 2}/stats/prometheus`)).text();
    return /weir_refused_total\{(?=.*resource="hello")(?=.*reason="rate_limited").*\} 1/.test(metrics);
  });
});
