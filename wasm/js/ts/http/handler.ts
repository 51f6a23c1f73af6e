// Middleware for handlers that take a Request and give a Response.

import { checkType } from "../check.js";
import { Ending, Next } from "../flight.js";
import type { Anything } from "../types.js";
import {
  checkMiddleware,
  Exchange,
  type MiddlewareOptions,
  type Protection,
  type Reply,
  withEarlier,
} from "./exchange.js";

type Handler = (signal: AbortSignal | undefined) => Response | PromiseLike<Response>;

function respondWith([status, headers, body]: Reply): Response {
  return new Response(status === 204 || status === 205 || status === 304 ? null : body, { status, headers });
}

function withHeaders(response: Response, headers: [string, string][]): Response {
  // An upgrade cannot be copied.
  if (headers.length === 0 || response.status < 200) return response;
  // Those of a fetched response cannot be changed.
  const copy = new Response(response.body, response);
  for (const [name, value] of headers) copy.headers.set(name, value);
  return copy;
}

/** Runs an admitted request's handler. One that is late is answered for, and keeps its slots until it ends. */
function handle(exchange: Exchange, request: Request, handler: Handler): Promise<Response> {
  const { flight } = exchange;
  const headers = exchange.headers();
  const timeout = flight.hasDeadline ? new AbortController() : undefined;

  return new Promise((resolve, reject) => {
    flight.watch((reason) => {
      if (flight.next !== Next.Done) resolve(respondWith(exchange.timeOut()));
      timeout?.abort(request.signal.aborted ? request.signal.reason : reason);
    });
    const fallbackFor = (status: number): Response | undefined => {
      const reply = timeout?.signal.aborted ? undefined : exchange.respond(status);
      flight.end(Ending.Ignored);
      return reply && respondWith(reply);
    };
    const answer = async (): Promise<Response> => {
      try {
        const response = await handler(timeout?.signal);
        const fallback = fallbackFor(response.status);
        if (fallback) response.body?.cancel().catch(() => {});
        return fallback ?? withHeaders(response, headers);
      } catch (error) {
        return fallbackFor(500) ?? Promise.reject(error);
      }
    };
    answer().then(resolve, reject);
  });
}

async function protect<Arguments extends unknown[]>(
  protection: Protection,
  { ip, key }: MiddlewareOptions<Arguments>,
  given: Arguments,
  request: Request,
  handler: Handler,
): Promise<Response> {
  // Cloudflare sets this header itself. Anywhere else a client could.
  const isCloudflare = (request as { cf?: unknown }).cf !== undefined;
  const parts = {
    method: request.method,
    authority: request.url.split("/", 3)[2],
    path: request.url,
    ip: ip ? ip(...given) : isCloudflare ? request.headers.get("cf-connecting-ip") : undefined,
    key: key?.(...given),
    header: (name: string) => request.headers.get(name),
  };
  const lacks = (option: string): boolean => (option === "ip" ? !ip && !isCloudflare : option === "key" && !key);
  const exchange = new Exchange(protection, parts, request.signal, lacks);
  if (exchange.flight.next === Next.Wait) await exchange.flight.wait();
  return exchange.flight.isAdmitted ? handle(exchange, request, handler) : respondWith(exchange.refuse());
}

/**
 * Guards a Fetch-style handler, such as a Worker's. A request holds its slots until the handler returns, and its
 * `signal` is aborted if it times out.
 */
export function guardedHandler<Incoming extends Request = Request, Rest extends unknown[] = []>(
  protection: Protection,
  handler: (request: Incoming, ...rest: Rest) => Response | PromiseLike<Response>,
  options: MiddlewareOptions<[Incoming, ...Rest]> = {},
): (request: Incoming, ...rest: Rest) => Promise<Response> {
  checkMiddleware(protection, options);
  checkType("handler", handler, "function");
  return (request, ...rest) =>
    protect(protection, options, [request, ...rest], request, (signal) =>
      handler(signal ? (new Request(request, { signal }) as Incoming) : request, ...rest),
    );
}

/** As much of Hono's context as is used. */
export interface HonoContext {
  req: { raw: Request };
  res: Response;
  env: Anything;
  get(name: Anything): unknown;
  set(name: Anything, value: Anything): void;
}

/** Middleware for Hono. `context.get("signal")` is aborted if the request times out. */
export function honoMiddleware<Context extends HonoContext = HonoContext>(
  protection: Protection,
  options: MiddlewareOptions<[Context]> = {},
): (context: Context, next: () => Promise<void>) => Promise<void> {
  checkMiddleware(protection, options);
  return async (context, next) => {
    const earlierHeaders = [...context.res.headers];
    const response = await protect(protection, options, [context], context.req.raw, async (signal) => {
      context.set("signal", withEarlier(context.get("signal"), signal ?? context.req.raw.signal));
      await next();
      return context.res;
    });
    // Hono would lay the handler's headers over those of Weir's own reply.
    context.res = undefined as never;
    const lacking = earlierHeaders.filter(
      ([name]) => response.headers.has("x-weir-reason") && !response.headers.has(name),
    );
    context.res = withHeaders(response, lacking);
  };
}
