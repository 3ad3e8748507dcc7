import { Claim } from "../flow/claim.ts";
import { claimAt } from "../flow/claiming.ts";
import { currentEmission, Emission, outsideEmission } from "../flow/emission.ts";
import { HandlerCall, isCompletingForClose } from "../flow/handler_call.ts";
import type { Link } from "../flow/link.ts";
import { stageLink } from "../flow/rxjs_internals.ts";
import { raiseUntracked } from "../flow/untracked.ts";
import type { Origin } from "../flow/window.ts";
import { WarrenError } from "../support/errors.ts";
import { isObservable, type Observable, Subscriber, type Subscription } from "../support/rx.ts";
import { isThenable } from "../support/values.ts";
import type { Item, KeyQueue } from "./key_queues.ts";
import { finish, NeverRun, unfold } from "./result.ts";

/** What a handler gets beside its value. */
export interface HandlerContext {
  /**
   * Aborts when the attempt has timed out, or the work is void: its channel is lost, its subscriber
   * gone or the bus closed. A handler that uses it may then return early, and its delivery is not
   * acknowledged.
   */
  readonly signal: AbortSignal;
  /** Which try this is, from 1. */
  readonly attempt: number;
}

export type Handler<T> = (items: Item<T>[], context: HandlerContext) => unknown;

/** Who hears how a job ended. Exactly one of the three is called. */
export interface JobOwner<T> {
  readonly subscriber: Subscriber<unknown>;
  readonly output: Link;
  succeeded(job: Job<T>): void;
  failed(job: Job<T>, error: unknown): void;
  unfinished(job: Job<T>): void;
}

/** An AbortController costs more than a message, so one is made only for a handler that asks. */
class Attempt {
  /** A property of its own, so that `{ ...context }` asks for it too. */
  readonly signal = undefined;
  #signalRead = false;
  #controller: AbortController | undefined;

  static #lazy: ProxyHandler<Attempt> = {
    get(target, name) {
      if (name !== "signal") return Reflect.get(target, name);
      target.#signalRead = true;
      return (target.#controller ??= new AbortController()).signal;
    },
  };

  constructor(readonly attempt: number) {}

