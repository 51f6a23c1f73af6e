// Fetches the leases that the engine wants, and wakes the calls that wait for them.

import type { Engine } from "../engine.js";

/** How many words of `ask_for_lease` are its ticket. */
const TICKET = 3;

interface LeaseRequest {
  /** How many of the requested tokens no call is waiting for yet. */
  spare: number;
  /** The call slots to wake when it is answered. */
  slots: number[];
}

export class Leases {
  readonly #engine: Engine;
  readonly #fetch: (key: string, parameters: string[]) => Promise<bigint[]>;
  /** The latest request for each allowance, while it is under way. */
  readonly #requests = new Map<string, LeaseRequest>();

  constructor(engine: Engine, fetch: (key: string, parameters: string[]) => Promise<bigint[]>) {
    this.#engine = engine;
    this.#fetch = fetch;
  }

  request(slot: number): void {
    const { native, clock } = this.#engine;
    const [cost, key = ""] = native.store_key(slot).split(" ");
    const current = this.#requests.get(key);
    if (current && current.spare >= Number(cost)) {
      current.spare -= Number(cost);
      current.slots.push(slot);
      return;
    }

    const words = [...native.ask_for_lease(clock.now(), slot)];
    const [least, most] = words.slice(-2);
    const request = { spare: Number(most) - Number(least), slots: [slot] };
    this.#requests.set(key, request);
    const receive = (answer: bigint[]): void => {
      if (this.#requests.get(key) === request) this.#requests.delete(key);
      native.receive_lease(clock.now(), BigUint64Array.of(...words.slice(0, TICKET), ...answer));
      // A slot may have been reused by another call. Waking that call early does no harm.
      for (const waiting of request.slots) this.#engine.waiters.get(waiting)?.();
    };
    this.#fetch(key, words.slice(TICKET).map(String)).then(receive, () => receive([]));
  }
}
