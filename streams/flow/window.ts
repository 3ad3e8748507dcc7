// Backpressure. Each source has a window, and each value that it emits takes a place there, which
// is a Hold. Whatever works on the value retains the hold, and the last release frees the place.
import type { Report } from "../support/events.ts";
import { Subject } from "../support/rx.ts";
import { Watch } from "../support/time.ts";

/** The size of a window when Warren can't tell how many values the pipeline needs. */
export const DEFAULT_WINDOW = 256;

/** With more holders than this, as after `mergeMap(() => range(1e6))`, a hold is no backpressure. */
const MAX_HOLDERS = 1024;

/** What a window knows of a `handle()`, `handleBatch()` or `handleLatest()` that gets its values. */
export interface HandlerStatus {
  /** How many values it could use now. */
  readonly capacity: number;
  readonly state: "running" | "stalled" | "paused";
}

/** The subscription that a window belongs to. The window of a `pull()` has none. */
export interface Origin {
  name: string;
  report: Report;
  /** Wraps one attempt of a handler on the given messages in a span. */
  trace?(messages: unknown[], run: () => unknown): unknown;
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
  /** Set once `capacity` is known to say too little, as with `ack()` by hand or behind `delay()`. */
  bypassesHandlers = false;
  /** Whether `size` stays as it is. If not, the source emits only what the handlers can use. */
  hasFixedSize = true;
  readonly handlers: Set<HandlerStatus> = new Set();
  /** Emits when `state` changes, and when the source loses its channel. */
  readonly interrupted: Subject<void> = new Subject();

  constructor(public size: number, readonly origin?: Origin) {
    super();
  }

  /** How many values the handlers could use now. */
  get capacity(): number {
    let sum = 0;
    for (const handler of this.handlers) sum += handler.capacity;
    return sum;
  }

  readonly hasRoom = (): boolean => this.taken < this.size && this.overflows === 0;

  /** Has the handlers check which of their values are still wanted. */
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

  /** Whether retaining it slows the source down. */
  get slowsSource(): boolean {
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
    this.onFree();
    this.window.check();
  }

  /** Called when the last holder has released it. */
  protected onFree(): void {}
}
