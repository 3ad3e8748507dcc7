import type { OperatorFunction } from "../support/rx.ts";
import type { HandlerContext } from "./job.ts";
import type { HandleOptions } from "./options.ts";
import type { Emitted, Trackable } from "./result.ts";
import { schedule } from "./scheduler.ts";

/**
 * Runs `fn` for each value and emits its result, holding the source back meanwhile. `fn` may return
 * a value, a promise, or an Observable, whose completion is success. It may also be a generator.
 * Promises in an array or object that it returns are waited for.
 *
 * A delivery is acknowledged when `fn` has succeeded and whatever its result reached is done. If
 * `fn` keeps throwing, the delivery is parked and the stream goes on; any other stream errors.
 * When the source ends, the work that was accepted is finished first. On unsubscribe, waiting
 * deliveries go back to their queue and running calls see their `signal` abort.
 *
 * ```ts
 * import { connect, handle, text } from "@warren/rx";
 *
 * const bus = await connect("amqp://localhost");
 * bus.queue("pages", { codec: text }).consume()
 *   .pipe(handle(async (m, { signal }) => (await fetch(m.body, { signal })).text(), { rate: 10 }))
 *   .subscribe(bus.queue("fetched").publisher());
 * ```
 */
export function handle<T, R>(
  fn: ((value: T, context: HandlerContext) => R) & Trackable<R>,
  options: HandleOptions<T> = {},
): OperatorFunction<T, Emitted<R>> {
  return schedule({ handler: (items, context) => fn(items[0].value, context) }, options);
}
