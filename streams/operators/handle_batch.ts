import { checkIntegers } from "../errors.ts";
import { MAX_DELAY } from "../time.ts";
import type { OperatorFunction } from "../rx.ts";
import type { Emitted, Handler, HandlerContext } from "./job.ts";
import { type HandleOptions, schedule } from "./scheduler.ts";

/** Options for {@link handleBatch}. With `by`, each batch holds values of one key. */
export interface BatchOptions<T> extends HandleOptions<T> {
  /** The most values in a batch. Default: 100. */
  size?: number;
  /** The most milliseconds that a value waits for its batch to fill. Default: 1000. */
  within?: number;
}

/**
 * Like {@link handle}, for arrays. A batch goes at `size` values, after `within`, when it holds
 * its source's whole window, or when the source ends.
 *
 * A batch that fails is halved until the bad values stand alone; only those use up their attempts
 * and are parked. `fn` therefore sees some values again, so it should be all or nothing.
 */
export function handleBatch<T, R>(
  fn: (values: T[], context: HandlerContext) => R,
  options: BatchOptions<T> = {},
): OperatorFunction<T, Emitted<R>> {
  const { size = 100, within = 1000 } = options;
  checkIntegers({ size }, 1);
  checkIntegers({ within }, 0, MAX_DELAY);
  const handler: Handler<T> = (items, context) => fn(items.map((item) => item.value), context);
  return schedule({ handler, size, within }, options);
}
