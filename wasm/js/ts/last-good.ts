import { checkCount, checkNames } from "./check.js";
import type { Clock } from "./clock.js";
import { parseDuration } from "./native.js";

export interface LastGoodOptions {
  /** How long a result stays good, such as "5min". */
  max_age: string;
  /** For how many call keys one is kept. The oldest goes first. Default: 1,024. */
  max_keys?: number | undefined;
}

/** @internal Each call key's last good result. These are JavaScript values, so they cannot live in wasm. */
export class LastGood {
  readonly #clock: Clock;
  readonly #maxAge: number;
  readonly #maxKeys: number;
  readonly #entries = new Map<string | undefined, { result: unknown; at: number }>();

  constructor(options: LastGoodOptions, clock: Clock) {
    checkNames(options, ["max_age", "max_keys"], "last_good");
    this.#clock = clock;
    this.#maxAge = parseDuration("last_good.max_age", options.max_age);
    this.#maxKeys = checkCount("last_good.max_keys", options.max_keys ?? 1024, 1);
  }

  remember(key: string | undefined, result: unknown): void {
    const entries = this.#entries;
    entries.delete(key);
    entries.set(key, { result, at: this.#clock.now() });
    if (entries.size > this.#maxKeys) entries.delete(entries.keys().next().value);
  }

  recall(key: string | undefined): { result: unknown } | undefined {
    const entry = this.#entries.get(key);
    return entry && this.#clock.now() - entry.at <= this.#maxAge ? entry : undefined;
  }
}
