import { checkIntegers, invalid, WarrenError } from "../errors.ts";
import { currentHold, Hold, type Window } from "../hold.ts";
import { reach, ticketOf } from "../message.ts";
import { asyncScheduler, Observable, type OperatorFunction } from "../rx.ts";
import { type Subscriber, Subscription } from "../rx.ts";
import { ACKED } from "../ticket.ts";
import { backoffDelay, MAX_DELAY } from "../time.ts";
import { type Handler, Job, type Owner } from "./job.ts";
import { Item, Lanes } from "./lanes.ts";
import { subscribeWithin } from "./step.ts";

/** Options that `handle`, `handleBatch` and `handleLatest` share. */
export interface HandleOptions<T> {
  /** How many calls may run at once. Default: 1, which keeps the order. */
  concurrency?: number;
  /** Values for which this gives the same result run one after another, in order. */
  by?: (value: T) => string | number | bigint | boolean | null | undefined;
  /**
   * How many tries a value gets, or a function that tells from the error; `Infinity` waits out an
   * outage. Default: 3 for a delivery, and 1 where there is nowhere to park.
   */
  attempts?: number | ((error: unknown) => number);
  /**
   * Milliseconds before the second try, doubling up to 30 s, with jitter; or a function that gives
   * the wait after each attempt. Default: 200.
   */
  backoff?: number | ((attempt: number) => number);
}

/** How the three operators differ. */
interface Policy<T> {
  handler: Handler<T>;
  size?: number;
  within?: number;
  /** Whether a value replaces those that wait in its lane. */
  latest?: boolean;
}

/** How many values may wait where no window bounds them. */
const MAX_WAITING = 100_000;
const NONE: never[] = [];

export function schedule<T, R>(
  policy: Policy<T>,
  options: HandleOptions<T>,
): OperatorFunction<T, R> {
  const { concurrency, attempts, backoff } = options;
  checkIntegers({ concurrency, attempts: typeof attempts === "function" ? 1 : attempts }, 1);
  if (typeof backoff !== "function") checkIntegers({ backoff }, 0, MAX_DELAY);
  return (source) =>
    new Observable((subscriber) => new Scheduler(subscriber, policy, options).follow(source));
}

/** Takes each value of one subscription to its outcome: done, failed, or given back. */
class Scheduler<T> implements Owner<T> {
  #lanes: Lanes<T>;
  #running = new Set<Job<T>>();
  #items = 0;
  #pumping = false;
  #input = new Subscription();
  /** How to end the stream when the work is done, once the source has ended. */
  #end: (() => void) | undefined;
  #watched = new WeakSet<Window>();
  /** Windows that work went back to. Running any later value of theirs would break the order. */
  #refused = new WeakSet<Window>();

  constructor(
    readonly subscriber: Subscriber<unknown>,
    readonly policy: Policy<T>,
    readonly options: HandleOptions<T>,
  ) {
    const { size = 1, within = 0 } = policy;
    this.#lanes = new Lanes({ ordered: !!options.by, size, within }, () => this.#pump());
  }

