// How `weir serve` reads and watches its rule file.

import assert from "node:assert/strict";
import { renameSync, symlinkSync, utimesSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { loadRules } from "weir-js";
import { eventually, run } from "../js/support.mjs";
import { startServer } from "./support.mjs";

const served = async (server) => (await fetch(`${server.url}/rules`)).json();
const serves = (server, name) => eventually(async () => name in (await served(server)).resources);

/** Writes rules that always have the same time, and the same length for a name of three letters. */
function writeAlike(file, name) {
  writeFileSync(file, `resources: { ${name}: {} }`);
  utimesSync(file, 1, 1);
}

test("a link that is swapped to a file of the same length and time is followed", async (context) => {
  const server = await startServer(context, "resources: {}");
  for (const name of ["one", "two"]) {
    writeAlike(`${server.file}.${name}`, name);
    symlinkSync(`${server.file}.${name}`, `${server.file}.link`);
    renameSync(`${server.file}.link`, server.file);
    await serves(server, name);
  }
});

test("an edit in place that keeps the length and the time is served", async (context) => {
  const server = await startServer(context, "resources: {}");
  for (const name of ["one", "two"]) {
    writeAlike(server.file, name);
    await serves(server, name);
  }
});

const TYPED = "42 007 7 1e3 0x1F 0o17 123e4567 1.50 -0 +1 1_000 .inf .nan true True no".split(" ");
TYPED.push("9".repeat(23), "9".repeat(50));

test("unquoted text is served as it was typed, wherever the rules take text", async (context) => {
  const each = (entry) => Object.fromEntries(TYPED.map((text) => [text, entry(text)]));
  const rules = {
    fleet: { server: "http://127.0.0.1:7700", token: "007" },
    limits: each((text) => ({ rate: "1/s", burst: 7, key: "key", overrides: { [text]: { burst: 42 } } })),
    resources: each((text) => ({
      limits: [text, { rate: "1/s", key: "key", overrides: each(() => ({ burst: 1 })) }],
      access: { key: "key", [text.length % 2 ? "allow" : "deny"]: TYPED },
      fallback: { status: 200, headers: { 1: text }, body: text },
      bulkhead: { max_concurrent: 9, adaptive: false },
      breaker: { failure_rate: 0.5 },
      cost_header: "42",
    })),
  };
  // With no quotes, JSON is YAML.
  const server = await startServer(context, JSON.stringify(rules, null, 1).replaceAll('"', ""));
  assert.deepEqual(await served(server), rules);

  writeFileSync(`${server.file}.json`, JSON.stringify(rules));
  const explained = async (file) => (await run(process.env.WEIR, "check", file)).replace(file, "");
  assert.equal(await explained(server.file), await explained(`${server.file}.json`));
});

test("one anchor can be both a number and text, and a node decides by the text", async (context) => {
  const server = await startServer(
    context,
    `resources:
      first: &shared
        limits: [{ rate: 1/s, burst: &size 0x10 }]
        access: { key: key, deny: [*size, 007] }
      second: { <<: *shared, fallback: { body: *size } }`,
  );
  const rules = await served(server);
  assert.deepEqual([rules.resources.second.limits[0].burst, rules.resources.second.fallback.body], [16, "0x10"]);

  const guard = loadRules(rules).guard("first");
  const call = (key) => guard.run(() => "admitted", { key }).catch((error) => error.reason);
  const answers = await Promise.all(["0x10", "16", "007", "7"].map(call));
  assert.deepEqual(answers, ["denied", "admitted", "denied", "admitted"]);
});

test("a fault after unquoted text is the one that is reported", async (context) => {
  const server = await startServer(context, "resources: {}");
  server.write("resources:\n  api:\n    cost_header: 42\n    timeout: 5\n");
  await server.program.printed(/still serving rules .*api\.timeout: expected a duration.*line 4/);
  server.write("resources:\n  api:\n    cost_header: 42\n  api: {}\n");
  await server.program.printed(/still serving rules .*duplicate.*line 4/);
});
