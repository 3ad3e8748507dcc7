import { asyncScheduler, type OperatorFunction, type Subscription } from "../rx.ts";
import { checkIntegers } from "../errors.ts";
import type { Hold } from "../hold.ts";
import { MAX_DELAY } from "../time.ts";
import { type Emitted, type HandlerContext, type Item, Job } from "./job.ts";
import { type HandleOptions, scheduled, Scheduler } from "./scheduler.ts";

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
  checkIntegers({ size: options.size }, 1);
  checkIntegers({ within: options.within }, 0, MAX_DELAY);
  const call = (items: Item<T>[], context: HandlerContext) =>
    fn(items.map((item) => item.value), context);
  return scheduled(options, (subscriber) => new Batches(subscriber, options, call));
}

class Batches<T> extends Scheduler<T> {
  #filling = new Map<unknown, { items: Item<T>[]; places: number; timer: Subscription }>();
  /** How many places in their sources' windows the batches that are filling take. */
  #places = 0;
  #lastHold: Hold | undefined;

  protected place(item: Item<T>, key: unknown): void {
    const { size = 100, within = 1000 }: BatchOptions<T> = this.options;
    const { hold } = item;
    const batch = this.#filling.get(key) ??
      { items: [], places: 0, timer: asyncScheduler.schedule(() => this.#seal(key), within) };
    this.#filling.set(key, batch);
    const places = hold && hold !== this.#lastHold ? hold.weight : 0;
    this.#lastHold = hold;
    this.#places += places;
    batch.places += places;
    if (batch.items.push(item) >= size) this.#seal(key);
    else if (hold && this.#places >= hold.window.size) this.flush();
  }

  protected override flush(): void {
    for (const key of this.#filling.keys()) this.#seal(key);
  }

  #seal(key: unknown): void {
    const { items, places, timer } = this.#filling.get(key)!;
    this.#filling.delete(key);
    this.#places -= places;
    timer.unsubscribe();
    this.submit(new Job(this, key, items));
  }
}
