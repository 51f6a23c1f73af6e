import { once } from "node:events";
import { mkdtempSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { Redis } from "ioredis";
import { loadRules } from "weir-js";
import { fleet } from "weir-js/fleet";
import { eventually, start } from "../js/support.mjs";

export const api = (...limits) => ({
  resources: { api: { match: {}, limits: limits.map((limit) => ({ cluster: true, ...limit })) } },
});

export function folderFor(context) {
  const folder = mkdtempSync(join(tmpdir(), "weir-fleet-"));
  context.after(() => rmSync(folder, { recursive: true, maxRetries: 3 }));
  return folder;
}

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** A program that can be killed and started again on the same port. */
async function restartable(launch, ready) {
  const handle = {
    async start() {
      handle.program = launch();
      await handle.program.printed(ready);
    },
    kill: () => handle.program.stop(),
  };
  await handle.start();
  return handle;
}

export const STORES = ["redis-server", "valkey-server"];

/** Starts one of `STORES`. */
export async function startStore(context, program, ...more) {
  const port = await freePort();
  const flags = ["--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folderFor(context), ...more];
  const store = await restartable(() => start(context, program, flags), /Ready to accept/);
  const connect = () => {
    const client = new Redis(port, "127.0.0.1", { retryStrategy: () => 100 }).on("error", () => {});
    context.after(() => client.disconnect());
    return client;
  };
  return Object.assign(store, { port, url: `redis://127.0.0.1:${port}`, connect });
}

export const startRedis = (context, ...more) => startStore(context, "redis-server", ...more);

/** Three masters, and then the replica of each, all ready for a failover. */
export async function startCluster(context, program) {
  const nodes = [];
  for (let index = 0; index < 6; index++) {
    const bus = await freePort();
    const flags = [
      ["--cluster-enabled", "yes", "--cluster-port", bus],
      ["--cluster-node-timeout", 2000, "--cluster-replica-validity-factor", 0],
      ["--repl-diskless-sync-delay", 0, "--repl-ping-replica-period", 1],
    ];
    const store = await startStore(context, program, ...flags.flat());
    nodes.push(Object.assign(store, { bus, client: store.connect() }));
  }
  const ranges = [0, 5461, 10922, 16384];
  for (const [index, { client }] of nodes.entries()) {
    await client.cluster("SET-CONFIG-EPOCH", index + 1);
    if (index < 3) await client.cluster("ADDSLOTSRANGE", ranges[index], ranges[index + 1] - 1);
  }
  for (const [index, { client }] of nodes.entries()) {
    for (const { port, bus } of nodes.slice(0, index)) await client.cluster("MEET", "127.0.0.1", port, bus);
  }
  for (const [index, { client }] of nodes.slice(3).entries()) {
    const master = await nodes[index].client.cluster("MYID");
    await eventually(async () => (await client.cluster("NODES")).includes(master));
    await client.cluster("REPLICATE", master);
  }
  for (const { client } of nodes.slice(3)) {
    await eventually(async () => (await client.info("replication")).includes("master_link_status:up"));
  }
  for (const { client } of nodes) {
    // A range lists its first and last slot, its master, and each replica that has begun to copy.
    await eventually(async () => (await client.cluster("SLOTS")).filter((range) => range.length === 4).length === 3);
    await eventually(async () => (await client.cluster("INFO")).includes("cluster_state:ok"));
  }
  return nodes;
}

export async function startServer(context, rules, ...more) {
  const [port, file] = [
    await freePort(),
    join(folderFor(context), typeof rules === "string" ? "rules.yaml" : "rules.json"),
  ];
  const write = (content) => {
    writeFileSync(`${file}.new`, typeof content === "string" ? content : JSON.stringify(content));
    renameSync(`${file}.new`, file);
  };
  write(rules);
  const flags = ["serve", file, "--listen", `127.0.0.1:${port}`, ...more];
  const server = await restartable(() => start(context, process.env.WEIR, flags), /The console is at/);
  const url = `http://127.0.0.1:${port}`;
  const post = (path, body, headers) =>
    fetch(url + path, {
      method: "POST",
      headers: { "content-type": "application/json", ...headers },
      body: JSON.stringify(body),
    });
  return Object.assign(server, { url, port, file, write, post });
}

/** A JavaScript node. Its wait for a lease is long, so that a busy machine does not pass for a dead store. */
export async function node(context, file, options) {
  const problems = [];
  const link = fleet({ timeout: "3000ms", on_problem: (problem) => problems.push(problem), ...options });
  context.after(() => link.leave());
  const rules = loadRules(file, { fleet: link });
  await link.ready;
  const guard = rules.guard("api");
  const call = (asked) => guard.run(() => "admitted", asked).catch((error) => error.reason ?? Promise.reject(error));
  return { rules, call, problems, stats: () => rules.stats().api };
}

/** Makes `rate` calls a second through each of `nodes`, for so long. Returns each answer's count. */
export async function offer(nodes, rate, seconds) {
  const [begun, pending, counts] = [performance.now(), [], {}];
  const count = (answer) => {
    counts[answer] = (counts[answer] ?? 0) + 1;
  };
  for (let made = 0; made < rate * seconds; await setTimeout(1)) {
    for (; made < (rate * Math.min(performance.now() - begun, seconds * 1000)) / 1000; made++) {
      for (const { call } of nodes) pending.push(call().then(count));
    }
  }
  await Promise.all(pending);
  return counts;
}
