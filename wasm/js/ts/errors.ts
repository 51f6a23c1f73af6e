/** Why a call was not admitted. Later releases may add reasons. */
export type Reason =
  | "rate_limited"
  | "blocked"
  | "too_costly"
  | "breaker_open"
  | "bulkhead_full"
  | "queue_timeout"
  | "shed"
  | "switched_off"
  | "denied"
  | "paused"
  | "contended";

/** A call was not admitted, and spent nothing. If it was a retry, `cause` is the failure before it. */
export class RefusedError extends Error {
  override readonly name = "RefusedError";
  readonly reason: Reason;
  /** When to come back, where that can be known. */
  readonly retryAfterMs: number | undefined;
  /** The limit that refused it, if one did: its name or, if it has none, its place, such as "login[0]". */
  declare readonly limit?: string;

  constructor(reason: Reason, retryAfterMs?: number, options?: { cause?: unknown }) {
    super(`refused: ${reason}${retryAfterMs ? `, retry after ${Math.ceil(retryAfterMs)}ms` : ""}`, options);
    this.reason = reason;
    this.retryAfterMs = retryAfterMs;
  }
}

/** A call reached its `timeout`, or the `deadline` of its retries. */
export class TimeoutError extends Error {
  override readonly name = "TimeoutError";

  constructor() {
    super("timed out");
  }
}
