import { Observable, type OperatorFunction, type Subscriber, Subscription } from "../rx.ts";
import { checkIntegers, WarrenError } from "../errors.ts";
import type { Hold, Window } from "../hold.ts";
import { claim } from "../message.ts";
import { MAX_DELAY } from "../time.ts";
import { Fifo } from "./fifo.ts";
import { type HandlerContext, isStopping, type Item, type Job } from "./job.ts";
import type { RetryOptions, Workshop } from "./job.ts";
import { subscribeWithin } from "./step.ts";

/** Options that `handle`, `handleBatch` and `handleLatest` share. */
export interface HandleOptions<T> extends RetryOptions {
  /** How many calls may run at once. Default: 1, which keeps the order. */
  concurrency?: number;
  /** Values for which this gives the same result run one after another, in order. */
  by?: (value: T) => string | number | bigint | boolean | null | undefined;
}

/** How many values may wait where no window bounds them. */
const MAX_WAITING = 100_000;

/** Makes an operator of a scheduler, with one scheduler for each subscription. */
export function scheduled<T, R>(
  { concurrency, attempts, backoff }: HandleOptions<T>,
  create: (subscriber: Subscriber<R>) => Scheduler<T>,
): OperatorFunction<T, R> {
  checkIntegers({ concurrency, attempts: typeof attempts === "function" ? 1 : attempts }, 1);
  if (typeof backoff !== "function") checkIntegers({ backoff }, 0, MAX_DELAY);
  return (source) => new Observable((subscriber) => create(subscriber).follow(source));
}

/** Decides which job runs when: at most `concurrency` at once, and one at a time for each key. */
export abstract class Scheduler<T> implements Workshop<T> {
  #ready = new Fifo<Job<T>>();
  /** For each key that has a job ready or running, the jobs behind that one. */
  #behind = new Map<unknown, Fifo<Job<T>>>();
  #running = new Set<Job<T>>();
  #items = 0;
  #busy = false;
  #input = new Subscription();
  /** How to end the stream when the work is done, once the source has ended. */
  #end: (() => void) | undefined;
  #watched = new WeakSet<Window>();
  /** Windows that work went back to. Running any later value of theirs would break the order. */
  #refused = new WeakSet<Window>();

  constructor(
    readonly subscriber: Subscriber<unknown>,
    readonly options: HandleOptions<T>,
    readonly call: (items: Item<T>[], context: HandlerContext) => unknown,
  ) {}

  /** Puts a new item in a job. */
  protected abstract place(item: Item<T>, key: unknown): void;

  /** Submits the jobs that are still being put together. */
  protected flush(): void {}

  protected take(value: T): Hold | undefined {
    return claim(value);
  }

  follow(source: Observable<T>): void {
    this.subscriber.add(this.#input);
    this.subscriber.add(() => this.#interrupt());
    subscribeWithin(source, this.#input, {
      next: (value) => this.#receive(value),
      error: (error) => this.stop(() => this.subscriber.error(error)),
      complete: () => this.stop(() => this.subscriber.complete()),
    });
  }

  /** Takes no more input, and calls `end` once the work that was accepted is done. */
  protected stop(end: () => void): void {
    this.#end ??= end;
    this.#input.unsubscribe();
    this.flush();
    this.#pump();
  }

  #receive(value: T): void {
    const item = { value, hold: this.take(value) };
    const { hold } = item;
    this.#items++;
    if (hold) hold.handlers++;
    if (
      this.#input.closed || hold?.lost || (hold?.window.draining && this.#refused.has(hold.window))
    ) {
      return this.#giveBack(item);
    }
    if (this.#items > MAX_WAITING && !hold?.slows) {
      this.#giveBack(item);
      const message = `More than ${MAX_WAITING} values are waiting for a handler, from a source ` +
        "that Warren can't slow. Read it with pull(), and keep operators such as delay() after it.";
      return this.stop(() => this.subscriber.error(new WarrenError("BUFFER_FULL", message)));
    }
    if (hold && !this.#watched.has(hold.window)) this.#watch(hold.window);
    let key: unknown;
    try {
      key = this.options.by?.(value);
    } catch (error) {
      if (!hold?.fail(error, 1)) this.subscriber.error(error);
      return this.release(item);
    }
    this.place(item, key);
  }

  #watch(window: Window): void {
    this.#watched.add(window);
    this.subscriber.add(window.interrupted.subscribe(() => this.#interrupt()));
  }

  protected submit(job: Job<T>): void {
    if (this.options.by) {
      const line = this.#behind.get(job.key);
      if (line) return line.push(job);
      this.#behind.set(job.key, new Fifo());
    }
    this.#ready.push(job);
    this.#pump();
  }

  finished(job: Job<T>): void {
    this.#running.delete(job);
    if (this.options.by) {
      const next = this.#behind.get(job.key)?.shift();
      if (next) this.#ready.push(next);
      else this.#behind.delete(job.key);
    }
    this.#pump();
  }

  release({ hold }: Item<T>): void {
    this.#items--;
    if (hold) hold.handlers--;
    hold?.release();
  }

  weed(items: Item<T>[]): Item<T>[] {
    return items.filter((item) => {
      if (!this.subscriber.closed && !isStopping(item)) return true;
      this.#giveBack(item);
      return false;
    });
  }

  #giveBack(item: Item<T>): void {
    if (item.hold?.window.draining) this.#refused.add(item.hold.window);
    item.hold?.abandon();
    this.release(item);
  }

  /** A loop, not recursion, since synchronous handlers finish before `run` returns. */
  #pump(): void {
    if (this.#busy) return;
    this.#busy = true;
    const { concurrency = 1 } = this.options;
    while (this.#running.size < concurrency && this.#ready.size > 0) {
      const job = this.#ready.shift()!;
      this.#running.add(job);
      this.started(job);
      job.run();
    }
    this.#busy = false;
    if (this.#items === 0) this.#end?.();
  }

  protected started(_job: Job<T>): void {}

  /** Gives back the waiting work that is no longer wanted, and tells the running jobs. */
  #interrupt(): void {
    const busy = this.#busy;
    this.#busy = true;
    this.flush();
    const waiting = [this.#ready, ...this.#behind.values()].flatMap((jobs) => jobs.drain());
    this.#behind.clear();
    if (this.options.by) { for (const { key } of this.#running) this.#behind.set(key, new Fifo()); }
    for (const job of waiting) {
      job.items = this.weed(job.items);
      if (job.items.length > 0) this.submit(job);
    }
    for (const job of [...this.#running]) job.interrupt();
    this.#busy = busy;
    this.#pump();
  }
}
