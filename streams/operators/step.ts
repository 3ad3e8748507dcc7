import { claimAt } from "../flow/claiming.ts";
import { outsideEmission } from "../flow/emission.ts";
import { linkOf, subscribeLink } from "../flow/rxjs_internals.ts";
import { TrackedObservable } from "../flow/tracked.ts";
import { invalid } from "../support/errors.ts";
import { type OperatorFunction, Subscriber } from "../support/rx.ts";
import { isThenable } from "../support/values.ts";

/** What a step gives for a value whose work ends there. */
export const DROP: unique symbol = Symbol("drop");

/**
 * A synchronous operator that runs the user's `fn`, and emits what `pass` makes of the result. A
 * throw parks a delivery, and errors any other stream.
 */
export function step<T, U, R>(
  name: string,
  fn: (value: T) => U,
  pass: (value: T, result: U) => R | typeof DROP,
): OperatorFunction<T, R> {
  return (source) =>
    new TrackedObservable<R>((subscriber) => {
      const raise = (error: unknown) => outsideEmission(() => subscriber.error(error));
      const receive = (value: T) => {
        let result: U;
        try {
          result = fn(value);
        } catch (error) {
          return claimAt(link, value).fail({ error, attempts: 1 }) || raise(error);
        }
        if (isThenable(result)) {
          // The fault is the program's, so parking message after message would be no help.
          result.then(undefined, () => {});
          claimAt(link, value).requeue();
          return raise(invalid(`${name}() is synchronous, but got a promise. Use handle().`));
        }
        const passed = pass(value, result);
        if (passed === DROP) claimAt(link, value).done();
        else subscriber.next(passed);
      };
      const link = linkOf(new StepSubscriber(subscriber, receive));
      subscribeLink(source, link);
    });
}

/** It has the next operator as its destination, as a stock operator's Subscriber does. */
class StepSubscriber<T> extends Subscriber<T> {
  constructor(destination: Subscriber<never>, readonly receive: (value: T) => void) {
    super(destination as Subscriber<unknown>);
  }

  protected override _next(value: T): void {
    this.receive(value);
  }
}
