// Answers that are lost or late, and programs that end with accounts open.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { describe, test } from "node:test";
import { promisify } from "node:util";
import { Redis } from "ioredis";
import { becomes, ENVOY, HOSTS, node, ON_REDIS, proxy, quota, refunded, rulesOf, startFleet } from "./support.mjs";

const FILE = rulesOf({ api: { limits: [quota(1000, { refund_on: ["4xx"] })] } });

/** Passes connections on to a port. `intercept` lets the next lease through, and holds its answer back. */
async function startRelay(context, port) {
  const sockets = [];
  let onAnswer;
  const relay = createServer((near) => {
    const far = connect(port, "127.0.0.1");
    sockets.push(near, far);
    for (const socket of [near, far]) socket.setNoDelay().on("error", () => {});
    near.on("close", () => far.end());
    far.on("close", () => near.end());
    let hold;
    near.on("data", (data) => {
      if (onAnswer && /2:receipt|\/v2\/lease/.test(data)) [hold, onAnswer] = [onAnswer, undefined];
      far.write(data);
    });
    far.on("data", (data) => {
      if (!hold) return near.write(data);
      far.pause();
      hold({ drop: () => near.destroy(), deliver: () => near.write(data, () => far.resume()) });
      hold = undefined;
    });
  }).listen(0, "127.0.0.1");
  await once(relay, "listening");
  context.after(() => {
    relay.close();
    for (const socket of sockets) socket.destroy();
  });
  const intercept = () =>
    new Promise((resolve) => {
      onAnswer = resolve;
    });
  return { port: relay.address().port, intercept };
}

/** A host that reaches its store through a relay, and has spent one token. */
async function behindRelay(context, host) {
  const { redis, server, spent } = await startFleet(context, FILE);
  const { port, intercept } = await startRelay(context, host === ON_REDIS ? redis.port : server.port);
  const link = { timeout: "20s" };
  if (host === ON_REDIS) {
    link.redis = new Redis(port, "127.0.0.1").on("error", () => {});
    context.after(() => link.redis.disconnect());
  } else link.server = `http://127.0.0.1:${port}`;
  const member = await (host === ENVOY
    ? proxy(context, FILE, link.server, { ...link, workers: 1 })
    : node(context, FILE, link));
  assert.equal(await member.call(), "admitted");
  return { ...member, intercept, spent };
}

describe("lost and late answers", { concurrency: 3 }, () => {
  for (const host of HOSTS) {
    test(`a charge or a refund whose answer is lost counts once (${host})`, async (context) => {
      const { call, intercept, spent } = await behindRelay(context, host);
      // Each step ends with a call that costs one more, so that no total can be met on the way to another.
      const lostCharge = intercept();
      const charged = call({ cost: 100 });
      const charge = await lostCharge;
      await becomes(spent, 101);
      charge.drop();
      assert.deepEqual([await charged, await call()], ["admitted", "admitted"]);
      await becomes(spent, 102);

      let lostRefund;
      const work = async (attempt) => {
        await becomes(spent, 112);
        lostRefund = intercept();
        return refunded(attempt);
      };
      assert.equal(await call({ cost: 10, work }), "admitted");
      const refund = await lostRefund;
      await becomes(spent, 102);
      refund.drop();
      assert.equal(await call(), "admitted");
      await becomes(spent, 103);
    });

    test(`a caller that gives up while the store is answering spends nothing (${host})`, async (context) => {
      const { call, intercept, spent, stat } = await behindRelay(context, host);
      const [held, caller] = [intercept(), new AbortController()];
      const refused = assert.rejects(call({ cost: 100, signal: caller.signal }), { name: "AbortError" });
      const { deliver } = await held;
      await becomes(spent, 101);
      caller.abort();
      await refused;
      if (host === ENVOY) await becomes(() => stat("http.test.downstream_rq_active"), 0);
      deliver();
      await becomes(spent, 1);
    });
  }
});

/** Runs a program that makes one call, settles it at 500, and then does `ending`. It must exit by itself. */
async function runDebtor(link, ending) {
  const source = `
    import { Redis } from "ioredis";
    import { loadRules } from "weir-js";
    import { fleet } from "weir-js/fleet";
    const { url, ...options } = ${JSON.stringify(link)};
    const redis = url && new Redis(url).on("error", () => {});
    const link = fleet({ redis, ...options });
    const rules = loadRules(${JSON.stringify(FILE)}, { fleet: link });
    await rules.guard("api").run(({ settle }) => settle(500));
    console.log("admitted");
    ${ending}`;
  const flags = ["--input-type=module", "-e", source];
  assert.equal((await promisify(execFile)(process.execPath, flags, { timeout: 40_000 })).stdout, "admitted\n");
}

describe("a program's end", { concurrency: 4 }, () => {
  for (const [how, store, ending] of [
    ["ends by itself", "server", ""],
    ["closes its link and exits at once", "server", "process.exit(Number(!(await link.close())));"],
    ["closes its link and exits at once", "redis", "process.exit(Number(!(await link.close())));"],
  ]) {
    test(`a debt reaches the store when a program ${how} (${store})`, async (context) => {
      const { redis, server, spent } = await startFleet(context, FILE);
      await runDebtor({ timeout: "10s", ...(store === "redis" ? { url: redis.url } : { server: server.url }) }, ending);
      assert.equal(await spent(), 500);
    });
  }

  for (const [state, fault] of Object.entries({ hung: "pause", down: "kill" })) {
    test(`a program exits by itself when the server is ${state}`, async (context) => {
      const { server } = await startFleet(context, FILE);
      await server[fault]();
      await runDebtor({ server: server.url }, "");
    });

    test(`a program exits by itself when the server's Redis is ${state}`, async (context) => {
      const { redis, server } = await startFleet(context, FILE);
      await redis[fault]();
      await runDebtor({ server: server.url }, "");
    });

    test(`a program can close its link and its client, and exit when Redis is ${state}`, async (context) => {
      const { redis } = await startFleet(context, FILE);
      await redis[fault]();
      await runDebtor({ url: redis.url }, "process.exitCode = Number(await link.close()); redis.disconnect();");
    });
  }

  test("a node that closes its link in a brief outage waits, and hands in what it spent", async (context) => {
    const { join, redis, spent } = await startFleet(context, FILE);
    const { call, link, degraded } = await join(ON_REDIS, { timeout: "250ms" });
    redis.pause();
    assert.deepEqual([await call({ work: ({ settle }) => settle(50) }), degraded()], ["admitted", 1]);
    const left = link.close();
    redis.resume();
    assert.deepEqual([await left, await spent()], [true, 50]);
  });
});
