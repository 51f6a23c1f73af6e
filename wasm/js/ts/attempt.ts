import { Ending, type Flight, Next } from "./flight.js";

const nothingToSettle = (): void => {};

/** What the work is told about one attempt. */
export class Attempt {
  /** Which attempt this is, from 1. */
  declare readonly number: number;
  /** @internal Whichever holds the attempt's charges, until its work ends. */
  declare flight: Flight | undefined;
  /** @internal */
  declare isCutShort: boolean;
  declare private readonly cost: number;
  declare private controller: AbortController | undefined;
  declare private settler: ((cost: number) => void) | undefined;

  /** @internal */
  constructor(flight: Flight | undefined, number: number, cost: number) {
    this.number = number;
    this.flight = flight;
    this.isCutShort = false;
    this.cost = cost;
    this.controller = undefined;
    this.settler = flight ? undefined : nothingToSettle;
  }

  /** Aborted when the attempt times out, or the caller's own signal is. */
  get signal(): AbortSignal {
    // A signal costs several times as much as the rest of a call, so it is made only for work that wants it.
    this.controller ??= new AbortController();
    return this.controller.signal;
  }

  /** Gives the real cost, once. Take this function while the work runs; it can be called afterwards. */
  get settle(): (cost: number) => void {
    if (!this.settler && (this.flight?.next ?? Next.Done) === Next.Done && !this.isCutShort) {
      throw new TypeError("settle: take it from the attempt before the work ends");
    }
    this.settler ??= this.flight?.settler(this.cost) ?? nothingToSettle;
    return this.settler;
  }

  /** @internal */
  cutShort(reason: unknown, straggler: Flight | undefined): void {
    this.isCutShort = true;
    this.flight = straggler;
    this.controller ??= new AbortController();
    this.controller.abort(reason);
  }

  /** @internal Does the work until it ends, times out or is aborted. Work that has timed out keeps its slots. */
  race<T>(
    flight: Flight,
    work: (attempt: Attempt) => T,
    isRetriable: (error: unknown) => boolean,
  ): Promise<Awaited<T>> {
    return new Promise((resolve, reject) => {
      flight.watch((reason) => {
        try {
          this.cutShort(reason, flight.next === Next.Done ? undefined : flight.timeOut(isRetriable(reason)));
          reject(reason);
        } catch (error) {
          flight.end(Ending.Failure);
          this.cutShort(reason, undefined);
          reject(error);
        }
      });
      const ended =
        <V>(settle: (value: V) => void) =>
        (value: V): void => {
          if (this.isCutShort) this.flight?.end(Ending.Ignored);
          else flight.stopWatching();
          this.flight = undefined;
          settle(value);
        };
      try {
        if (!this.isCutShort) Promise.resolve(work(this)).then(ended(resolve), ended(reject));
      } catch (error) {
        ended(reject)(error);
      }
    });
  }
}
