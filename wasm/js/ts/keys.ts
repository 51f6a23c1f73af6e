// Reading, resetting and blocking a key.

import { checkType } from "./check.js";
import type { Engine } from "./engine.js";
import { flatten } from "./flattened.js";
import type { Usage } from "./limiter.js";

/** @internal A limit, what remains of it, and the microseconds until it is whole. */
export type Figures = [limit: number, remaining: number, micros: number];

/** @internal */
export type Action = "read" | "reset" | { block: string };

/** @internal Begins an action. In a fleet, it returns a number by which the fleet will have the result. */
export function operate(engine: Engine, resource: string, key: unknown, action: Action): Figures | number | null {
  const parts = key === undefined ? [] : Array.isArray(key) && key.length > 0 ? key : [key];
  for (const part of parts) checkType("key", part, "string");
  const block = typeof action === "object" ? action.block : undefined;
  if (typeof action === "object" && typeof block !== "string") {
    throw new TypeError("time: expected a duration with its unit, such as 15min");
  }
  const begin = engine.control((native, now) =>
    native.operate(now, resource, flatten(parts), action === "reset", block),
  );
  return JSON.parse(begin) as Figures | number | null;
}

/** @internal Takes an action, across the fleet if there is one. */
export async function operateEverywhere(
  engine: Engine,
  resource: string,
  key: unknown,
  action: Action,
): Promise<Usage> {
  const begun = operate(engine, resource, key, action);
  const figures = typeof begun === "number" ? await engine.fleet?.result(begun) : begun;
  const [limit, remaining, micros] = figures ?? [Infinity, Infinity, 0];
  return { limit, remaining, resetAfterMs: micros / 1000 };
}
