// Backpressure. A source has a window, and each value that it emits takes a place there: a hold.
// Whatever works on the value retains the hold, and the place is free when the last has let go.
// A hold says nothing of what becomes of a message. That is decided in settlement.ts.
import type { Report } from "../support/events.ts";
import { Subject } from "../support/rx.ts";
import { Watch } from "../support/time.ts";

/** The size of a window that Warren can't size by itself. */
export const DEFAULT_WINDOW = 256;

/** One value that fans out to more holders than this is outrunning them: holding it slows nothing. */
const MAX_HOLDERS = 1024;

/** What a window can ask of a handler that works on its values. */
export interface Worker {
  /** How many places it could use now. */
  readonly capacity: number;
  /** Whether it has been at one value for much longer than it usually takes. */
  readonly stuck: boolean;
}

/** The subscription that a window belongs to. */
export interface Origin {
  name: string;
  report: Report;
  /** Wraps one attempt of a handler on the given messages. */
  trace?(messages: unknown[], run: () => unknown): unknown;
}

/**
 * `"draining"`: the source has been stopped, so work that hasn't started goes back.
 * `"closed"`: the time to drain is over, so work that is running is void.
 */
export type WindowState = "open" | "draining" | "closed";

/** The places that one subscription to a source can have in use at once. */
export class PrefetchWindow extends Watch {
  state: WindowState = "open";
  /** Places in use. */
  taken = 0;
  /** Holds that aren't free yet, including those that take no place. */
  holds = 0;
  /** How many of the values are with handlers, waiting or running. */
  handling = 0;
  /** Publishes that found the buffer full. No new work starts until they are confirmed. */
  overflows = 0;
  /** Whether values go where Warren can't tell how many are needed at once. */
  opaque = false;
  readonly workers: Set<Worker> = new Set();
  /** Fires when the state changes, and when holds become `lost`. */
  readonly interrupted: Subject<void> = new Subject();

  constructor(public size: number, readonly origin?: Origin) {
    super();
  }

  /** How many places the handlers could use now. */
  get capacity(): number {
    let sum = 0;
    for (const worker of this.workers) sum += worker.capacity;
    return sum;
  }

  readonly hasRoom = (): boolean => this.taken < this.size && this.overflows === 0;

  /** Tells the operators that something has befallen the source. */
  interrupt(state: WindowState = this.state): void {
    if (this.state !== "closed") this.state = state;
    this.interrupted.next();
    this.check();
  }
}

/** One value's place in a window. */
export class Hold {
  /** The message that took the place, if the value came from the broker. */
  message: unknown;
  holders = 0;
  /** The size of the unconfirmed publishes that were made from the value. */
  unconfirmedBytes = 0;

  constructor(readonly window: PrefetchWindow, readonly places = 1) {}

  /** Whether holding on slows the source. */
  get slows(): boolean {
    return this.places > 0 && this.holders <= MAX_HOLDERS;
  }

  retain(): void {
    if (this.holders++ > 0) return;
    this.window.holds++;
    this.window.taken += this.places;
  }

  release(): void {
    if (--this.holders > 0) return;
    this.window.holds--;
    this.window.taken -= this.places;
    this.freed();
    this.window.check();
  }

  protected freed(): void {}
}
