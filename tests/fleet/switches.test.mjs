// A node's polls: the switches that reach it, its rules' URL, and what it says when a poll fails.

import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { describe, test } from "node:test";
import { eventually, serve, start } from "../js/support.mjs";
import { listener, wasm } from "../proxy/envoy.mjs";
import { atOnce, becomes, node, proxy, rulesOf, startServer } from "./support.mjs";

const FILE = rulesOf({ api: { breaker: {} }, other: {} });
const OFF = { resource: "api", control: "switch", position: "off" };

const both = (context, file, url, link) => Promise.all([node(context, file, link), proxy(context, file, url, link)]);

/** Sixteen connections reach each of Envoy's workers. */
const answers = (members, asked) => Promise.all(members.map(({ call }) => atOnce(16, () => call(asked))));
const comeTo = (members, answer, asked) =>
  becomes(
    () => answers(members, asked),
    members.map(() => ({ [answer]: 16 })),
    30_000,
  );

describe("polls", { concurrency: 3 }, () => {
  test("a switch reaches nodes that have 10,000 active resources", async (context) => {
    const names = Array.from({ length: 10_000 }, (_, index) => `resource-with-quite-a-long-name-${index}`);
    const server = await startServer(context, rulesOf(Object.fromEntries(names.map((name) => [name, {}]))));
    const members = await both(context, {}, server.url, { server: server.url });
    const move = (resource, position) => server.post("/v1/switch", { ...OFF, resource, position });
    await move(names[0], "off");
    await comeTo(members, "switched_off", { resource: names[0] });
    for (const { call } of members) {
      const counts = await atOnce(10_000, (index) => call({ resource: names[index] }));
      assert.deepEqual(counts, { admitted: 9999, switched_off: 1 });
    }
    // The first move can come with the answer to a report that was already under way.
    for (const resource of names.slice(-2)) {
      await move(resource, "off");
      await comeTo(members, "switched_off", { resource });
    }
    assert.deepEqual(members[0].problems, []);
  });

  test("when the server loses its switches, nodes put theirs back too", async (context) => {
    const server = await startServer(context, FILE);
    const members = await both(context, FILE, server.url, { server: server.url });
    await server.post("/v1/switch", { ...OFF, resource: "other" });
    await server.post("/v1/switch", { resource: "api", control: "breaker", position: "open" });
    await comeTo(members, "breaker_open");
    await comeTo(members, "switched_off", { resource: "other" });
    await server.kill();
    rmSync(`${server.file}.switches`);
    await server.start();
    await comeTo(members, "admitted");
    await comeTo(members, "admitted", { resource: "other" });
    assert.deepEqual((await (await server.post("/v1/report", { node: "a" })).json()).switches, []);
  });

  test("a switch's position that a node does not know is ignored", async (context) => {
    let switches = [];
    const url = await serve(context, (request, response) => {
      const bodies = { "/rules": FILE, "/v1/report": { nodes: 2, switches }, "/v2/orders": [0, []] };
      request.resume().on("end", () => response.end(JSON.stringify(bodies[request.url])));
    });
    const members = await both(context, FILE, url, { server: url });
    const unknown = [
      ["api", "switch", "sideways"],
      ["api", "breaker", "ajar"],
      ["api", "dimmer", "off"],
      [null, "switch", "sideways"],
    ];
    switches = [...unknown, ["other", "switch", "off"]];
    await comeTo(members, "switched_off", { resource: "other" });
    assert.deepEqual(await answers(members), [{ admitted: 16 }, { admitted: 16 }]);

    switches = [
      ["other", "switch", "sideways"],
      ["api", "switch", "off"],
    ];
    await comeTo(members, "switched_off");
    assert.deepEqual(await answers(members, { resource: "other" }), [{ switched_off: 16 }, { switched_off: 16 }]);
  });

  test("a password in the rules' URL is sent as basic authentication, and never logged", async (context) => {
    let answer = (response) => response.end(JSON.stringify(rulesOf({ api: { mode: "disabled" } })));
    const url = await serve(context, (request, response) => {
      if (request.headers.authorization === `Basic ${btoa("ada:hunter2@home")}`) answer(response);
      else response.writeHead(401).end();
    });
    const rules_url = url.replace("//", "//ada:hunter2%40home@");
    const members = await both(context, FILE, url, { rules_url });
    await comeTo(members, "switched_off");

    answer = (response) => response.destroy();
    await eventually(() => members[0].problems.some((problem) => problem.startsWith("rules: ")));
    await members[1].program.printed(/rules: /);
    assert.doesNotMatch(members[0].problems + members[1].program.output, /hunter2/);
  });

  test("Envoy's log tells a cluster that is missing from one that is empty or overflowing", async (context) => {
    const url = await serve(context, (_, response) => response.end("{}"));
    const address = { socket_address: { address: "127.0.0.1", port_value: Number(new URL(url).port) } };
    const clusters = [
      { name: "upstream" },
      { name: "empty", load_assignment: { cluster_name: "empty", endpoints: [] } },
      {
        name: "overflowing",
        load_assignment: { cluster_name: "overflowing", endpoints: [{ lb_endpoints: [{ endpoint: { address } }] }] },
        circuit_breakers: { thresholds: [{ max_pending_requests: 0 }] },
      },
    ];
    const filters = ["missing", "empty", "overflowing"].map((name) =>
      wasm({ fleet: { server: url, server_cluster: name } }, { name }),
    );
    const { "@type": _, ...only } = listener(filters);
    const bootstrap = JSON.stringify({ static_resources: { clusters, listeners: [only] } });
    const flags = "--concurrency 1 --log-level warn --disable-hot-restart".split(" ");
    const envoy = start(context, "envoy", ["--config-yaml", bootstrap, ...flags]);
    await envoy.printed(/no cluster named "missing"/);
    await envoy.printed(/"empty" has no healthy endpoints/);
    await envoy.printed(/"overflowing" .*circuit breakers are overflowing/);
    assert.doesNotMatch(envoy.output, /no cluster named "(empty|overflowing)"/);
  });
});
