// Backpressure. Each source has a window, and each value that it emits takes a place there, which
// is a Hold. Whatever works on the value retains the hold, and the last release frees the place.
import type { Report } from "../support/events.ts";
import { Subject } from "../support/rx.ts";
import { Watch } from "../support/time.ts";
import type { HandlerStatus } from "./link.ts";

/** The size of a window when Warren can't tell how many values the pipeline needs. */
export const DEFAULT_WINDOW = 256;

/** With more holders than this, as after `mergeMap(() => range(1e6))`, a hold is no backpressure. */
const MAX_HOLDERS = 1024;

/** The subscription that a window belongs to. The window of a `pull()` has none. */
export interface Origin {
  name: string;
  report: Report;
  /** Runs the bus's middleware around one attempt of a handler on the given messages. */
  middleware?(messages: unknown[], attempt: () => Promise<unknown>): Promise<unknown>;
}

/**
 * `"shuttingDown"`: `bus.close()` was called or the source's `signal` aborted, so work that hasn't
 * started is requeued. `"closed"`: `bus.close()` has stopped waiting for running handlers.
 */
export type WindowState = "open" | "shuttingDown" | "closed";

/** Limits how many values of one source are being worked on at once. */
export class PrefetchWindow extends Watch {
  state: WindowState = "open";
  /** Places in use. */
  taken = 0;
  /** Holds that aren't free yet. Those of `handleLatest()` count here, but take no place. */
  holds = 0;
  /** How many of the values wait for a handler or are being handled. */
  handling = 0;
  /** Publishes that found `bufferBytes` full. No new work starts until they are confirmed. */
  overflows = 0;
  /** Set once values go where `capacity` doesn't count them, as to `ack()` by hand or to `delay()`. */
  bypassesHandlers = false;
  readonly handlers: Set<HandlerStatus> = new Set();
  /** Emits when `state` changes, and when the source loses its channel. */
  readonly interrupted: Subject<void> = new Subject();

  /** Unless it `hasFixedSize`, its source emits only what the handlers can use. */
  constructor(public size: number, readonly origin?: Origin, readonly hasFixedSize = true) {
    super();
  }

  /** How many values the handlers could use now. */
  get capacity(): number {
    let sum = 0;
    for (const handler of this.handlers) sum += handler.capacity;
    return sum;
  }

  readonly hasRoom = (): boolean => this.taken < this.size && this.overflows === 0;

  resize(size: number): void {
    this.size = size;
  }

  noteBypass(): void {
    this.bypassesHandlers = true;
  }

  /** Counts a hold in (1) or out (-1). */
  countHold(change: 1 | -1, places: number): void {
    this.holds += change;
    this.taken += change * places;
  }

  countHandling(change: number): void {
    this.handling += change;
    // A publisher may still retain the hold, but the handler is free for the next message.
    if (change < 0) this.check();
  }

  countOverflow(change: 1 | -1): void {
    this.overflows += change;
    this.check();
  }

  /** Has the handlers check which of their values are still wanted. */
  interrupt(state: WindowState = this.state): void {
    if (this.state !== "closed") this.state = state;
    this.interrupted.next();
    this.check();
  }
}

/** One value's place in a window. */
export class Hold {
  holders = 0;
  /** The size of the unconfirmed publishes that were made from the value. */
  unconfirmedBytes = 0;

  /** `message` is the message that took the place, if the value came from the broker. */
  constructor(readonly window: PrefetchWindow, readonly message?: unknown, readonly places = 1) {}

  countUnconfirmed(bytes: number): void {
    this.unconfirmedBytes += bytes;
  }

  /** Whether retaining it slows the source down. */
  get slowsSource(): boolean {
    return this.places > 0 && this.holders <= MAX_HOLDERS;
  }

  retain(): void {
    if (this.holders++ === 0) this.window.countHold(1, this.places);
  }

  release(): void {
    if (--this.holders > 0) return;
    this.window.countHold(-1, this.places);
    this.onFree();
    this.window.check();
  }

  /** Called when the last holder has released it. */
  protected onFree(): void {}
}
