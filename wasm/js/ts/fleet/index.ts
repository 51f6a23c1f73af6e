// The entry point `weir-js/fleet`.

import { checkNames, checkType } from "../check.js";
import type { Rules } from "../rules.js";
import type { Priority } from "../types.js";
import { Leases } from "./leases.js";
import { Redis, type RedisClient } from "./redis.js";

export interface FleetOptions {
  /** Leases come from here, or else from `server`. */
  redis?: RedisClient | undefined;
  /** What the fleet's keys in Redis begin with. Default: "weir". */
  prefix?: string | undefined;
  /** The URL of `weir serve`. It gets this node's statistics, and gives it the console's switches. */
  server?: string | undefined;
  /** The server's token. It is sent nowhere else. */
  token?: string | undefined;
  /** A URL to poll for rules, or `false` to keep those that were loaded. Default: for `loadRules`, the server's. */
  rules_url?: string | false | undefined;
  /** What the console calls this node. A random ending is added. Default: "node". */
  name?: string | undefined;
  /** How long a call waits for a lease. Default: "250ms". */
  timeout?: string | undefined;
  /** Told when the store, the server or the rules go wrong in a new way. Default: `console.warn`. */
  on_problem?: ((problem: string) => void) | undefined;
}

/** A resource, or `null` for all, with what is set and its position. */
type Switch = [resource: string | null, control: "switch" | "breaker", position: string];

const POLL_MS = 1000;
const POLL_TIMEOUT_MS = 5000;
const TEXTS = ["prefix", "server", "token", "name"] as const;

/** A node's link to the others. Give it to `loadRules` or `guard`, once. */
export class Fleet {
  /** Resolves when the first attempt to fetch rules is over, however it went. */
  readonly ready: Promise<void>;
  readonly #options: FleetOptions;
  readonly #redis: Redis | undefined;
  readonly #server: string | undefined;
  readonly #node: string;
  readonly #problems = new Map<string, string>();
  readonly #left = new AbortController();
  #becomeReady = (): void => {};
  #leases: Leases | undefined;
  /** The rules in force, and their ETag. */
  #rules: { text?: string; tag?: string | null } = {};
  #switches: Switch[] = [];

  /** @internal */
  constructor(options: FleetOptions) {
    checkNames(options, [...TEXTS, "redis", "rules_url", "timeout", "on_problem"]);
    for (const name of TEXTS) if (options[name] !== undefined) checkType(name, options[name], "string");
    for (const name of ["server", "rules_url"] as const) {
      const url = options[name];
      if (url !== undefined && url !== false && !/^https?:\/\/./.test(url))
        throw new RangeError(`${name}: expected an HTTP URL`);
    }
    checkType("on_problem", options.on_problem ?? console.warn, "function");
    if (!(options.redis ?? options.server ?? options.rules_url))
      throw new TypeError("options: give redis, server or rules_url");

    this.#options = options;
    this.#redis = options.redis === undefined ? undefined : new Redis(options.redis, options.prefix ?? "weir");
    this.#server = options.server?.replace(/\/$/, "");
    this.#node = `${options.name?.slice(0, 100) ?? "node"}-${Math.random().toString(16).slice(2, 8)}`;
    this.ready = new Promise((resolve) => {
      this.#becomeReady = resolve;
    });
  }

  /** Stops polling and reporting. Leases are still fetched. */
  leave(): void {
    this.#left.abort();
  }

