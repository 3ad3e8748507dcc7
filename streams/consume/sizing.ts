// Works out a subscription's prefetch: how many messages the broker may send it ahead.
import { DEFAULT_WINDOW } from "../flow/window.ts";

/** The usual cap on the prefetch. It doubles when a round trip takes over 5 ms. */
export const MAX_WINDOW = 4096;
/** The largest prefetch that AMQP can carry. */
export const MAX_PREFETCH = 65_535;
/** How many bytes of messages a window may hold. */
export const MAX_WINDOW_BYTES = 64 * 1024 * 1024;

/** What has been measured of a subscription. */
export interface Load {
  /** How many messages its handlers can work on at once. */
  capacity: number;
  /** How many it finishes in a millisecond, if that has been measured with the present prefetch. */
  rate: number | undefined;
  /** How many have been waiting for something other than a handler, such as a slow confirm. */
  heldOutsideHandlers: number;
  /** Milliseconds to the broker and back. */
  roundTrip: number;
  /** The recent size of a message. */
  messageBytes: number;
  /** Whether the backlog can be requeued if its messages turn out to be too large. */
  canRequeueBacklog: boolean;
}

/** The most messages of this size that may be in the process at once. */
export function maxPrefetchFor(messageBytes: number, capacity: number, isDistant = false): number {
  const most = Math.min(Math.max(isDistant ? 2 * MAX_WINDOW : MAX_WINDOW, capacity), MAX_PREFETCH);
  return Math.max(1, Math.min(most, Math.floor(MAX_WINDOW_BYTES / messageBytes)));
}

/** How many milliseconds of work are fetched ahead. */
function timeAhead(roundTrip: number): number {
  return 100 + 8 * roundTrip;
}

/** A prefetch may be three times its ideal size. A backlog that waits well beyond that is hoarded. */
export function maxBacklogAge(roundTrip: number): number {
  return 700 + 3 * timeAhead(roundTrip);
}

/**
 * Enough to keep the handlers busy, plus what they finish in `timeAhead`. A change costs the broker
 * a new consumer, so small ones aren't made.
 */
export function nextSize(current: number, load: Load): number {
  const { rate, heldOutsideHandlers, roundTrip, messageBytes } = load;
  const isDistant = roundTrip > 5;
  const capacity = Math.max(1, load.capacity);
  // How many messages are finished in that time.
  const finishing = rate === undefined ? current - capacity : rate * timeAhead(roundTrip);
  // A window that is far too small also shows too low a rate.
  const needed = finishing > 16 * current ? 2 * finishing : finishing;
  // What can't be requeued is fetched only as far ahead as the distance to the broker demands.
  const maxAhead = load.canRequeueBacklog ? Infinity : DEFAULT_WINDOW * Math.max(1, roundTrip / 2);
  const ahead = Math.max(
    Math.min(needed, maxAhead),
    Math.min(4 * heldOutsideHandlers, DEFAULT_WINDOW),
  );
  const most = maxPrefetchFor(messageBytes, capacity, isDistant);
  const ideal = Math.min(capacity + Math.floor(ahead), most);
  if (ideal > current && (capacity > current || ideal >= 1.5 * current)) {
    // The next messages may be slower or larger, so it grows by steps. From afar the steps are longer.
    return Math.min(ideal, Math.max(capacity, (isDistant ? 128 : 16) * current));
  }
  return 3 * ideal <= current || current > 1.5 * most ? ideal : current;
}

/** Measures how many messages are finished in a millisecond, over a whole window or else a second. */
export class RateMeter {
  #rate: number | undefined;
  #count = 0;
  #since = 0;
  #prefetch = 0;

  /** A new consumer has started, so the last rate says nothing of what this `prefetch` allows. */
  restart(prefetch: number): void {
    this.#prefetch = prefetch;
    this.#count = 0;
    this.#since = performance.now();
    this.#rate = undefined;
  }

  count(roundTrip: number): void {
    // A new consumer's first messages take a round trip to come, however quick its handlers are.
    if (++this.#count >= this.#prefetch) this.#measure(this.#rate === undefined ? roundTrip : 0);
  }

  read(): number | undefined {
    if (performance.now() - this.#since >= 1000) this.#measure(0);
    return this.#rate;
  }

  #measure(idleTime: number): void {
    const rate = this.#count / Math.max(performance.now() - this.#since - idleTime, 0.01);
    // If none has finished, the clock runs on. Otherwise long jobs that end together would look quick.
    if (this.#count > 0) this.restart(this.#prefetch);
    this.#rate = rate;
  }
}
