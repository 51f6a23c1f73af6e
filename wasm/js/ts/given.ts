// A call's tier and keys, and a token's claims, as wasm asks for them.

import type { Call } from "./call.js";

const MAX_WARNINGS = 100;
const warned = new Set<string>();

/** @internal */
export function warnOnce(message: string): void {
  if (warned.has(message) || warned.size >= MAX_WARNINGS) return;
  warned.add(message);
  console.warn(`weir: ${message}`);
}

/** @internal What is at a path in an object, as text. Numbers and booleans are keys too. */
export function textAt(object: unknown, path: string[]): string | undefined {
  let value = object;
  for (const name of path) value = Object.hasOwn(Object(value), name) ? Reflect.get(Object(value), name) : undefined;
  return ["string", "number", "bigint", "boolean"].includes(typeof value) ? `${value}` : undefined;
}

/** @internal A call's tier and keys. */
export class Given {
  readonly #call: Call;
  readonly #unused: Set<string>;

  constructor(call: Call) {
    this.#call = call;
    this.#unused = new Set(call.keys?.keys());
  }

  /** Wasm calls this, so it must not throw. */
  part(name: string): string | undefined {
    const { key, keys, tier } = this.#call;
    this.#unused.delete(name);
    return name === ":tier" ? tier : name === "key" ? key : keys?.get(name);
  }

  warnOfUnused(): void {
    for (const name of this.#unused) {
      warnOnce(`keys: nothing that this call faces has \`key: "${name}"\`, so that is ignored`);
    }
  }
}
