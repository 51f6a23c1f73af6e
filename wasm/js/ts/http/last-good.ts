// Gathers a response's body, for `fallback.last_good`. Wasm says which responses may be kept, and keeps them.

import type { Engine } from "../engine.js";
import { make_room } from "../native.js";

/** @internal */
export class Body {
  readonly #maxBytes: number;
  #chunks: Uint8Array[] | undefined = [];
  #bytes = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  /** Returns whether it may still be kept. The chunk is copied, since its writer may use the buffer again. */
  add(chunk: unknown): boolean {
    this.#bytes += ArrayBuffer.isView(chunk) ? chunk.byteLength : Infinity;
    if (this.#bytes > this.#maxBytes) this.#chunks = undefined;
    const { buffer, byteOffset, byteLength } = (this.#chunks ? chunk : {}) as Uint8Array;
    this.#chunks?.push(new Uint8Array(buffer, byteOffset, byteLength).slice());
    return this.#chunks !== undefined;
  }

  /** Keeps it, now that it is whole, under the head that wasm gave for its response. */
  keep(engine: Engine, head: Uint8Array | undefined): void {
    if (!head || !this.#chunks) return;
    const all = new Uint8Array(head.length + this.#bytes);
    let end = 0;
    for (const part of [head, ...this.#chunks]) {
      all.set(part, end);
      end += part.length;
    }
    try {
      make_room(all.length * 2);
    } catch {
      // The response has been sent, and is merely not kept.
      return;
    }
    engine.native.keep(all);
  }
}
