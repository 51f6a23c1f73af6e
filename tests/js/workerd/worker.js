import { guard, guardedHandler, tokenBucket } from "weir-js";

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const paced = tokenBucket({ rate: "10/s", burst: 1 });
const single = guard({ bulkhead: { max_concurrent: 1, queue: 20 } });
const abandoned = guard({ bulkhead: { max_concurrent: 1, max_hold: "300ms" } });
let inFlight = 0;

const routes = {
  async "/paced"() {
    const start = Date.now();
    for (let call = 0; call < 3; call++) await paced.acquire();
    return Response.json(Date.now() - start);
  },
  "/queued": guardedHandler(single, async () => {
    const seen = ++inFlight;
    await sleep(10);
    inFlight--;
    return Response.json(seen);
  }),
  "/late": guardedHandler(guard({ timeout: "10ms" }), () => sleep(60_000)),
  // The response goes first, so the work is dropped with its timers.
  "/abandon"() {
    let isAdmitted = false;
    const work = () => {
      isAdmitted = true;
      return sleep(60_000);
    };
    abandoned.run(work).catch(() => {});
    return Response.json(isAdmitted);
  },
};

export default { fetch: (request) => routes[new URL(request.url).pathname](request) };
