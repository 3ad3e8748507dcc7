import { type Observer, Subject } from "./rx.ts";
import type { Message } from "./message.ts";
import { Watch } from "./time.ts";
import type { Tracer } from "./tracer.ts";

/** The default size of a source's window. */
export const PREFETCH = 256;

/** One value that fans out to more holders than this is outrunning them: its hold is no brake. */
const MAX_HOLDERS = 1024;

/** The places that one subscription to a source can have in use at once. */
export class Window extends Watch {
  /** Places in use. */
  taken = 0;
  /** Holds that aren't free yet, including those that take no place. */
  holds = 0;
  /** Publishes that found the buffer full. The source waits until they are confirmed. */
  overflows = 0;
  /** The source is shutting down, so work that hasn't started should go back. */
  draining = false;
  /** The time to drain is over. */
  closed = false;
  /** Fires when `draining` is set, and when holds become `lost`. */
  readonly interrupted: Subject<void> = new Subject();

  constructor(readonly size: number, readonly name = "", readonly tracer?: Tracer) {
    super();
  }

  readonly hasRoom = (): boolean => this.taken < this.size && this.overflows === 0;
}

/**
 * One value's place in a window. The emission holds it first, each Warren operator or publisher
 * that the emission reaches joins in, and the place is free when the last of them lets go.
 */
export class Hold {
  /** The message that the emission began with, if it came from the broker. */
  message: Message<unknown> | undefined;
  /** How many handlers have it. What they catch is for them to judge. */
  handlers = 0;
  holders = 0;

  constructor(readonly window: Window, readonly places = 1) {}

  /** Whether the work is void, because the broker will deliver it again or the bus has closed. */
  get lost(): boolean {
    return this.window.closed;
  }

  /** Whether holding on slows the source. */
  get slows(): boolean {
    return this.places > 0 && this.holders <= MAX_HOLDERS;
  }

  /** Whether `fail` has somewhere to put the message. */
  get parks(): boolean {
    return false;
  }

  /** The window of each value that it stands for. */
  get windows(): Window[] {
    return [this.window];
  }

  retain(): this {
    if (this.holders++ > 0) return this;
    this.window.holds++;
    this.window.taken += this.places;
    return this;
  }

  release(): void {
    if (--this.holders > 0) return;
    this.window.holds--;
    this.window.taken -= this.places;
    this.freed();
    this.window.check();
  }

  /** A holder's work failed. Returns false if the holder must raise the error itself. */
  fail(_error: unknown, _attempts: number): boolean {
    return this.lost;
  }

  /** A holder won't do its work. */
  abandon(): void {}

  protected freed(): void {}
}

/** The hold on a result that was made from several values: what befalls it befalls them all. */
export class JointHold extends Hold {
  #parts: Hold[];

  constructor(parts: Hold[]) {
    super(parts[0].window, 0);
    this.message = parts[0].message;
    this.#parts = parts.map((part) => part.retain());
  }

  override get lost(): boolean {
    return this.#parts.some((part) => part.lost && part.parks);
  }

  override get slows(): boolean {
    return this.holders <= MAX_HOLDERS && this.#parts.some((part) => part.slows);
  }

  override get parks(): boolean {
    return this.#parts.some((part) => part.parks);
  }

  override get windows(): Window[] {
    return this.#parts.flatMap((part) => part.windows);
  }

  override fail(error: unknown, attempts: number): boolean {
    return this.#parts.filter((part) => part.fail(error, attempts)).length > 0;
  }

  override abandon(): void {
    for (const part of this.#parts) part.abandon();
  }

  protected override freed(): void {
    for (const part of this.#parts) part.release();
  }
}

let current: Hold | undefined;

/** The hold of the emission in progress. */
export function currentHold(): Hold | undefined {
  return current;
}

/** Makes `hold` current, and returns the one to put back afterwards. */
export function swapHold(hold: Hold | undefined): Hold | undefined {
  const outer = current;
  current = hold;
  return outer;
}

/** Emits `value` so that whatever it reaches synchronously finds `hold`. */
export function emit<T>(observer: Observer<T>, value: T, hold: Hold | undefined): void {
  const outer = swapHold(hold?.retain());
  try {
    observer.next(value);
  } finally {
    swapHold(outer);
    hold?.release();
  }
}

let cuttingOff = false;

/** Whether the completion in progress is the doing of `close()`, and so not a stream's true end. */
export function isCutOff(): boolean {
  return cuttingOff;
}

export function cutOff(completeSources: () => void): void {
  cuttingOff = true;
  completeSources();
  cuttingOff = false;
}
