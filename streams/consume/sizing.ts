// How many messages a subscription should have out of the broker at once. The policy is pure.
import { DEFAULT_WINDOW } from "../flow/window.ts";

/** Beyond this, a broker that is near gets no faster. One that is far gets twice as many. */
export const MAX_WINDOW = 4096;
/** How many bytes of messages a window may hold. */
export const MAX_WEIGHT = 64 * 1024 * 1024;

/** What has been seen of a subscription. */
export interface Load {
  /** How many messages its handlers can work on at once. */
  capacity: number;
  /** How many it finishes in a millisecond, if that has just been measured. */
  rate: number | undefined;
  /** How many have been waiting for something other than a handler, such as a slow confirm. */
  awaiting: number;
  /** Milliseconds to the broker and back. */
  roundTrip: number;
  /** The recent size of a message in bytes. */
  weight: number;
  /** Whether messages can be handed back if they turn out to be heavy or slow. */
  recallable: boolean;
}

/** The most messages of this size that may be in the process at once. */
export function ceiling(weight: number, capacity: number, far = false): number {
  const most = Math.min(Math.max(far ? 2 * MAX_WINDOW : MAX_WINDOW, capacity), 65_535);
  return Math.max(1, Math.min(most, Math.floor(MAX_WEIGHT / weight)));
}

/**
 * The window to have: enough to keep the handlers busy, plus what they get through while more is
 * being fetched. A change costs the broker a new consumer, so small ones aren't made.
 */
export function nextSize(current: number, load: Load): number {
  const { rate, awaiting, roundTrip, weight } = load;
  const far = roundTrip > 5;
  const capacity = Math.max(1, load.capacity);
  const flowing = rate === undefined ? current - capacity : rate * (100 + 8 * roundTrip);
  // A window that is far too small also shows too low a rate.
  const needed = flowing > 16 * current ? 2 * flowing : flowing;
  // What can't be handed back is fetched only as far ahead as the distance to the broker demands.
  const furthest = load.recallable ? Infinity : DEFAULT_WINDOW * Math.max(1, roundTrip / 2);
  const ahead = Math.max(Math.min(needed, furthest), Math.min(4 * awaiting, DEFAULT_WINDOW));
  const most = ceiling(weight, capacity, far);
  const ideal = Math.min(capacity + Math.floor(ahead), most);
  if (ideal > current && (capacity > current || ideal >= 1.5 * current)) {
    // The messages to come may be unlike those so far, so it goes by steps: fewer, if each is slow.
    return Math.min(ideal, Math.max(capacity, (far ? 128 : 16) * current));
  }
  return 3 * ideal <= current || current > 1.5 * most ? ideal : current;
}

/** Measures how fast messages are finished, over a window's worth of them or else a second. */
export class RateMeter {
  #count = 0;
  #since = 0;
  #window = 0;
  /** When the window's worth was finished. */
  #until: number | undefined;

  restart(window: number): void {
    this.#window = window;
    this.#count = 0;
    this.#since = performance.now();
    this.#until = undefined;
  }

  count(): void {
    if (!this.#until && ++this.#count >= this.#window) this.#until = performance.now();
  }

  read(): number | undefined {
    const [count, elapsed] = [this.#count, (this.#until ?? performance.now()) - this.#since];
    if (!this.#until && elapsed < 1000) return undefined;
    this.restart(this.#window);
    return count / Math.max(elapsed, 0.01);
  }
}
