// A Worker with two limits. One is in memory, so each isolate has its own, and it costs nothing to ask. The other is
// each customer's daily quota, which lives in a Durable Object and so holds across isolates and restarts.

import { DurableObject } from "cloudflare:workers";
import { type Decision, fixedWindow, guard, guardedHandler } from "weir-js";

interface Env {
  QUOTA: DurableObjectNamespace<Quota>;
}

export class Quota extends DurableObject<Env> {
  readonly #limiter = fixedWindow({ rate: "5/d" });

  constructor(state: DurableObjectState, env: Env) {
    super(state, env);
    const saved = state.storage.kv.get<Uint8Array>("limiter");
    if (saved) this.#limiter.restore(saved);
  }

  spend(): Decision {
    const decision = this.#limiter.decide();
    // The reply does not leave until this is on disk.
    if (decision.admitted) this.ctx.storage.kv.put("limiter", this.#limiter.save());
    return decision;
  }
}

const floods = guard({ limits: [{ rate: "100/s", key: "header:x-api-key", missing_key: "refuse" }] });

export default {
  fetch: guardedHandler(floods, async (request: Request, env: Env) => {
    const quota = await env.QUOTA.getByName(request.headers.get("x-api-key") ?? "").spend();
    if (quota.admitted) return Response.json({ left_today: quota.remaining });
    const headers = { "retry-after": String(Math.ceil(quota.resetAfterMs / 1000)) };
    return new Response("Today's quota is spent.\n", { status: 429, headers });
  }),
};
