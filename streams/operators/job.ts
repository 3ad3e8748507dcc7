import { asyncScheduler, isObservable, type Observable, type Subscriber } from "../rx.ts";
import { queueScheduler, type Subscription } from "../rx.ts";
import { currentHold, emit, type Hold, JointHold, swapHold } from "../hold.ts";
import { ticketOf } from "../message.ts";
import { ACKED } from "../ticket.ts";
import { backoffDelay } from "../time.ts";
import { isThenable } from "./step.ts";

/** What a handler gets beside its value. */
export interface HandlerContext {
  /** Aborts when the work is void: its channel is lost, its subscriber gone or the bus closed. */
  readonly signal: AbortSignal;
  /** Which try this is, from 1. */
  readonly attempt: number;
}

/** What a handler's result emits: the value itself, a promise's value, or an Observable's values. */
export type Emitted<R> = Awaited<R> extends infer V ? V extends Observable<infer U> ? U : V : never;

/** How a handler that throws is tried again. */
export interface RetryOptions {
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

/** A value, with the hold that its operator has on it. */
export interface Item<T> {
  value: T;
  hold: Hold | undefined;
}

/** What a job needs of its scheduler. */
export interface Workshop<T> {
  readonly subscriber: Subscriber<unknown>;
  readonly options: RetryOptions;
  call(items: Item<T>[], context: HandlerContext): unknown;
  /** Lets go of an item for good. */
  release(item: Item<T>): void;
  /** Gives back the items whose source has stopped, and returns the others. */
  weed(items: Item<T>[]): Item<T>[];
  finished(job: Job<T>): void;
}

/** Its signal is made only for a handler that asks: an AbortController costs more than a message. */
class Attempt implements HandlerContext {
  #controller: AbortController | undefined;

  constructor(readonly attempt: number) {}

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  static abort(attempt: Attempt): void {
    (attempt.#controller ??= new AbortController()).abort();
  }
}

/** One use of a slot: runs the handler on a value or a batch until each item has an outcome. */
export class Job<T> {
  #workshop: Workshop<T>;
  #attempt: Attempt | undefined;
  /** The parts of a split batch that are still to run. The next is the last. */
  #parts: Item<T>[][] | undefined;
  #backoff: Subscription | undefined;
  #inner: Subscription | undefined;

  constructor(workshop: Workshop<T>, readonly key: unknown, public items: Item<T>[]) {
    this.#workshop = workshop;
  }

  run(attempt = 1): void {
    const context = this.#attempt = new Attempt(attempt);
    // A handler must behave the same whether or not it had to wait for a slot.
    const outer = swapHold(undefined);
    try {
      const window = this.items[0].hold?.window;
      if (!window?.tracer) return this.#accept(this.#workshop.call(this.items, context));
      const messages = this.items.flatMap(({ hold }) => hold?.message ?? []);
      const call = () => this.#workshop.call(this.items, context);
      this.#accept(window.tracer.process(window.name, messages, call));
    } catch (error) {
      this.#failed(error);
    } finally {
      swapHold(outer);
    }
  }

  /** Reacts to a source that has stopped, or a subscriber that has left. */
  interrupt(): void {
    const { closed } = this.#workshop.subscriber;
    if (closed || this.items.every(({ hold }) => hold?.lost)) Attempt.abort(this.#attempt!);
    if (this.#backoff && (closed || this.items.every(isStopping))) {
      this.#backoff.unsubscribe();
      this.#resume(1);
    }
    // Later, so that an Observable which completes right after the last value taken succeeds.
    const over = closed || this.items.every(({ hold }) => hold?.window.closed);
    if (over && this.#inner) queueMicrotask(() => this.#inner?.unsubscribe());
  }

  #accept(result: unknown): void {
    if (isThenable(result)) {
      result.then((value) => this.#accept(value), (error) => this.#failed(error));
    } else if (isObservable(result)) this.#follow(result);
    else {
      this.#emit(result, undefined);
      this.#succeeded();
    }
  }

  #follow(results: Observable<unknown>): void {
    let conclude = () => this.#resume(1);
    const inner = results.subscribe({
      next: (value) => this.#emit(value, currentHold()),
      error: (error) => conclude = () => this.#failed(error),
      complete: () => conclude = () => this.#succeeded(),
    });
    this.#inner = inner;
    inner.add(() => {
      this.#inner = undefined;
      conclude();
    });
    if (this.#workshop.subscriber.closed) inner.unsubscribe();
  }

  /** Emits under the input's hold, and that of a source inside the handler, such as `pull`. */
  #emit(result: unknown, inner: Hold | undefined): void {
    const { subscriber } = this.#workshop;
    if (subscriber.closed) {
      // Acknowledging now would lose a result that was on its way to a publisher.
      if (result !== undefined) this.items.forEach(({ hold }) => hold?.abandon());
    } else if (this.items.length === 1 && !inner) emit(subscriber, result, this.items[0].hold);
    else {
      const holds = [...this.items.map(({ hold }) => hold), inner].filter((hold) => !!hold);
      emit(subscriber, result, holds.length > 0 ? new JointHold(holds) : undefined);
    }
  }

  #succeeded(): void {
    for (const item of this.items) {
      ticketOf(item.value)?.decide(ACKED);
      this.#workshop.release(item);
    }
    this.#nextPart();
  }

  #failed(error: unknown): void {
    const { items } = this;
    const { subscriber, options } = this.#workshop;
    const { attempt } = this.#attempt!;
    const { attempts = items[0].hold?.parks ? 3 : 1, backoff = 200 } = options;
    try {
      const allowed = typeof attempts === "function" ? attempts(error) : attempts;
      if (subscriber.closed) return this.#resume(1);
      if (items.length > 1 && allowed !== Infinity) {
        (this.#parts ??= []).push(items.splice(items.length >> 1));
        return this.#resume(1);
      }
      if (attempt < allowed && !items.every(isStopping)) {
        const wait = typeof backoff === "function"
          ? backoff(attempt)
          : backoffDelay(attempt, backoff, 30_000);
        this.#backoff = asyncScheduler.schedule(() => this.#resume(attempt + 1), wait);
        return;
      }
    } catch (optionError) {
      subscriber.error(optionError);
      return this.#resume(1);
    }
    for (const item of items) {
      if (!item.hold?.fail(error, attempt)) subscriber.error(error);
      this.#workshop.release(item);
    }
    this.#nextPart();
  }

  /** Runs again on those of the items that are still wanted. */
  #resume(attempt: number): void {
    this.#backoff = undefined;
    // A trampoline: splitting a large batch would otherwise overflow the stack.
    queueScheduler.schedule(() => {
      this.items = this.#workshop.weed(this.items);
      if (this.items.length > 0) this.run(attempt);
      else this.#nextPart();
    });
  }

  #nextPart(): void {
    const part = this.#parts?.pop();
    if (!part) return this.#workshop.finished(this);
    this.items = part;
    this.#resume(1);
  }
}

export function isStopping({ hold }: Item<unknown>): boolean {
  return hold !== undefined && (hold.lost || hold.window.draining);
}
