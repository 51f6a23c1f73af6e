// Fetches the leases that the engine wants, and wakes the calls that wait for them.

import type { Engine } from "../engine.js";

/** How many words of `ask_for_lease` are its ticket. */
const TICKET = 3;

interface Trip {
  /** The tokens asked for that no call is waiting on yet. */
  spare: number;
  flights: number[];
}

export class Leases {
  readonly #engine: Engine;
  readonly #fetch: (key: string, ask: string[]) => Promise<bigint[]>;
  /** The latest trip for each allowance, while it is under way. */
  readonly #trips = new Map<string, Trip>();

  constructor(engine: Engine, fetch: (key: string, ask: string[]) => Promise<bigint[]>) {
    this.#engine = engine;
    this.#fetch = fetch;
  }

  want(flight: number): void {
    const { native, clock } = this.#engine;
    const [cost, key = ""] = native.store_key(flight).split(" ");
    const current = this.#trips.get(key);
    if (current && current.spare >= Number(cost)) {
      current.spare -= Number(cost);
      current.flights.push(flight);
      return;
    }

    const words = [...native.ask_for_lease(clock.now(), flight)];
    const [least, most] = words.slice(-2);
    const trip = { spare: Number(most) - Number(least), flights: [flight] };
    this.#trips.set(key, trip);
    const receive = (answer: bigint[]): void => {
      if (this.#trips.get(key) === trip) this.#trips.delete(key);
      native.receive_lease(clock.now(), BigUint64Array.of(...words.slice(0, TICKET), ...answer));
      // A number may be another flight's by now, and waking that early does no harm.
      for (const waiting of trip.flights) this.#engine.waiters.get(waiting)?.();
    };
    this.#fetch(key, words.slice(TICKET).map(String)).then(receive, () => receive([]));
  }
}
