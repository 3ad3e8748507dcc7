import type { OperatorFunction } from "../support/rx.ts";
import { DROP, step } from "./step.ts";

/** Keeps the values that a type guard accepts, narrowed, and acknowledges the other deliveries. */
export function where<T, S extends T>(predicate: (value: T) => value is S): OperatorFunction<T, S>;
/**
 * Like `filter`, but acknowledges the deliveries that it drops. If `predicate` throws, a delivery
 * is parked and the stream goes on; any other stream errors.
 *
 * ```ts
 * import { connect, handle, json, where } from "@warren/rx";
 *
 * const bus = await connect("amqp://localhost");
 * bus.queue("orders", { codec: json<{ total: number }>() }).consume()
 *   .pipe(where((m) => m.body.total > 100), handle((m) => console.log("Review", m.body)))
 *   .subscribe();
 * ```
 */
export function where<T>(predicate: (value: T) => boolean): OperatorFunction<T, T>;
export function where<T>(predicate: (value: T) => boolean): OperatorFunction<T, T> {
  return step("where", predicate, (value, keep) => keep ? value : DROP);
}
