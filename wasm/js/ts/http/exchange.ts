// What the kinds of middleware share: one request's flight, and Weir's own replies to it.

import { checkNames, checkType } from "../check.js";
import { Ending, Flight, Next } from "../flight.js";
import { Guard } from "../guard.js";
import { Rules } from "../rules.js";

/** With rules, each request goes to the resource that it matches. With a guard, all go to that one. */
export type Protection = Rules | Guard<unknown>;

export interface MiddlewareOptions<Arguments extends unknown[]> {
  /** The address at the other end of the connection. `http.trusted_hops` looks past it. */
  ip?: ((...request: Arguments) => string | null | undefined) | undefined;
  /** The value of `key: "key"`, such as the user that an earlier step signed in. */
  key?: ((...request: Arguments) => string | null | undefined) | undefined;
}

/** @internal */
export type Reply = [status: number, headers: [string, string][], body: string];

/** @internal */
export interface Parts {
  method: string;
  authority: string | undefined;
  path: string;
  ip: string | null | undefined;
  key: string | null | undefined;
  header(name: string): string | null | undefined;
}

/** @internal */
export function checkMiddleware(protection: Protection, options: MiddlewareOptions<never>): void {
  if (!(protection instanceof Rules || protection instanceof Guard)) {
    throw new TypeError("protection: expected a guard, or the result of loadRules");
  }
  checkNames(options, ["ip", "key"]);
  for (const name of ["ip", "key"] as const) {
    if (options[name] !== undefined) checkType(name, options[name], "function");
  }
}

/** @internal Where middleware is stacked, the handler's signal is aborted by any of them. */
export function withEarlier(earlier: unknown, signal: AbortSignal): AbortSignal {
  return earlier instanceof AbortSignal ? AbortSignal.any([earlier, signal]) : signal;
}

/** @internal */
export class Exchange {
  readonly flight: Flight;

  /** `lacks` names the options that were not given and have no default here. Rules that need one are an error. */
  constructor(protection: Protection, parts: Parts, signal: AbortSignal, lacks: (option: string) => boolean) {
    for (const name of ["ip", "key"] as const) {
      if (parts[name] != null) checkType(name, parts[name], "string");
    }
    let lacking: string | undefined;
    // Wasm calls this, so it must not throw.
    const part = (name: string): string | null | undefined => {
      if (name[0] !== ":") return parts.header(name);
      const field = name.slice(1) as Exclude<keyof Parts, "header">;
      if (lacks(field)) lacking = field;
      return typeof parts[field] === "string" ? parts[field] : undefined;
    };
    const { engine } = protection;
    const now = engine.clock.now();
    const answer = engine.native.begin_request(now, (protection as Guard).handle, { part });
    this.flight = new Flight(engine, now, answer, signal);
    if (lacking) {
      this.flight.end(Ending.Ignored);
      throw new TypeError(`${lacking}: the rules need this, so give the middleware a function that finds it`);
    }
  }

  /** The RateLimit headers for an admitted request. */
  headers(): [string, string][] {
    return JSON.parse(this.flight.engine.native.headers(this.flight.number));
  }

  /** Reports the handler's status. Returns the fallback, if that is to be sent instead. */
  respond(status: number): Reply | undefined {
    const { flight } = this;
    if (flight.next === Next.Done) return undefined;
    const verdict = flight.engine.native.respond(flight.engine.clock.now(), flight.number, status);
    flight.record(verdict === 0 ? Ending.Success : Ending.Failure);
    return verdict === 2 ? this.#reply(false) : undefined;
  }

  /** Reports that the handler is late. It keeps its slots. */
  timeOut(): Reply {
    this.flight.record(Ending.Failure);
    return this.#reply(true);
  }

  /** Ends a request that was not admitted. */
  refuse(): Reply {
    const reply = this.#reply(false);
    this.flight.end(Ending.Ignored);
    return reply;
  }

  #reply(hasTimedOut: boolean): Reply {
    const { engine, number } = this.flight;
    return JSON.parse(engine.native.reply(engine.clock.now(), number, hasTimedOut) as string);
  }
}
