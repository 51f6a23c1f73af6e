// What the kinds of middleware share: one request's call slot, and Weir's own replies to it.

import { readKeys } from "../call.js";
import { CallSlot, Ending, Next } from "../call-slot.js";
import { checkNames, checkType } from "../check.js";
import { textAt, warnOnce } from "../given.js";
import { Guard } from "../guard.js";
import { Rules } from "../rules.js";

/** With rules, each request goes to the resource that it matches. With a guard, all go to that one. */
export type Protection = Rules | Guard<unknown>;

export interface MiddlewareOptions<Arguments extends unknown[]> {
  /** The address at the other end of the connection. `http.trusted_hops` looks past it. */
  ip?: ((...request: Arguments) => string | null | undefined) | undefined;
  /** The value of `key: "key"`, such as the user that an earlier step signed in. */
  key?: ((...request: Arguments) => string | null | undefined) | undefined;
  /** The values of keys such as `key: "key:org"`, by their names. */
  keys?: ((...request: Arguments) => Record<string, string | undefined>) | undefined;
  /**
   * The claims of the token that an earlier step verified, for keys such as `jwt:sub`. Default: `request.auth` or its
   * `payload` in Express, and `jwtPayload` in Hono.
   */
  claims?: ((...request: Arguments) => object | null | undefined) | undefined;
}

/** @internal */
export type Reply = [status: number, headers: [string, string][], body: string | Uint8Array<ArrayBuffer>];

/** @internal */
export interface Parts {
  method: string;
  authority: string | undefined;
  path: string;
  ip: string | null | undefined;
  key: string | null | undefined;
  keys: Record<string, string | undefined> | undefined;
  claims: unknown;
  /** The parameters that the framework's own router found, where the rules' does not. */
  params: unknown;
  header(name: string): string | null | undefined;
  headers(): Iterable<[string, unknown]>;
}

/** @internal The headers that say who may be given a response. */
export const SHARING = ["set-cookie", "cache-control", "vary"];
const ALWAYS_READ = [...SHARING, "content-type", "content-encoding"];
const OPTIONS = ["ip", "key", "keys", "claims"] as const;
const NO_CLAIMS =
  "a request has an Authorization header and no verified claims, so its jwt: keys are missing; if none has, " +
  "mount Weir after the middleware that verifies tokens, or give it `claims`";

/** @internal `needed` names the options that have no default here. */
export function checkMiddleware(
  protection: Protection,
  options: MiddlewareOptions<never>,
  needed: (typeof OPTIONS)[number][] = ["key", "keys"],
): void {
  if (!(protection instanceof Rules || protection instanceof Guard)) {
    throw new TypeError("protection: expected a guard, or the result of loadRules");
  }
  checkNames(options, OPTIONS);
  for (const name of OPTIONS) {
    if (options[name] !== undefined) checkType(name, options[name], "function");
  }
  const { native } = protection.engine;
  const { handle } = protection as Partial<Guard>;
  for (const name of needed) {
    if (!options[name] && native.needs_option(handle, name)) throw missingOption(name);
  }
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

function linesOf(headers: Iterable<[string, unknown]>): string {
  return Array.from(headers, ([name, value]) => `${name.toLowerCase()}:${[value].flat().join(", ")}`).join("\n");
}

/** A key such as `key:org` or `param:id`, or a claim, whose path has a line for each name. */
function keyOf(parts: Parts, keys: Map<string, string | undefined> | undefined, name: string): string | undefined {
  if (name.startsWith("key:")) return keys?.get(name);
  try {
    if (name.startsWith("param:")) return textAt(parts.params, [name.slice("param:".length)]);
    if (parts.claims == null && parts.header("authorization")) warnOnce(NO_CLAIMS);
    return textAt(parts.claims, name.split("\n").slice(1));
  } catch {
    // A getter of the user's own has thrown, and wasm cannot be unwound.
    return undefined;
  }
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
  /** Whether the handler has answered with what might be the last good response. */
  mayKeep = false;
  /** The headers that other middleware set before this ran. They may be about this request alone, and are not kept. */
  earlier: Record<string, unknown> = {};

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
    const keys = parts.keys && readKeys(parts.keys);
    let lacking: string | undefined;
    // Wasm calls this, so it must not throw.
    const part = (name: string): string | null | undefined => {
      const colon = name.indexOf(":");
      if (colon < 0) return parts.header(name);
      if (colon > 0) return keyOf(parts, keys, name);
      if (name === ":headers") return linesOf(parts.headers());
      if (name === ":user") return JSON.stringify([typeof parts.key === "string" && parts.key, ...(keys ?? [])]);
      if (name === ":signed_in") return parts.claims == null ? undefined : "";
      const field = name.slice(1) as "method" | "authority" | "path" | "ip" | "key";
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
    slot.record(verdict === 1 ? Ending.Failure : Ending.Success);
    this.mayKeep = verdict === 2;
    return verdict === 1 ? this.#reply(false) : undefined;
  }

  /** If a response with these headers may be kept as the last good one: its head, and the most that its body may be. */
  recording(status: number, headers: Iterable<[string, unknown]>): [Uint8Array, number] | [] {
    const { engine, number, isAdmitted } = this.slot;
    if (!this.mayKeep || !isAdmitted) return [];
    const isOwn = ([name, value]: [string, unknown]): boolean =>
      this.earlier[name] !== value || ALWAYS_READ.includes(name);
    const bytes = engine.native.recording(engine.clock.now(), number, status, linesOf([...headers].filter(isOwn)));
    return bytes ? [bytes.subarray(4), new DataView(bytes.buffer).getUint32(0)] : [];
  }

  /** Reports that the handler is late. It keeps its slots, unless all that it does is wait for its client. */
  timeOut(): Reply {
    this.slot.record(this.#outcome("timed_out"));
    const reply = this.#reply(true) as Reply;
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
    const reply = this.#reply(false) as Reply;
    this.slot.end(Ending.Ignored);
    return reply;
  }

  #reply(hasTimedOut: boolean): Reply | undefined {
    const { engine, number } = this.slot;
    const json = engine.native.reply(engine.clock.now(), number, hasTimedOut);
    const reply = json === undefined ? undefined : JSON.parse(json);
    if (Array.isArray(reply?.[2])) reply[2] = Uint8Array.from(atob(reply[2][0]), (letter) => letter.charCodeAt(0));
    return reply;
  }
}
