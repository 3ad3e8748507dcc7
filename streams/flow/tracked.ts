// The Observable that Warren's sources and operators return. Its `pipe`, `subscribe` and `forEach`
// are Warren's own, so Warren knows which Observer is the program's and which is an operator's.
import { isObservable, Observable, type OperatorFunction } from "../support/rx.ts";
import type { Operator, Subscriber, Subscription } from "../support/rx.ts";
import { isThenable } from "../support/values.ts";
import { Branches } from "./branches.ts";
import { currentEmission } from "./emission.ts";
import { isSubscriber, linkOf, onBehalfOf, subscriberFor } from "./rxjs_internals.ts";

export class TrackedObservable<T> extends Observable<T> {
  #operatorOutput: (() => Branches | undefined) | undefined;

  /** `operatorOutput` is given if this is the input of an operator, and tells where that emits. */
  constructor(
    subscribe: (subscriber: Subscriber<T>) => (() => void) | Subscription | void,
    operatorOutput?: () => Branches | undefined,
  ) {
    super(subscribe);
    this.#operatorOutput = operatorOutput;
  }

  override pipe(...operators: OperatorFunction<never, unknown>[]): Observable<never> {
    return operators.reduce(applyOperator, this as Observable<unknown>) as Observable<never>;
  }

  /** Stock operators call this, so they are tracked even in RxJS's own `pipe`, as after merge(). */
  override lift<R>(operator?: Operator<T, R>): Observable<R> {
    const lift = (source: Observable<T>) => Observable.prototype.lift.call(source, operator);
    // A ConnectableObservable borrows this method from its source.
    return (this instanceof TrackedObservable ? applyOperator(this, lift) : lift(this)) as never;
  }

  override subscribe(...callbacks: unknown[]): Subscription {
    const [given] = callbacks;
    const subscriber = isSubscriber(given) ? given : subscriberFor(...callbacks);
    const link = () => linkOf(subscriber, subscriber === given ? "subscriber" : "callbacks");
    if (this.#operatorOutput) onBehalfOf(this.#operatorOutput(), link);
    else link();
    return super.subscribe(subscriber);
  }

  /** Unlike RxJS's own, it waits for the promises that `callback` returns, and rejects with them. */
  override forEach(callback: (value: T) => unknown): Promise<void> {
    return new Promise((resolve, reject) => {
      const running = new Set<Promise<unknown>>();
      const fail = (error: unknown) => {
        subscriber.error(error);
        reject(error);
      };
      const next = (value: T) => {
        try {
          const result = callback(value);
          if (!isThenable(result)) return result;
          currentEmission()?.parkOnRejection(result);
          const ended: Promise<unknown> = Promise.resolve(result)
            .then(() => running.delete(ended), fail);
          running.add(ended);
          return result;
        } catch (error) {
          fail(error);
        }
      };
      const complete = () => running.size > 0 ? Promise.all(running).then(done) : done();
      const done = () => resolve();
      const subscriber = subscriberFor({ next, error: reject, complete });
      onBehalfOf(undefined, () => linkOf(subscriber, "callbacks"));
      this.subscribe(subscriber);
    });
  }
}

/** Applies an operator so that whatever it subscribes to its input is known to lead to its output. */
function applyOperator(
  source: Observable<unknown>,
  operator: OperatorFunction<never, unknown>,
): Observable<unknown> {
  let latest: Branches | undefined;
  const input = source instanceof TrackedObservable
    ? new TrackedObservable((subscriber) => source.subscribe(subscriber), () => latest)
    : source;
  const output = operator(input as Observable<never>);
  // Wrapping would hide the connect() method of what publish() and multicast() return.
  if (!isObservable(output) || "connect" in output) return output;
  return new TrackedObservable((subscriber) => {
    const [earlier, link] = [latest, linkOf(subscriber)];
    const own = latest = new Branches(earlier).add(link);
    onBehalfOf(own, () => output.subscribe(subscriber));
    // If the operator didn't subscribe again, as share() doesn't, this is a branch of the earlier.
    if (earlier?.inUse && !own.inUse) latest = earlier.add(link);
  });
}
