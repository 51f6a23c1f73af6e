// What the kinds of middleware share: one request's call slot, and Weir's own replies to it.

import { CallSlot, Ending, Next } from "../call-slot.js";
import { checkNames, checkType } from "../check.js";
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
  const { native } = protection.engine;
  const { handle } = protection as Partial<Guard>;
  if (!options.key && native.needs_key(handle)) throw missingOption("key");
  if (handle !== undefined) return;
  for (const warning of JSON.parse(native.route_warnings())) console.warn(`weir: ${warning}`);
}

function missingOption(option: string): TypeError {
  return new TypeError(`${option}: the rules need this, so give the middleware a function that finds it`);
}

/** @internal Where middleware is stacked, the handler's signal is aborted by any of them. */
export function withEarlier(earlier: unknown, signal: AbortSignal): AbortSignal {
  return earlier instanceof AbortSignal ? AbortSignal.any([earlier, signal]) : signal;
}

/** The exchanges of each Express request or Hono context. */
const exchangesOf = new WeakMap<object, Exchange[]>();

/** @internal */
export class Exchange {
  readonly slot: CallSlot;
  /** Whether the handler is waiting for more of the request's body. */
  isSending = (): boolean => false;
  readonly #protection: Protection;
  readonly #parts: Parts;

  /** Whether the same middleware, mounted twice, has already admitted this request. */
  static isAdmitted(request: object, protection: Protection, { ip, key }: Parts): boolean {
    const isSame = (earlier: Exchange): boolean =>
      earlier.#protection === protection && earlier.#parts.ip === ip && earlier.#parts.key === key;
    return exchangesOf.get(request)?.some((earlier) => isSame(earlier) && earlier.slot.isAdmitted) ?? false;
  }

  /** `lacks` names the options that were not given and have no default here. Rules that need one are an error. */
  constructor(protection: Protection, parts: Parts, signal: AbortSignal, lacks: (option: string) => boolean) {
    for (const name of ["ip", "key"] as const) {
      if (parts[name] != null) checkType(name, parts[name], "string");
    }
    this.#protection = protection;
    this.#parts = parts;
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
    this.slot = new CallSlot(engine, now, answer, signal);
    if (lacking) {
      this.slot.end(Ending.Ignored);
      throw missingOption(lacking);
    }
  }

  /** Lets `isAdmitted` find this exchange. */
  attachTo(request: object): void {
    exchangesOf.set(request, [...(exchangesOf.get(request) ?? []), this]);
  }

  /** Whether the time that an admitted request takes can count against it. */
  get isTimed(): boolean {
    const { slot } = this;
    return slot.hasDeadline || slot.engine.native.judges_upstream(slot.number);
  }

  /** The handler is not to blame for a slow client, so its time starts again when more of the request arrives. */
  restart(): void {
    const { engine, number, isAdmitted } = this.slot;
    if (isAdmitted) engine.native.restart(engine.clock.now(), number);
  }

  /** The RateLimit headers to set on the handler's response. `part` gives its own headers, and must not throw. */
  headers(status: number, part: Parts["header"]): [string, string][] {
    const { engine, number, isAdmitted } = this.slot;
    return isAdmitted ? JSON.parse(engine.native.headers(number, status, { part })) : [];
  }

  /** Reports the handler's status. Returns the fallback, if that is to be sent instead. */
  respond(status: number): Reply | undefined {
    const { slot } = this;
    if (slot.next === Next.Done) return undefined;
    const verdict = slot.engine.native.respond(slot.engine.clock.now(), slot.number, status);
    slot.record(verdict === 0 ? Ending.Success : Ending.Failure);
    return verdict === 2 ? this.#reply(false) : undefined;
  }

  /** Reports that the handler is late. It keeps its slots, unless all that it does is wait for its client. */
  timeOut(): Reply {
    this.slot.record(this.#outcome("timed_out"));
    const reply = this.#reply(true);
    if (this.isSending()) this.slot.end(Ending.Ignored);
    return reply;
  }

  /** Ends a running request whose response is over or broken off, or whose client has hung up. */
  close(isBroken = false): void {
    if (this.slot.isAdmitted) this.slot.end(this.#outcome(isBroken ? "broken" : "client_left"));
  }

  #outcome(ending: "timed_out" | "broken" | "client_left"): Ending {
    return this.slot.engine.native.outcome_without_response(this.slot.number, ending, this.isSending());
  }

  /** Ends a request that was not admitted. */
  refuse(): Reply {
    const reply = this.#reply(false);
    this.slot.end(Ending.Ignored);
    return reply;
  }

  #reply(hasTimedOut: boolean): Reply {
    const { engine, number } = this.slot;
    return JSON.parse(engine.native.reply(engine.clock.now(), number, hasTimedOut) as string);
  }
}
