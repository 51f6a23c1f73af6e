// Performs the steps of a run: wait, call, and fall back.

import { Attempt } from "./attempt.js";
import { type Call, PLAIN, RUN_OPTIONS, readCall } from "./call.js";
import type { Engine } from "./engine.js";
import { Ending, Flight, Next } from "./flight.js";
import type { LastGood } from "./last-good.js";
import { raw } from "./native.js";
import type { RunOptions } from "./types.js";

/** A guard's `Hooks`, with their defaults filled in. */
export interface Judge {
  isFailure(error: unknown): boolean;
  isBadResult: ((result: unknown) => boolean) | undefined;
  isRetriable(failure: unknown): boolean;
  retryAfterMs(failure: unknown): number | undefined;
  fallback: ((failure: unknown) => unknown) | undefined;
  lastGood: LastGood | undefined;
}

type Work = (attempt: Attempt) => unknown;

export function run(engine: Engine, handle: number, judge: Judge, work: Work, options?: RunOptions): Promise<unknown> {
  try {
    if (typeof work !== "function") throw new TypeError("work: expected a function");
    if (options === undefined && judge.isBadResult === undefined && judge.lastGood === undefined) {
      const start = engine.clock.now();
      const pass = raw.pass(engine.address, start, handle);
      if (pass >= 0) return runPlainly(engine, handle, judge, work, pass, start);
      return perform(Flight.begin(engine, handle, PLAIN, start), PLAIN, judge, work);
    }
    const call = readCall(options, RUN_OPTIONS);
    return perform(Flight.begin(engine, handle, call), call, judge, work);
  } catch (error) {
    return Promise.reject(error);
  }
}

/** A call that holds nothing and has no deadline gets a flight only if it fails. */
function runPlainly(
  engine: Engine,
  handle: number,
  judge: Judge,
  work: Work,
  pass: number,
  start: number,
): Promise<unknown> {
  const failed = (error: unknown): Promise<unknown> => {
    const flight = new Flight(engine, start, engine.native.resume(handle, pass, start), undefined);
    return perform(flight, PLAIN, judge, (attempt) => (attempt.number === 1 ? Promise.reject(error) : work(attempt)));
  };
  try {
    return Promise.resolve(work(new Attempt(undefined, 1, 1))).then((result) => {
      if (raw.succeed(engine.address, engine.clock.now(), handle, pass, start)) engine.takeEvents();
      return result;
    }, failed);
  } catch (error) {
    return failed(error);
  }
}

async function perform(flight: Flight, call: Call, judge: Judge, work: Work): Promise<unknown> {
  let attempts = 0;
  /** The last attempt's result or error. */
  let last: unknown;
  let wasThrown = false;

  try {
    for (;;) {
      if (flight.next === Next.Wait) await flight.wait();
      if (!flight.isAdmitted) break;

      const attempt = new Attempt(flight, ++attempts, call.cost);
      const isWatched = flight.next === Next.Watch || call.signal !== undefined;
      try {
        last = await (isWatched ? attempt.race(flight, work, judge.isRetriable) : work(attempt));
        wasThrown = false;
      } catch (error) {
        last = error;
        wasThrown = true;
      }

      if (attempt.isCutShort) {
        if (flight.next === Next.Done) throw last;
        flight.step();
        continue;
      }
      attempt.flight = undefined;
      if (wasThrown && !judge.isFailure(last)) {
        flight.end(Ending.Ignored);
        throw last;
      }
      if (!wasThrown && !judge.isBadResult?.(last)) {
        flight.end(Ending.Success);
        judge.lastGood?.remember(call.key, last);
        return last;
      }
      flight.fail(judge.isRetriable(last), judge.retryAfterMs(last) ?? 0);
    }

    // A bad result is still the best answer when its retry is refused.
    if (attempts === 0 || (wasThrown && flight.next === Next.Refused) || flight.next === Next.Denied) {
      last = flight.error(attempts === 0 ? undefined : { cause: last });
      wasThrown = true;
    }
    const remembered = judge.lastGood?.recall(call.key);
    if (flight.next !== Next.Denied && (remembered || judge.fallback)) {
      flight.fallBack();
      return remembered ? remembered.result : judge.fallback?.(last);
    }
    if (wasThrown) throw last;
    return last;
  } finally {
    flight.end(Ending.Cancelled);
  }
}
