import { checkIntegers } from "../support/errors.ts";
import { MAX_DELAY } from "../support/time.ts";
import type { OperatorFunction } from "../support/rx.ts";
import type { Handler, HandlerContext } from "./job.ts";
import type { HandleOptions } from "./options.ts";
import type { Emitted, Trackable } from "./result.ts";
import { schedule } from "./scheduler.ts";

/** Options for {@link handleBatch}. With `by`, each batch holds values of one key. */
export interface BatchOptions<T> extends HandleOptions<T> {
  /** The most values in a batch. Default: 100. */
  size?: number;
  /** The most milliseconds that a value waits for its batch to fill. Default: 1000. */
  within?: number;
}

/**
 * Like {@link handle}, for arrays. A batch goes at `size` values, after `within`, when the
 * waiting values fill their source's window, or when the source ends.
 *
 * A batch that fails is halved until the bad values stand alone; only those use up their attempts
 * and are parked. `fn` therefore sees some values again, so it should be all or nothing.
 *
 * ```ts
 * import { connect, handleBatch } from "@warren/rx";
 *
 * const bus = await connect("amqp://localhost");
 * bus.queue("rows").consume()
 *   .pipe(handleBatch((rows) => console.table(rows), { size: 500, within: 200 }))
 *   .subscribe();
 * ```
 */
export function handleBatch<T, R>(
  fn: ((values: T[], context: HandlerContext) => R) & Trackable<R>,
  options: BatchOptions<T> = {},
): OperatorFunction<T, Emitted<R>> {
  const { size = 100, within = 1000 } = options;
  checkIntegers({ size }, 1);
  checkIntegers({ within }, 0, MAX_DELAY);
  const handler: Handler<T> = (items, context) => fn(items.map((item) => item.value), context);
  return schedule({ handler, size, within }, options);
}
