// A call's tier and keys, and a token's claims, as wasm asks for them.

import type { Call } from "./call.js";

/** @internal Wasm calls `part`, so it must not throw. */
export interface Source {
  part(name: string): string | null | undefined;
}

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

/** @internal Gives `use` the call's tier and keys, if it has any. Warns of a key that the rules never asked for. */
export function withGiven<T>({ key, keys, tier }: Call, use: (given?: Source) => T): T {
  if (keys === undefined && tier === undefined) return use();
  const unused = new Set(keys?.keys());
  const part = (name: string): string | undefined => {
    unused.delete(name);
    return name === ":tier" ? tier : name === "key" ? key : keys?.get(name);
  };
  const result = use({ part });
  for (const name of unused) warnOnce(`keys: nothing that this call faces has \`key: "${name}"\`, so that is ignored`);
  return result;
}
