import type { Delivery } from "../message/message.ts";
import type { OperatorFunction } from "../support/rx.ts";
import type { Handler, HandlerContext } from "./job.ts";
import type { HandleOptions } from "./options.ts";
import type { Emitted, Trackable } from "./result.ts";
import { schedule } from "./scheduler.ts";

/**
 * Like {@link handle}, for tickers: while `fn` is busy, only the newest value for each `by` is
 * kept, and keys take turns. It never slows its source. Because it drops values, it refuses a
 * `Delivery`: use it on `listen()`. `close()` waits for a call that is running.
 *
 * ```text
 * source  -a-b-c-------d----|
 * fn       [--a--][--c--][--d--]
 * ```
 */
export function handleLatest<T, R>(
  fn:
    & ((value: T, context: HandlerContext) => R)
    & Trackable<R>
    & ([T] extends [Delivery<unknown>] ? "handleLatest() drops values, so it refuses a Delivery"
      : unknown),
  options: HandleOptions<T> = {},
): OperatorFunction<T, Emitted<R>> {
  const handler: Handler<T> = (items, context) => fn(items[0].value, context);
  return schedule({ handler, latest: true }, options);
}
