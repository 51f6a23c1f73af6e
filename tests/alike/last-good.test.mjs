// No user gets another's response, on any host, by any of a shared cache's rules.

import assert from "node:assert/strict";
import { test } from "node:test";
import { HOSTS } from "./hosts.mjs";

const fallback = { last_good: { max_age: "5min", max_bytes: 100 }, status: 503, body: "none" };
const RULES = {
  resources: {
    api: { match: {}, fallback },
    keyed: { match: { path: "/keyed" }, limits: [{ rate: "99/s", key: "header:x-tenant" }], fallback },
    listed: { match: { path: "/listed" }, access: { key: "header:x-caller", allow: ["ada"] }, fallback },
  },
};

const ADA = { authorization: "Bearer ada" };
const PUBLIC = { "cache-control": "public, max-age=60" };

/**
 * Each case is a first request, what the upstream adds to its response, and a second request that meets an outage. That is
 * either given the first response or not.
 */
const CASES = {
  "an ordinary response": [true, {}, {}, {}],
  "another query": [false, { query: "?a" }, {}, { query: "?b" }],
  "another host": [false, { host: "a.example" }, {}, { host: "b.example" }],
  "another case in the path": [false, { query: "/a" }, {}, { query: "/A" }],
  "the response to a POST": [false, { method: "POST" }, {}, {}],
  "a POST": [false, {}, {}, { method: "POST" }],
  "a 404": [false, { status: 404 }, {}, {}],
  "a body over max_bytes": [false, { body: "a".repeat(101) }, {}, {}],
  "a body of max_bytes": [true, { body: "a".repeat(100) }, {}, {}],

  "Authorization, and then none": [false, { headers: ADA }, {}, {}],
  "Authorization, and then another": [false, { headers: ADA }, {}, { headers: { authorization: "Bearer bob" } }],
  "no Authorization, and then some": [false, {}, {}, { headers: ADA }],
  "Authorization, with public": [true, { headers: ADA }, PUBLIC, { headers: { authorization: "Bearer bob" } }],
  "Authorization, with a framework's default": [false, { headers: ADA }, { "cache-control": "public, max-age=0" }, {}],
  "Authorization, with s-maxage": [true, { headers: ADA }, { "cache-control": "s-maxage=9" }, {}],
  "Authorization, with no s-maxage to speak of": [
    false,
    { headers: ADA },
    { "cache-control": "public, s-maxage=0" },
    {},
  ],
  "a token in a header of its own": [false, { headers: { "X-Auth-Token": "ada" } }, {}, {}],
  "a token that has been verified and taken out": [false, { claims: { sub: "ada" } }, {}, {}],
  "an API key": [false, { headers: { "x-api-key": "ada" } }, {}, {}],
  "a cookie, and then none": [false, { headers: { cookie: "s=ada" } }, {}, {}],
  "a cookie, and then another": [false, { headers: { cookie: "s=ada" } }, {}, { headers: { cookie: "s=bob" } }],
  "a cookie, with public": [true, { headers: { cookie: "s=ada" } }, PUBLIC, {}],
  "Set-Cookie": [false, {}, { "set-cookie": "s=ada" }, {}],
  "Set-Cookie, with public": [false, {}, { ...PUBLIC, "set-cookie": "s=ada" }, {}],

  "Vary, with the same value": [
    true,
    { headers: { "x-user": "ada" } },
    { vary: "Origin, X-User" },
    { headers: { "x-user": "ada" } },
  ],
  "Vary, with another": [
    false,
    { headers: { "x-user": "ada" } },
    { vary: "Origin, X-User" },
    { headers: { "x-user": "bob" } },
  ],
  "Vary, with none": [false, { headers: { "x-user": "ada" } }, { vary: "x-user" }, {}],
  "Vary on cookies, with public": [
    false,
    { headers: { cookie: "s=ada" } },
    { ...PUBLIC, vary: "Cookie" },
    { headers: { cookie: "s=bob" } },
  ],
  "Vary on what a later filter may add, with public": [false, { headers: ADA }, { ...PUBLIC, vary: "x-user" }, {}],
  "Vary: *": [false, {}, { vary: "*" }, {}],
  "an encoding that the next client did not ask for": [
    false,
    { headers: { "accept-encoding": "br" } },
    { "content-encoding": "br" },
    {},
  ],

  private: [false, {}, { "cache-control": "max-age=9,PRIVATE" }, {}],
  "private, with fields and public": [false, {}, { "cache-control": 'public, private="x-name"' }, {}],
  "no-store": [false, {}, { "cache-control": "no-store" }, {}],
  "no-store, in the request": [false, { headers: { "cache-control": "no-store" } }, {}, {}],
  "no-cache": [false, {}, { "cache-control": "no-cache" }, {}],
  "must-revalidate": [false, {}, { "cache-control": "max-age=9, must-revalidate" }, {}],

  "a key of the rules', and then another": [
    false,
    { path: "/keyed", headers: { "x-tenant": "a" } },
    {},
    { path: "/keyed", headers: { "x-tenant": "b" } },
  ],
  "a key of the rules', and then the same": [
    true,
    { path: "/keyed", headers: { "x-tenant": "c" } },
    {},
    { path: "/keyed", headers: { "x-tenant": "c" } },
  ],
};

