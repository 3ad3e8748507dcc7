import {
  Observable,
  type Observer,
  type OperatorFunction,
  Subscriber,
  type Subscription,
} from "../rx.ts";
import { invalid } from "../errors.ts";
import { currentHold } from "../hold.ts";
import { holdOf } from "../message.ts";

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === "function";
}

/**
 * A synchronous operator that runs the user's `fn` and hands its result to `pass`. A throw parks
 * a delivery, and errors any other stream.
 */
export function step<T, U, R>(
  name: string,
  fn: (value: T) => U,
  pass: (value: T, result: U, subscriber: Subscriber<R>) => void,
): OperatorFunction<T, R> {
  return (source) =>
    new Observable((subscriber) => {
      subscribeWithin(source, subscriber, {
        next(value) {
          const hold = holdOf(value);
          let result: U;
          try {
            result = fn(value);
          } catch (error) {
            if (!hold?.fail(error, 1)) subscriber.error(error);
            return;
          }
          if (!isThenable(result)) return pass(value, result, subscriber);
          // The fault is the program's, so parking message after message would be no help.
          result.then(undefined, () => {});
          hold?.abandon();
          subscriber.error(invalid(`${name}() is synchronous, but got a promise. Use handle().`));
        },
        error: (error) => subscriber.error(error),
        complete: () => subscriber.complete(),
      });
    });
}

/** Subscribes so that even a source that emits synchronously stops when `parent` is closed. */
export function subscribeWithin<T>(
  source: Observable<T>,
  parent: Subscription,
  observer: Observer<T>,
): void {
  const subscriber = new Subscriber({
    ...observer,
    error(error: unknown) {
      // If a stock operator threw on the way here, the value being emitted was never handled.
      currentHold()?.abandon();
      observer.error(error);
    },
  });
  parent.add(subscriber);
  source.subscribe(subscriber);
}