  follow(source: Observable<T>): void {
    this.subscriber.add(this.#input);
    this.subscriber.add(() => this.#interrupt());
    subscribeWithin(source, this.#input, {
      next: (value) => this.#receive(value),
      error: (error) => this.#stop(() => this.subscriber.error(error)),
      complete: () => this.#stop(() => this.subscriber.complete()),
    });
  }

  succeeded(job: Job<T>): void {
    for (const item of job.items) {
      ticketOf(item.value)?.decide(ACKED);
      this.#release(item);
    }
    this.#finish(job, NONE);
  }

  failed(job: Job<T>, error: unknown): void {
    try {
      if (this.#retry(job, error)) return;
    } catch (optionError) {
      this.subscriber.error(optionError);
    }
    if (this.subscriber.closed) return this.unfinished(job);
    for (const item of job.items) this.#fail(item, error);
    this.#finish(job, NONE);
  }

  /** Puts a job's items back at the head of their lane, if they are still wanted. */
  unfinished(job: Job<T>): void {
    const { back = NONE, again = NONE } = Object.groupBy(
      job.items,
      (item) => this.#isUnwanted(item) ? "back" : "again",
    );
    for (const item of back) this.#giveBack(item);
    this.#finish(job, again);
  }

  #receive(value: T): void {
    const hold = this.policy.latest ? shadowHold() : reach(value)?.retain();
    const item = new Item(value, hold);
    this.#items++;
    if (hold) hold.handlers++;
    const refusal = this.#refusal(item);
    if (refusal || hold?.lost || (hold?.window.draining && this.#refused.has(hold.window))) {
      ticketOf(value)?.abandon();
      this.#giveBack(item);
      return refusal && this.#stop(() => this.subscriber.error(refusal));
    }
    if (hold && !this.#watched.has(hold.window)) {
      this.#watched.add(hold.window);
      this.subscriber.add(hold.window.interrupted.subscribe(() => this.#interrupt()));
    }
    let key: unknown;
    try {
      key = this.options.by?.(value);
    } catch (error) {
      return this.#fail(item, error);
    }
    if (this.policy.latest) this.#lanes.evict(key).forEach((stale) => this.#release(stale));
    this.#lanes.add(item, key);
    this.#pump();
  }

  #refusal({ value, hold }: Item<T>): WarrenError | undefined {
    if (this.policy.latest && ticketOf(value)) {
      return invalid("handleLatest() drops values, so it refuses a Delivery. Use listen().");
    }
    if (this.#items <= MAX_WAITING || hold?.slows) return undefined;
    return new WarrenError(
      "BUFFER_FULL",
      `More than ${MAX_WAITING} values are waiting for a handler, from a source that Warren ` +
        "can't slow. Read it with pull(), and keep operators such as delay() after it.",
    );
  }

  /** A loop, not recursion, since synchronous handlers finish before `run` returns. */
  #pump(): void {
    if (this.#pumping) return;
    this.#pumping = true;
    const { concurrency = 1 } = this.options;
    for (let next; this.#running.size < concurrency && (next = this.#lanes.next());) {
      const job = new Job(this, next.lane, next.items);
      this.#running.add(job);
      job.run(this.policy.handler);
    }
    this.#pumping = false;
    if (this.#items === 0) this.#end?.();
  }

  /** Splits a failed batch, or waits and tries again. Tells whether it did either. */
  #retry(job: Job<T>, error: unknown): boolean {
    const { items, items: [first] } = job;
    const { attempts = first.hold?.parks ? 3 : 1, backoff = 200 } = this.options;
    const allowed = typeof attempts === "function" ? attempts(error) : attempts;
    if (items.length > 1 && allowed !== Infinity) {
      first.attempt = 1;
      first.leads = items.length >> 1;
      items[first.leads].leads = items.length - first.leads;
      this.unfinished(job);
      return true;
    }
    if (!(first.attempt < allowed)) return false;
    if (items.every((item) => this.#isUnwanted(item))) {
      this.unfinished(job);
      return true;
    }
    const wait = typeof backoff === "function"
      ? backoff(first.attempt)
      : backoffDelay(first.attempt, backoff, 30_000);
    first.attempt++;
    first.leads = items.length;
    job.backoff = asyncScheduler.schedule(() => this.unfinished(job), wait);
    return true;
  }

  #finish(job: Job<T>, again: Item<T>[]): void {
    this.#running.delete(job);
    this.#lanes.finish(job.lane, again);
    this.#pump();
  }

  /** Takes no more input, and calls `end` once the work that was accepted is done. */
  #stop(end: () => void): void {
    this.#end ??= end;
    this.#input.unsubscribe();
    this.#lanes.flush();
    this.#pump();
  }

  /** Reacts to a source that has stopped or lost its channel, or a subscriber that has left. */
  #interrupt(): void {
    for (const item of this.#lanes.remove((item) => this.#isUnwanted(item))) this.#giveBack(item);
    for (const job of [...this.#running]) {
      job.interrupt();
      if (job.backoff?.closed === false && job.items.every((item) => this.#isUnwanted(item))) {
        job.backoff.unsubscribe();
        this.unfinished(job);
      }
    }
    this.#pump();
  }

  #isUnwanted({ hold }: Item<T>): boolean {
    return this.subscriber.closed || (hold !== undefined && (hold.lost || hold.window.draining));
  }

  #fail(item: Item<T>, error: unknown): void {
    if (!item.hold?.fail(error, item.attempt)) this.subscriber.error(error);
    this.#release(item);
  }

  #giveBack(item: Item<T>): void {
    if (item.hold?.window.draining) this.#refused.add(item.hold.window);
    item.hold?.abandon();
    this.#release(item);
  }

  #release({ hold }: Item<T>): void {
    this.#items--;
    if (hold) hold.handlers--;
    hold?.release();
  }
}

/** A hold that takes no place: it slows nothing, but `close()` waits for the handler. */
function shadowHold(): Hold | undefined {
  const emission = currentHold();
  if (!emission) return undefined;
  const hold = new Hold(emission.window, 0);
  hold.message = emission.message;
  return hold.retain();
}
