import { Attempt } from "./attempt.js";
import { type CallSlot, Ending } from "./call-slot.js";
import { checkChoice } from "./check.js";
import type { Outcome } from "./types.js";

/** An admitted call whose work does not fit in one function. It holds its slots until it is finished. */
export class Permit {
  readonly #slot: CallSlot;
  readonly #attempt: Attempt;
  /** Gives the call's real cost, once, before or after `finish`. The excess is debt, and a shortfall is refunded. */
  readonly settle: (cost: number) => void;

  /** @internal */
  constructor(slot: CallSlot, cost: number) {
    this.#slot = slot;
    this.#attempt = new Attempt(slot, 1, cost);
    this.settle = slot.settler(cost);
    slot.watch((reason) => {
      slot.record(Ending.Failure);
      this.#attempt.cutShort(reason, undefined);
    });
  }

  /** Aborted when the call times out, or the caller's own signal is. */
  get signal(): AbortSignal {
    return this.#attempt.signal;
  }

  /** Reports how the call ended, and frees its slots. Only the first time counts. */
  finish(outcome: Outcome): void {
    this.#slot.end(checkChoice("outcome", outcome, ["success", "failure", "ignored"]));
  }
}
