import { checkIntegers, invalid } from "../support/errors.ts";
import { MAX_DELAY, MAX_POSTPONEMENT } from "../support/time.ts";

/** Options that `handle`, `handleBatch` and `handleLatest` share. Durations are in milliseconds. */
export interface HandleOptions<T> {
  /** How many calls may run at once. Default: 1, which keeps the order. */
  concurrency?: number;
  /** Values for which this gives the same result run one after another, in order. */
  by?: (value: T) => string | number | bigint | boolean | null | undefined;
  /** The most calls a second, retries included. The backlog stays in the broker. */
  rate?: number;
  /**
   * How long an attempt may take. Then its signal aborts, it has failed, and its slot is free.
   * Default: 30 minutes for a message from the broker, which is the broker's own limit.
   */
  timeout?: number;
  /**
   * How many tries a value gets, or a function that tells from the error; `Infinity` waits out an
   * outage. Default: 3 for a delivery; 1 with `retryLater`, and where there is nowhere to park.
   */
  attempts?: number | ((error: unknown) => number);
  /**
   * The wait before the second try, doubling up to 30 s, with jitter; or a function that gives the
   * wait after each attempt. Default: 200.
   */
  backoff?: number | ((attempt: number, error: unknown) => number);
  /**
   * Waits after which a failed delivery comes back to its queue, before it is parked. It spends
   * them in the broker, and holds no slot meanwhile. A function gives them for an error, or gives
   * none to park the delivery at once.
   */
  retryLater?: readonly number[] | ((error: unknown) => readonly number[] | undefined);
  /**
   * After this many messages in a row have been parked, it takes one at a time, with waits that
   * double up to 30 s, until one succeeds. Default: it never pauses.
   */
  pauseAfter?: number;
}

export function checkHandleOptions<T>(options: HandleOptions<T>): void {
  const { concurrency, attempts, backoff, timeout, rate, retryLater, pauseAfter } = options;
  checkIntegers({ concurrency, pauseAfter }, 1);
  if (typeof attempts !== "function") checkIntegers({ attempts }, 1);
  if (typeof backoff !== "function") checkIntegers({ backoff }, 0, MAX_DELAY);
  if (timeout !== Infinity) checkIntegers({ timeout }, 1, MAX_DELAY);
  if (rate !== undefined && !(typeof rate === "number" && rate > 0)) {
    throw invalid(`rate must be a number of calls a second, above 0; got ${rate}.`);
  }
  if (typeof retryLater !== "function") laterWaits(options, undefined);
}

/** The waits that `retryLater` gives for an error. */
export function laterWaits<T>({ retryLater }: HandleOptions<T>, error: unknown): readonly number[] {
  const waits = (typeof retryLater === "function" ? retryLater(error) : retryLater) ?? [];
  if (!Array.isArray(waits)) throw invalid("retryLater must be, or give, an array of waits.");
  waits.forEach((wait) => checkIntegers({ retryLater: wait }, 0, MAX_POSTPONEMENT));
  return waits;
}
