import type { OperatorFunction } from "../rx.ts";
import { ticketOf } from "../message.ts";
import { ACKED } from "../ticket.ts";
import { step } from "./step.ts";

/** Keeps the values that a type guard accepts, narrowed, and acknowledges the other deliveries. */
export function where<T, S extends T>(predicate: (value: T) => value is S): OperatorFunction<T, S>;
/**
 * Like `filter`, but acknowledges the deliveries that it drops. If `predicate` throws, a delivery
 * is parked and the stream goes on; any other stream errors.
 */
export function where<T>(predicate: (value: T) => boolean): OperatorFunction<T, T>;
export function where<T>(predicate: (value: T) => boolean): OperatorFunction<T, T> {
  return step("where", predicate, (value, keep, subscriber) => {
    if (keep) return subscriber.next(value);
    ticketOf(value)?.decide(ACKED);
  });
}
