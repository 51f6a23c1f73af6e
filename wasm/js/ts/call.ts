import { checkChoice, checkCount, checkNames, checkObject, checkType } from "./check.js";
import { parseDuration } from "./native.js";
import type { RunOptions } from "./types.js";

export const PRIORITIES = ["low", "normal", "critical"];
export const CALL_OPTIONS = ["key", "cost", "priority", "tier"];
export const WAIT_OPTIONS = [...CALL_OPTIONS, "signal", "wait_up_to"];
export const RUN_OPTIONS = [...WAIT_OPTIONS, "max_wait", "keys"];

/** One call's options, checked, in the form that wasm takes. */
export interface Call {
  key: string | undefined;
  /** By their `key` settings. */
  keys: Map<string, string | undefined> | undefined;
  tier: string | undefined;
  cost: number;
  priority: number;
  signal: AbortSignal | undefined;
  maxWait: number;
  waitsOutRefusals: boolean;
}

export const DEFAULT_CALL: Call = {
  key: undefined,
  keys: undefined,
  tier: undefined,
  cost: 1,
  priority: -1,
  signal: undefined,
  maxWait: Infinity,
  waitsOutRefusals: false,
};

function checkText(name: string, text: unknown): void {
  checkType(name, text, "string");
  if ((text as string).length > 1 << 16) throw new RangeError(`${name}: this can be at most 64 KiB`);
}

/** A name such as `org` is short for `key:org`. */
export function readKeys(keys: NonNullable<RunOptions["keys"]>): Map<string, string | undefined> {
  checkObject("keys", keys);
  const read = ([name, key]: [string, string | undefined]): [string, string | undefined] => {
    if (key !== undefined) checkText(`keys.${name}`, key);
    const setting = name === "ip" || name.includes(":") ? name : `key:${name}`;
    return [setting.startsWith("header:") ? setting.toLowerCase() : setting, key || undefined];
  };
  return new Map(Object.entries(keys).map(read));
}

export function readCall(options: RunOptions | undefined, known: string[]): Call {
  if (options === undefined) return DEFAULT_CALL;
  checkNames(options, known);
  const { key, keys, tier, cost = 1, priority, signal, max_wait, wait_up_to } = options;
  if (key !== undefined) checkType("key", key, "string");
  if (tier !== undefined) checkText("tier", tier);
  if (signal !== undefined && typeof signal?.aborted !== "boolean") {
    throw new TypeError("signal: expected an AbortSignal");
  }
  return {
    key,
    keys: keys === undefined ? undefined : readKeys(keys),
    tier,
    cost: checkCount("cost", cost),
    priority: priority === undefined ? -1 : checkChoice("priority", priority, PRIORITIES),
    signal,
    maxWait: Math.min(
      max_wait === undefined ? Infinity : parseDuration("max_wait", max_wait),
      wait_up_to === undefined ? Infinity : parseDuration("wait_up_to", wait_up_to),
    ),
    waitsOutRefusals: wait_up_to !== undefined,
  };
}