  /** What the handler gets. Defining a getter on each would take ten times as long. */
  get context(): HandlerContext {
    return new Proxy(this, Attempt.#lazy) as unknown as HandlerContext;
  }

  /** Whether the handler has asked for the signal. */
  get signalRead(): boolean {
    return this.#signalRead;
  }

  abort(reason?: unknown): void {
    (this.#controller ??= new AbortController()).abort(reason);
  }
}

/** One call of a handler, on a value or a batch. It emits the results under their inputs' claims. */
export class Job<T> {
  /** When the call began, if it didn't end at once. */
  startedAt = 0;
  /** Set during the wait before the next attempt, for which the job keeps its slot. */
  cancelBackoff: (() => void) | undefined;
  #attempt: Attempt;
  #inner: Subscription | undefined;
  #results = 0;
  #emitting = false;
  #abandoned = false;
  #call: HandlerCall;
  /** Tells the middleware that is waiting for the attempt that it has timed out. */
  #rejectForMiddleware: ((error: unknown) => void) | undefined;

  constructor(readonly owner: JobOwner<T>, readonly queue: KeyQueue<T>, readonly items: Item<T>[]) {
    this.#attempt = new Attempt(items[0].attempt);
    this.#call = new HandlerCall(
      items.length === 1 ? items[0].claim : Claim.join(items.map((it) => it.claim)),
    );
  }

  /** Undefined once the call has ended. */
  get claim(): Claim | undefined {
    return this.#call.claim;
  }

  run(handler: Handler<T>): void {
    const { holds, deliveries } = this.claim!;
    for (const delivery of deliveries) delivery.noteAttempt(this.#attempt.attempt);
    const call = () => this.#call.run(() => unfold(handler(this.items, this.#attempt.context)));
    const middleware = holds[0]?.window.origin?.middleware;
    // A handler must behave the same whether or not it had to wait for a slot.
    outsideEmission(() => {
      if (middleware) return this.#runWithin(middleware, call);
      let result: unknown;
      try {
        result = call();
      } catch (error) {
        return this.#fail(error);
      }
      this.#accept(result);
    });
  }

  /**
   * The job ends only when the middleware has, and a plain result is emitted only then. An Observable
   * is subscribed to inside the middleware, so that it runs in that code's context.
   */
  #runWithin(middleware: NonNullable<Origin["middleware"]>, call: () => unknown): void {
    let [isStream, wasCutShort] = [false, false];
    const cutShort = () => new WarrenError("ABORTED", "The handler's attempt was cut short.");
    const attempt = async () => {
      if (!this.claim) throw cutShort();
      const returned = call();
      const result = isThenable(returned) ? await returned : returned;
      isStream = isObservable(result) && !!this.claim;
      const completed = !isStream ||
        await new Promise((end, fail) => this.#follow(result as Observable<unknown>, end, fail));
      wasCutShort = !completed || this.#endedEarly;
      if (wasCutShort) throw cutShort();
      return isStream ? undefined : result;
    };
    const run = () =>
      new Promise((resolve, reject) => {
        this.#rejectForMiddleware = reject;
        attempt().then(resolve, reject);
      });
    const messages = this.claim!.holds.flatMap((hold) => hold.message ?? []);
    this.#call.run(() => middleware(messages, run)).then(
      (result) => isStream ? this.#conclude(true) : this.#accept(result),
      (error) => wasCutShort ? this.#conclude(false) : this.#fail(error),
    );
  }

  /** Fails the attempt, whatever the handler goes on to do. */
  timeOut(error: unknown): void {
    const inner = this.#inner;
    if (!this.#end()) return;
    this.#attempt.abort(error);
    this.#rejectForMiddleware?.(error);
    inner?.unsubscribe();
    this.owner.failed(this, error);
  }

  /** Tells the handler if its work has become void. */
  interrupt(): void {
    const closed = ({ claim }: Item<T>) => claim.holds.some((it) => it.window.state === "closed");
    const over = this.owner.subscriber.closed || this.items.every(closed);
    if (over || this.items.every(({ claim }) => claim.lost)) {
      // A subscriber that leaves on getting this job's own result, as take(1) does, voids nothing.
      this.#abandoned ||= !this.#emitting;
      this.#attempt.abort();
    }
    // Later, so that an Observable which completes right after the last value taken succeeds.
    if (over) queueMicrotask(() => this.#inner?.unsubscribe());
  }

  /** Whether the handler may have ended only because it was told to, or lost what it waited for. */
  get #endedEarly(): boolean {
    return this.#call.cutShort || (this.#abandoned && this.#attempt.signalRead);
  }

  /** Tells whether the call was still under way. */
  #end(): boolean {
    if (!this.claim) return false;
    if (this.items.length > 1) this.claim.release();
    this.#call.end();
    return true;
  }

  #conclude(done: boolean): void {
    if (!this.#end()) return;
    if (done && !this.#endedEarly) this.owner.succeeded(this);
    else this.owner.unfinished(this);
  }

  #fail(error: unknown): void {
    if (error instanceof NeverRun && this.claim) raiseUntracked(this.owner.output, "neverRun");
    if (this.#end()) this.owner.failed(this, error);
  }

  #accept(result: unknown): void {
    if (!this.claim) return;
    if (isThenable(result)) {
      result.then((value) => this.#accept(value), (error) => this.#fail(error));
    } else if (isObservable(result)) {
      this.#follow(result, (completed) => this.#conclude(completed), (error) => this.#fail(error));
    } else {
      // A handler that has parked or requeued its message, and returns nothing, has no result.
      const gaveUp = result === undefined && this.claim.isGivenUp;
      if (!this.#endedEarly && !gaveUp) this.#emit(result);
      this.#conclude(true);
    }
  }

  /** Emits the values of a handler's Observable. `onEnd` hears whether it completed or was stopped. */
  #follow(
    results: Observable<unknown>,
    onEnd: (completed: boolean) => void,
    onError: (error: unknown) => void,
  ): void {
    const startedWhileClosing = isCompletingForClose();
    let conclude = () => onEnd(false);
    // Values that are promises, and those behind them, wait here in their order.
    let waiting: Promise<unknown> | undefined;
    let subscribing = true;
    const stage: Subscriber<unknown> = new Subscriber({
      next: (given) => {
        const inner = currentEmission()?.ends.includes(link) ? claimAt(link, undefined) : undefined;
        const value = finish(given);
        // An iterator keeps its order, but an Observable that emits later may be running a race.
        const racing = !subscribing && (!inner || inner.holds.some((hold) => hold.message));
        if (!waiting && !isThenable(value)) return this.#emit(value, inner, racing);
        const ready = Promise.resolve(value);
        ready.catch(() => {});
        waiting = Promise.resolve(waiting).then(() => ready).then(
          (value) => this.#emit(value, inner, racing),
          (error) => {
            inner?.requeue();
            onError(error);
            stage.unsubscribe();
          },
        );
      },
      error: (error: unknown) => conclude = () => onError(error),
      complete: () => {
        if (!isCompletingForClose() || startedWhileClosing) conclude = () => onEnd(true);
      },
    });
    const link = stageLink(stage);
    this.#inner = stage;
    this.#call.run(() => results.subscribe(stage));
    subscribing = false;
    stage.add(() => waiting ? void waiting.then(() => conclude()) : conclude());
    if (this.owner.subscriber.closed) stage.unsubscribe();
  }

  /** `inner` is the claim that a source or stage inside the handler emitted the value under. */
  #emit(result: unknown, inner?: Claim, racing = false): void {
    if (!this.claim) return inner?.requeue();
    const joint = inner && Claim.join([this.claim, inner]);
    this.#emitting = true;
    const place = { index: this.#results++, isUnordered: racing };
    new Emission(this.owner.output, joint ?? this.claim, place).emitResult(result);
    this.#emitting = false;
    joint?.release();
    inner?.release();
  }
}
