import { checkChoice, checkCount, checkNames, checkType } from "./check.js";
import { parseDuration } from "./native.js";
import type { RunOptions } from "./types.js";

export const PRIORITIES = ["low", "normal", "critical"];
export const CALL_OPTIONS = ["key", "cost", "priority"];
export const WAIT_OPTIONS = [...CALL_OPTIONS, "signal", "wait_up_to"];
export const RUN_OPTIONS = [...WAIT_OPTIONS, "max_wait"];

/** One call's options, checked, in the form that wasm takes. */
export interface Call {
  key: string | undefined;
  cost: number;
  priority: number;
  signal: AbortSignal | undefined;
  maxWait: number;
  waitsOutRefusals: boolean;
}

export const DEFAULT_CALL: Call = {
  key: undefined,
  cost: 1,
  priority: -1,
  signal: undefined,
  maxWait: Infinity,
  waitsOutRefusals: false,
};

export function readCall(options: RunOptions | undefined, known: string[]): Call {
  if (options === undefined) return DEFAULT_CALL;
  checkNames(options, known);
  const { key, cost = 1, priority, signal, max_wait, wait_up_to } = options;
  if (key !== undefined) checkType("key", key, "string");
  if (signal !== undefined && typeof signal?.aborted !== "boolean") {
    throw new TypeError("signal: expected an AbortSignal");
  }
  return {
    key,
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