  /** @internal */
  attach(rules: Rules, isWholeFile: boolean): void {
    if (this.#leases) throw new TypeError("fleet: it already serves other rules; make another");
    const { native, parseDuration } = rules.engine;
    const timeoutMs = parseDuration("fleet.timeout", this.#options.timeout ?? "250ms");
    if (timeoutMs === 0) throw new RangeError("fleet.timeout: it cannot be zero");
    native.join(1);
    this.#leases = new Leases(rules.engine, (key, parameters) => this.#fetchLease(key, parameters, timeoutMs));

    const { rules_url = isWholeFile && this.#server && `${this.#server}/rules` } = this.#options;
    const redis = this.#redis;
    if (rules_url) this.#repeat("rules", () => this.#pollRules(rules, rules_url).finally(this.#becomeReady));
    else this.#becomeReady();
    if (this.#server) this.#repeat("server", () => this.#report(rules));
    // New rules may bring back a resource or a breaker that the operator has stopped.
    rules.onChange(({ type }) => {
      if (type !== "reload" || this.#left.signal.aborted) return;
      applySwitches(
        rules,
        this.#switches.filter(([, , position]) => position !== "low" && position !== "auto"),
      );
    });
    if (redis)
      this.#repeat("store", async () =>
        native.join(await within(POLL_TIMEOUT_MS, () => redis.countNodes(this.#node), true)),
      );
  }

  /** @internal */
  lease(slot: number): void {
    this.#leases?.request(slot);
  }

  #repeat(subject: string, task: () => Promise<void>): void {
    const round = async (): Promise<void> => {
      if (this.#left.signal.aborted) return;
      await this.#watch(subject, task).catch(() => {});
      setTimeout(round, POLL_MS).unref?.();
    };
    void round();
  }

  /** Runs a task. A problem is reported when it begins or changes, and not each time that it recurs. */
  async #watch<T>(subject: string, task: () => Promise<T>): Promise<T> {
    try {
      const result = await task();
      this.#problems.delete(subject);
      return result;
    } catch (error) {
      const { message, cause } = error as Error & { cause?: Error };
      const problem = `${subject}: ${cause?.message || message}`;
      const { on_problem = (problem) => console.warn(`weir: ${problem}`) } = this.#options;
      if (!this.#problems.has(subject) || (subject === "rules" && this.#problems.get(subject) !== problem)) {
        queueMicrotask(() => on_problem(problem));
      }
      this.#problems.set(subject, problem);
      throw error;
    }
  }

  async #request(url: string, signal: AbortSignal, headers: Record<string, string>, body?: string): Promise<Response> {
    const { token } = this.#options;
    if (token && url.startsWith(`${this.#server}/`)) headers.authorization = `Bearer ${token}`;
    const response = await fetch(url, { method: body ? "POST" : "GET", headers, body: body ?? null, signal });
    if (response.ok || response.status === 304) return response;
    await response.body?.cancel();
    throw new Error(`the answer was ${response.status}`);
  }

  async #post(path: string, body: string, signal: AbortSignal): Promise<unknown> {
    return (await this.#request(`${this.#server}${path}`, signal, { "content-type": "application/json" }, body)).json();
  }

  #fetchLease(key: string, parameters: string[], timeoutMs: number): Promise<bigint[]> {
    const send = async (signal: AbortSignal): Promise<bigint[]> => {
      if (!this.#redis && !this.#server) throw new Error("a cluster limit needs redis or server");
      const answer = await (this.#redis?.lease(key, parameters) ??
        this.#post("/v1/lease", `{"key":"${key}","ask":[${parameters}]}`, signal));
      return (answer as number[]).map(BigInt);
    };
    return this.#watch("store", () => within(timeoutMs, send));
  }

  async #pollRules(rules: Rules, url: string): Promise<void> {
    const [text, tag] = await within(POLL_TIMEOUT_MS, async (signal) => {
      const response = await this.#request(url, signal, this.#rules.tag ? { "if-none-match": this.#rules.tag } : {});
      return response.status === 304 ? [] : [await response.text(), response.headers.get("etag")];
    });
    if (typeof text !== "string") return;
    if (text !== this.#rules.text) rules.reload(text);
    this.#rules = { text, tag: tag ?? null };
  }

  async #report(rules: Rules): Promise<void> {
    const { native, clock } = rules.engine;
    const about = JSON.stringify({
      node: this.#node,
      rules: this.#rules.tag,
      problem: [...this.#problems.values()][0],
    });
    const body = `${about.slice(0, -1)},"resources":${native.stats(clock.now(), true)}}`;
    const answer = await within(POLL_TIMEOUT_MS, (signal) => this.#post("/v1/report", body, signal));
    const { nodes, switches } = answer as { nodes: number; switches: Switch[] };
    if (!this.#redis) native.join(nodes);

    // Only a change is applied, so that the program's own switches stand until the operator moves one.
    if (JSON.stringify(switches) === JSON.stringify(this.#switches)) return;
    this.#switches = switches;
    applySwitches(rules, switches);
  }
}

function applySwitches(rules: Rules, switches: Switch[]): void {
  for (const [resource, control, position] of switches) {
    try {
      if (control === "breaker") rules.forceBreaker(resource ?? "", position as "auto");
      else if (position === "off") rules.switchOff(resource ?? undefined);
      else rules.switchOffBelow(position as Priority, resource ?? undefined);
    } catch {
      // These rules have no such resource or breaker.
    }
  }
}

/** Gives up on a task after this long. A background one does not keep Node open. */
function within<T>(ms: number, task: (signal: AbortSignal) => Promise<T>, isBackground = false): Promise<T> {
  const controller = new AbortController();
  return new Promise<T>((resolve, reject) => {
    let timer: ReturnType<typeof setTimeout>;
    const afterHalf = (then: () => void): void => {
      timer = setTimeout(then, Math.min(ms / 2, 2 ** 31 - 1));
      if (isBackground) timer.unref?.();
    };
    // After the event loop stalls, timers fire before I/O is read. With two timers of half the length, a single stall
    // cannot time out a request whose answer has already arrived.
    afterHalf(() =>
      afterHalf(() => {
        reject(new Error(`no answer within ${ms}ms`));
        controller.abort();
      }),
    );
    task(controller.signal)
      .then(resolve, reject)
      .finally(() => clearTimeout(timer));
  });
}

/** Joins a fleet: cluster limits, live rules, and the console. */
export function fleet(options: FleetOptions): Fleet {
  return new Fleet(options);
}