const DOWN = { status: 500, body: "down" };

for (const [host, play] of Object.entries(HOSTS)) {
  test(`who is given the last good response (${host})`, async (context) => {
    const lines = Object.values(CASES).flatMap(([, first, headers, second], index) => {
      const asked = ({ query = "", status, body, ...line }) => ({ path: `/${index}${query}`, ...line });
      const response = { status: first.status ?? 200, headers, body: first.body ?? "the first" };
      return [
        { ...asked(first), response },
        { ...asked(second), response: DOWN },
      ];
    });
    const answers = await play(context, RULES, lines);
    for (const [index, [name, [isShared, first]]] of Object.entries(CASES).entries()) {
      const { status, body } = answers[2 * index + 1];
      assert.deepEqual([status, body], isShared ? [200, first.body ?? "the first"] : [503, "none"], name);
    }
  });

  test(`what a last good response has, how long it lasts, and how many are kept (${host})`, async (context) => {
    const rules = {
      resources: {
        ...RULES.resources,
        brief: { match: { path: "/brief" }, fallback: { last_good: { max_age: "50ms" } } },
        few: { match: { path_prefix: "/few/" }, fallback: { last_good: { max_age: "1h", max_entries: 2 } } },
        slow: {
          match: { path: "/slow" },
          timeout: "1s",
          fallback: { on: ["timed_out"], last_good: { max_age: "1h" } },
        },
      },
    };
    const good = (path, body = path, more = {}) => ({ path, response: { body }, ...more });
    const down = (path, more) => ({ path, response: DOWN, ...more });
    const headers = { "content-type": "image/svg+xml", etag: '"1"', "x-request-id": "7", ...PUBLIC };
    const language = (name) => ({ headers: { "accept-language": name } });
    const varied = (name) => ({
      path: "/varied",
      ...language(name),
      response: { headers: { vary: "accept-language" }, body: name },
    });
    const script = [
      [good("/a", "old")],
      [{ path: "/a", response: { headers, body: "né" } }],
      [down("/a"), "200 né"],
      [good("/listed", "secret", { headers: { "x-caller": "ada" } })],
      [down("/listed"), "403 denied\n"],
      [varied("en")],
      [varied("fr")],
      [down("/varied", language("en")), "200 en"],
      [good("/deleted")],
      [{ path: "/deleted", response: { status: 404 } }],
      [down("/deleted"), "503 none"],
      [good("/deleted", "back")],
      [down("/deleted"), "200 back"],
      [good("/brief")],
      [down("/brief", { after_ms: 100 }), "500 down"],
      ...["1", "2", "1", "3"].map((name) => [good(`/few/${name}`, name, { after_ms: 2 })]),
      [down("/few/1"), "200 1"],
      [down("/few/2"), "500 down"],
      [down("/few/3"), "200 3"],
      [good("/slow", "quick")],
      [down("/slow"), "500 down"],
      [good("/slow", "late", { duration_us: 3e6 }), "200 quick"],
    ];
    const answers = await play(
      context,
      rules,
      script.map(([line]) => line),
    );
    for (const [index, [line, expected]] of script.entries()) {
      if (expected) assert.equal(`${answers[index].status} ${answers[index].body}`, expected, JSON.stringify(line));
    }
    const told = answers[2].headers;
    assert.deepEqual(
      ["content-type", "etag", "x-request-id", "cache-control", "x-weir-reason"].map((name) => told[name]),
      ["image/svg+xml", '"1"', undefined, "no-store", "failed"],
    );
    assert.match(told.age, /^\d+$/);
  });

  if (host === "replay") continue;
  test(`a body that is not text is kept as it is, and 200 are kept at once (${host})`, async (context) => {
    const body = Buffer.from([0, 255, 254, 10, 128]);
    const paths = Array.from({ length: 200 }, (_, index) => `/${index}`);
    const lines = [
      ...paths.map((path) => ({ path, at_us: 1, response: { body } })),
      ...paths.map((path) => ({ path, at_us: 2, response: DOWN })),
    ];
    assert.deepEqual(
      (await play(context, RULES, lines)).map(({ bytes }) => bytes),
      Array(400).fill(body),
    );
  });
}
