import { checkNames, checkType } from "../check.js";
import { Guard } from "../guard.js";
import { type Judge, run } from "../run.js";
import type { RunOptions } from "../types.js";

type Input = string | URL | Request;

export interface GuardedFetchOptions {
  /** What makes each request. Default: the global `fetch`. */
  fetch?: ((input: Input, init: RequestInit) => Promise<Response>) | undefined;
  /** The methods that are safe to repeat. Default: GET, HEAD, OPTIONS, TRACE, PUT and DELETE. */
  retry_methods?: string[] | undefined;
}

/** `AbortSignal.any` holds its sources weakly, and a timeout that is collected never fires. */
const signalsOfBodies = new WeakMap<object, unknown>();

/** In seconds, or as a date. */
function retryAfterMs(response: unknown, now: number): number | undefined {
  const value = (response as Partial<Response> | undefined)?.headers?.get?.("retry-after")?.trim();
  if (!value) return undefined;
  return /^\d+$/.test(value) ? Number(value) * 1e3 : value.endsWith("GMT") ? Date.parse(value) - now : undefined;
}

/**
 * A `fetch` that goes through a guard. A network error, 429 and the guard's `failure_statuses` (5xx by default) are
 * failures, and their `Retry-After` pauses the guard. A request is retried only if its method is idempotent or it
 * has an `Idempotency-Key`, and its body is not a stream. The last response is returned, whatever its status.
 */
export function guardedFetch<Fallback = never>(
  guard: Guard<Fallback>,
  options: GuardedFetchOptions = {},
): (input: Input, init?: RequestInit, call?: Omit<RunOptions, "signal">) => Promise<Response | Fallback> {
  if (!(guard instanceof Guard)) throw new TypeError("guard: expected a guard");
  if (guard.judge.lastGood) throw new TypeError("last_good: a response can be read only once; use guard.run");
  checkNames(options, ["fetch", "retry_methods"]);
  // The result may itself be made the global.
  const original = fetch;
  const { fetch: send = (input, init) => (fetch === guarded ? original : fetch)(input, init) } = options;
  const { retry_methods = ["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"] } = options;
  checkType("fetch", send, "function");
  if (!Array.isArray(retry_methods)) throw new TypeError("retry_methods: expected a list");
  const { engine, handle, judge: own } = guard;

  const guarded = async (input: Input, given?: RequestInit, call: RunOptions = {}): Promise<Response | Fallback> => {
    const init = given ?? {};
    const request = input instanceof Request ? input : undefined;
    // A bad URL is not the other side's failure.
    if (!request && !options.fetch) new URL(`${input}`, globalThis.location?.href);
    const signal = init.signal ?? request?.signal;
    const isIdempotent =
      retry_methods.includes((init.method ?? request?.method ?? "GET").toUpperCase()) ||
      new Headers(init.headers ?? request?.headers).has("idempotency-key");
    const isStream = init.body instanceof ReadableStream || Symbol.asyncIterator in Object(init.body);
    const canRepeat = isIdempotent && !isStream;

    const judge: Judge = {
      ...own,
      isBadResult: (result) => {
        const { status } = result as Response;
        return status === 429 || engine.native.is_failure(handle, status) || (own.isBadResult?.(result) ?? false);
      },
      isRetriable: (failure) => canRepeat && own.isRetriable(failure),
      retryAfterMs: (failure) => own.retryAfterMs(failure) ?? retryAfterMs(failure, engine.clock.now()),
    };
    let latest: Response | undefined;
    // An unread body would hold its connection.
    const discard = (): void => void latest?.body?.cancel().catch(() => {});
    const work = async (attempt: { signal: AbortSignal }): Promise<Response> => {
      discard();
      // The caller's signal must still reach the body when the run is over.
      const either = signal ? AbortSignal.any([signal, attempt.signal]) : attempt.signal;
      latest = await send(request && canRepeat ? request.clone() : input, { ...init, signal: either });
      if (latest.body) signalsOfBodies.set(latest.body, [signal, either]);
      return latest;
    };

    let result: unknown;
    try {
      result = await run(engine, handle, judge, work, { ...call, signal });
      return result as Response | Fallback;
    } finally {
      if (result !== latest) discard();
    }
  };
  return guarded;
}
