import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { guard, guardedFetch } from "weir-js";
import { eventually, runModule, serve, TestClock, track } from "./support.mjs";

test("only requests that are safe to repeat are retried", async (context) => {
  let bodies;
  const url = await serve(context, async (request, response) => {
    bodies.push(await text(request));
    response.writeHead(Number(request.url.slice(1))).end(`attempt ${bodies.length}`);
  });
  const send = guardedFetch(guard({ retry: { attempts: 2, backoff: "1ms" } }));
  const keyed = { "Idempotency-Key": "1" };
  for (const [input, init, expected] of [
    [`${url}/503`, undefined, ["", ""]],
    [`${url}/429`, undefined, ["", ""]],
    [`${url}/404`, undefined, [""]],
    [`${url}/503`, { method: "POST", body: "a" }, ["a"]],
    [`${url}/503`, { method: "POST", body: "a", headers: keyed }, ["a", "a"]],
    [new Request(`${url}/503`, { method: "PUT", body: "a" }), undefined, ["a", "a"]],
    [`${url}/503`, { method: "PUT", body: new Blob(["a"]).stream(), duplex: "half" }, ["a"]],
  ]) {
    bodies = [];
    assert.equal(await (await send(input, init)).text(), `attempt ${expected.length}`);
    assert.deepEqual(bodies, expected);
  }
});

for (const retryAfter of ["2", new Date(2000).toUTCString()]) {
  test(`Retry-After: ${retryAfter} delays the retry, and pauses the other calls`, async () => {
    const [clock, sent] = [new TestClock(), []];
    const busy = new Response("busy", { status: 429, headers: { "retry-after": retryAfter } });
    const fetch = async () => (sent.push(clock.time) === 1 ? busy : new Response("ok"));
    const send = guardedFetch(guard({ retry: {}, clock }), { fetch });
    const first = track(send("http://localhost"));
    await clock.to(500);
    await assert.rejects(send("http://localhost"), { reason: "paused", retryAfterMs: 1500 });
    await clock.to(3000);
    assert.deepEqual([sent, first.value.status, busy.bodyUsed], [[0, 2000], 200, true]);
  });
}

test("a timeout closes the connection, and the caller's signal still reaches a body", async (context) => {
  let [opened, closed] = [0, 0];
  const url = await serve(context, (request, response) => {
    opened++;
    response.on("close", () => closed++);
    if (request.url === "/stream") response.write("a");
  });
  const clock = new TestClock();
  const send = guardedFetch(guard({ timeout: "1s", clock }));
  const late = track(send(url));
  await eventually(() => opened);
  await clock.to(1000);
  await eventually(() => closed);
  assert.equal(late.state, "TimeoutError");

  const controller = new AbortController();
  const response = await send(`${url}/stream`, { signal: controller.signal });
  controller.abort();
  await assert.rejects(response.text(), { name: "AbortError" });
});

test("a timeout of the caller's own outlives a garbage collection", async (context) => {
  const url = await serve(context, (_, response) => response.write("a"));
  const source = `
    import { guard, guardedFetch } from "weir-js";
    globalThis.fetch = guardedFetch(guard());
    const response = await fetch("${url}", { signal: AbortSignal.timeout(3000) });
    setTimeout(gc, 10);
    await response.text().catch(() => console.log("aborted"));`;
  assert.equal(await runModule(source, "--expose-gc"), "aborted\n");
});

test("a refused retry leaves the last response, and a bad URL is no failure", async (context) => {
  const url = await serve(context, (_, response) => response.writeHead(500).end("down"));
  const send = guardedFetch(guard({ retry: { backoff: "1ms" }, breaker: { consecutive_failures: 1 } }));
  await assert.rejects(send("/relative"), TypeError);
  assert.equal(await (await send(url, null)).text(), "down");
});
