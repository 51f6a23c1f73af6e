import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { loadRules } from "weir-js";
import { TestClock } from "./support.mjs";

const read = (name) => readFileSync(`tests/traces/${name}`, "utf8");
const cases = Object.entries(JSON.parse(read("cases.json")));
assert.equal(cases.length, 37);

for (const [name, { rules: file, tolerance_us }] of cases) {
  test(`${name} matches decision for decision`, async () => {
    const clock = new TestClock();
    const rules = loadRules(file, { clock });
    const guard = rules.guard("r");
    const micros = (ms) => (ms === undefined ? undefined : Math.round(ms * 1e3));
    const lines = read(name)
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));

    const decisions = [];
    for (const { at_us, key, cost, duration_us = 0, outcome = "ok" } of lines) {
      await clock.to(at_us / 1e3);
      const decision = { admitted: false };
      const work = async () => {
        Object.assign(decision, { admitted: true, wait_us: micros(clock.time) - at_us });
        if (duration_us) await new Promise((resolve) => clock.setTimeout(resolve, duration_us / 1e3));
        if (outcome === "error") throw new Error("down");
      };
      guard
        .run(work, key === undefined && cost === undefined ? undefined : { key, cost })
        .catch((error) => Object.assign(decision, { reason: error.reason, retry_after_us: micros(error.retryAfterMs) }))
        .then(() => Object.assign(decision, { state: rules.stats().r.breaker }));
      decisions.push(decision);
    }
    await clock.to(clock.time + 1e9);

    for (const [index, { expect }] of lines.entries()) {
      for (const [field, expected] of Object.entries(expect)) {
        const actual = decisions[index][field];
        const agrees =
          typeof expected === "number"
            ? Math.abs(actual - expected) <= tolerance_us
            : actual === (expected ?? undefined);
        assert.ok(agrees, `line ${index + 1}: ${field} is ${actual}, not ${expected}`);
      }
    }
  });
}
