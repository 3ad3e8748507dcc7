import { claimAt, currentEmission } from "../flow/emission.ts";
import { during, endOf } from "../flow/downstream.ts";
import { settlementOf } from "../message/message.ts";
import { invalid } from "../support/errors.ts";
import { Observable, type OperatorFunction, Subscriber } from "../support/rx.ts";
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
    new Observable<R>((subscriber) => {
      const end = endOf(subscriber);
      const raise = (error: unknown) => during(undefined, () => subscriber.error(error));
      // A value that ends here has arrived, as it would have at a handler.
      const take = (value: T) => {
        if (currentEmission()?.ends.includes(end)) currentEmission()!.arrivals++;
        return claimAt(end, settlementOf(value));
      };
      const receive = (value: T) => {
        let result: U;
        try {
          result = fn(value);
        } catch (error) {
          return take(value).fail({ error, attempts: 1 }) || raise(error);
        }
        if (isThenable(result)) {
          // The fault is the program's, so parking message after message would be no help.
          result.then(undefined, () => {});
          take(value).giveBack();
          return raise(invalid(`${name}() is synchronous, but got a promise. Use handle().`));
        }
        const passed = pass(value, result);
        if (passed === DROP) take(value).done();
        else subscriber.next(passed);
      };
      source.subscribe(new StepSubscriber(subscriber, receive));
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
