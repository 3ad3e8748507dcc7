import { currentHold, emit, type Hold, isCutOff, JointHold, swapHold } from "../hold.ts";
import { pull } from "../pull.ts";
import { isObservable, type Observable, type Subscriber, type Subscription } from "../rx.ts";
import type { Item, Lane } from "./lanes.ts";
import { isThenable } from "./step.ts";

/** What a handler gets beside its value. */
export interface HandlerContext {
  /**
   * Aborts when the work is void: its channel is lost, its subscriber gone or the bus closed. A
   * handler that uses it may then return early, and its delivery goes back to the queue.
   */
  readonly signal: AbortSignal;
  /** Which try this is, from 1. */
  readonly attempt: number;
}

/** What a handler's result emits: itself, a promise's value, or an Observable's or generator's. */
export type Emitted<R> = R extends Generator<infer U> | AsyncGenerator<infer U> ? U
  : Awaited<R> extends infer V ? V extends Observable<infer U> ? U : V
  : never;

export type Handler<T> = (items: Item<T>[], context: HandlerContext) => unknown;

/** Who hears how a job ended. Exactly one of the three is called. */
export interface Owner<T> {
  readonly subscriber: Subscriber<unknown>;
  succeeded(job: Job<T>): void;
  failed(job: Job<T>, error: unknown): void;
  unfinished(job: Job<T>): void;
}

/** Its signal is made only for a handler that asks: an AbortController costs more than a message. */
class Attempt implements HandlerContext {
  /** Whether the handler has asked for the signal. */
  heeded = false;
  #controller: AbortController | undefined;

  constructor(readonly attempt: number) {}

  get signal(): AbortSignal {
    this.heeded = true;
    return (this.#controller ??= new AbortController()).signal;
  }

  abort(): void {
    (this.#controller ??= new AbortController()).abort();
  }
}

/** One call of a handler, on a value or a batch. It emits the results under their inputs' holds. */
export class Job<T> {
  /** The wait before the next attempt, during which the job keeps its slot. */
  backoff: Subscription | undefined;
  #context: Attempt;
  #inner: Subscription | undefined;
  #emitting = false;
  #voided = false;

  constructor(readonly owner: Owner<T>, readonly lane: Lane<T>, readonly items: Item<T>[]) {
    this.#context = new Attempt(items[0].attempt);
  }

  run(handler: Handler<T>): void {
    // A handler must behave the same whether or not it had to wait for a slot.
    const outer = swapHold(undefined);
    try {
      const window = this.items[0].hold?.window;
      if (!window?.tracer) return this.#accept(this.#call(handler));
      const messages = this.items.flatMap(({ hold }) => hold?.message ?? []);
      this.#accept(window.tracer.process(window.name, messages, () => this.#call(handler)));
    } catch (error) {
      this.owner.failed(this, error);
    } finally {
      swapHold(outer);
    }
  }

  /** Tells the handler if its work has become void. */
  interrupt(): void {
    const over = this.owner.subscriber.closed ||
      this.items.every(({ hold }) => hold?.window.closed);
    if (over || this.items.every(({ hold }) => hold?.lost)) {
      // A subscriber that leaves on getting this job's own result, as take(1) does, voids nothing.
      this.#voided ||= !this.#emitting;
      this.#context.abort();
    }
    // Later, so that an Observable which completes right after the last value taken succeeds.
    if (over) queueMicrotask(() => this.#inner?.unsubscribe());
  }

  /** Whether the handler may have ended only because its signal told it to. */
  get #cutShort(): boolean {
    return this.#voided && this.#context.heeded;
  }

  #call(handler: Handler<T>): unknown {
    const result = handler(this.items, this.#context) as Generator | undefined;
    const isGenerator = !!result?.next &&
      /Generator]$/.test(Object.prototype.toString.call(result));
    return isGenerator ? pull(result) : result;
  }

  #accept(result: unknown): void {
    if (isThenable(result)) {
      result.then((value) => this.#accept(value), (error) => this.owner.failed(this, error));
    } else if (isObservable(result)) this.#follow(result);
    else if (this.#cutShort) this.owner.unfinished(this);
    else {
      this.#emit(result, undefined);
      this.owner.succeeded(this);
    }
  }

  #follow(results: Observable<unknown>): void {
    let conclude = () => this.owner.unfinished(this);
    this.#inner = results.subscribe({
      next: (value) => this.#emit(value, currentHold()),
      error: (error) => conclude = () => this.owner.failed(this, error),
      complete: () => {
        if (!this.#cutShort && !isCutOff()) conclude = () => this.owner.succeeded(this);
      },
    });
    this.#inner.add(() => conclude());
    if (this.owner.subscriber.closed) this.#inner.unsubscribe();
  }

  /** `inner` is the hold of a source inside the handler, such as `pull`. */
  #emit(result: unknown, inner: Hold | undefined): void {
    const { subscriber } = this.owner;
    this.#emitting = true;
    if (subscriber.closed) {
      // Acknowledging now would lose a result that was on its way to a publisher.
      if (result !== undefined) this.items.forEach(({ hold }) => hold?.abandon());
    } else if (this.items.length === 1 && !inner) emit(subscriber, result, this.items[0].hold);
    else {
      const holds = [...this.items.map(({ hold }) => hold), inner].filter((hold) => !!hold);
      emit(subscriber, result, holds.length > 0 ? new JointHold(holds) : undefined);
    }
    this.#emitting = false;
  }
}
