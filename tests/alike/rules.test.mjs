// Responses, claims and matching, alike on every host.

import assert from "node:assert/strict";
import { test } from "node:test";
import { HOSTS } from "./hosts.mjs";

const HOSTILE = `"\\<b a='x'>&%;, {reason}`;
const closed = (path, response) => ({
  match: { path },
  limits: [{ rate: "0/s" }],
  responses: { too_costly: response },
});
const typed = (type, body) => ({ headers: { "content-type": type }, body });

for (const [host, play] of Object.entries(HOSTS)) {
  test(`values are escaped for where they go (${host})`, async (context) => {
    const resources = {
      json: closed(
        "/json",
        typed(
          "application/problem+json",
          '{"in":"\\"{header:x-a}","bare":{header:x-a},"no":{cookie:a},"wait":{retry_after}}',
        ),
      ),
      html: closed("/html", typed("text/html", "<p title={header:x-a}>{{limit}} p{color:red}")),
      away: closed("/away/{id}", {
        status: 303,
        headers: { location: "/wait?from={query:q}&id={param:id}", "x-why": "{query:q}", "x-wait": "{retry_after}" },
      }),
      'a"b': closed("/named", { body: "{resource} {limit} {reason}" }),
    };
    const paths = ["/json", "/html", "/away/a%2Fb?q=%0D%0Aset-cookie:%20a=1%26%C3%A9", "/named"];
    const [json, html, away, named] = await play(
      context,
      { resources },
      paths.map((path) => ({ path, headers: { "x-a": HOSTILE } })),
    );

    assert.deepEqual(
      [json.status, JSON.parse(json.body)],
      [429, { in: `"${HOSTILE}`, bare: HOSTILE, no: null, wait: null }],
    );
    assert.equal(
      html.body,
      "<p title=&#34;&#92;&#60;b&#32;a&#61;&#39;x&#39;&#62;&#38;%;,&#32;{reason}>{limit} p{color:red}",
    );
    assert.deepEqual(
      [
        away.status,
        ...["location", "x-why", "x-wait", "set-cookie", "cache-control"].map((name) => away.headers[name]),
      ],
      [
        303,
        "/wait?from=%0D%0Aset-cookie%3A%20a%3D1%26%C3%A9&id=a%2Fb",
        "%0D%0Aset-cookie: a=1&%C3%A9",
        undefined,
        undefined,
        "no-store",
      ],
    );
    assert.deepEqual(
      [named.body, named.headers["content-type"], named.headers["x-weir-limit"]],
      ['a"b a"b[0] too_costly', "text/plain", "a%22b[0]"],
    );
  });

  test(`each cause has its own response, and a failure keeps the upstream's (${host})`, async (context) => {
    const limits = [{ rate: "2/d" }];
    const rules = {
      http: { responses: { rate_limited: { body: "slow down" }, timed_out: { status: 503, body: "late" } } },
      resources: {
        usual: { match: { path: "/usual" }, limits, timeout: "500ms" },
        own: {
          match: { path: "/own" },
          limits,
          responses: { default: { status: 420 } },
          fallback: { on: ["failed"], body: "[]" },
        },
      },
    };
    const down = { response: { status: 500, body: "down" } };
    const lines = [
      ...[down, { duration_us: 2e6 }, {}].map((more) => ({ path: "/usual", ...more })),
      ...[down, down, {}].map((more) => ({ path: "/own", ...more })),
    ];
    const answers = (await play(context, rules, lines)).map(({ status, body }) => `${status} ${body}`);
    assert.deepEqual(answers, ["500 down", "503 late", "429 slow down", "200 []", "200 []", "420 rate_limited\n"]);
  });

  test(`of two limits that refuse, the one that sets the wait is named, and a 204 has no body (${host})`, async (context) => {
    const limits = { hour: { rate: "1/h" }, week: { rate: "1/7d" }, day: { rate: "1/d" } };
    const api = { match: {}, limits: Object.keys(limits), responses: { default: { status: 204 } } };
    const [, { status, body, headers }] = await play(context, { limits, resources: { api } }, [
      { path: "/" },
      { path: "/" },
    ]);
    assert.deepEqual([status, body, headers["x-weir-limit"]], [204, "", "week"]);
    if (host !== "replay") assert.match(headers.ratelimit, /^"week";r=0;t=604\d{3}$/);
  });

  test(`a claim is a key by its text, whatever its type and wherever it is (${host})`, async (context) => {
    const URL = "https://example.com/plan";
    const body = `{jwt:sub}|{jwt:org.id}|{jwt:${URL}}|{jwt:admin}|{jwt:roles}|{jwt:constructor}`;
    const access = { key: "jwt:sub", deny: ["42", "ada", "1.5", "12345678"] };
    const rules = { resources: { api: { match: {}, access, responses: { denied: { body } } } } };
    const claims = [
      { sub: "ada", org: { id: 9_007_199_254_740_991 }, [URL]: "pro", admin: false, roles: ["a"] },
      { sub: "x", org: {} },
      undefined,
    ];
    const answers = await play(
      context,
      rules,
      claims.map((claims) => ({ path: "/", claims })),
    );
    assert.deepEqual(
      answers.map(({ body }) => body),
      ["ada|9007199254740991|pro|false||", "", ""],
    );

    const numbers = { resources: { api: { match: {}, access: { ...access, key: "jwt:id" } } } };
    const ids = [42, "42", 1.5, 12_345_678, "12345678", 43];
    const statuses = await play(
      context,
      numbers,
      ids.map((id) => ({ path: "/", claims: { id } })),
    );
    assert.deepEqual(
      statuses.map(({ status }) => status),
      [403, 403, 403, 403, 403, 200],
    );
  });

  test(`templates, wildcards, headers and a priority (${host})`, async (context) => {
    const named = (match) => ({ match, mode: "disabled" });
    const rules = {
      http: { responses: { default: { body: "{resource}" } } },
      resources: {
        orders: named([
          { path: "/users/{id}/orders" },
          { host: "*.example.com", path_prefix: "/v2/", headers: { "x-canary": "1" } },
        ]),
        mine: named({ path: "/users/me/orders" }),
        urgent: { match: { path: "/urgent" }, priority_from: "header:x-priority" },
      },
      system: { switch_off_below: "critical" },
    };
    const lines = [
      { path: "/users/a%2Fb/orders" },
      { path: "/users/me/orders" },
      { host: "a.example.com", path: "/v2/x", headers: { "x-canary": "1" } },
      { host: "a.example.com", path: "/v2/x" },
      { host: "a.example.com", path: "/v2/x", headers: { "x-canary": "1, 1" } },
      { path: "/urgent" },
      { path: "/urgent", headers: { "x-priority": "critical" }, response: { body: "done" } },
    ];
    assert.deepEqual(
      (await play(context, rules, lines)).map(({ body }) => body),
      ["orders", "mine", "orders", "", "orders", "urgent", "done"],
    );
  });
}
