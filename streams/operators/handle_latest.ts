import type { OperatorFunction } from "../rx.ts";
import { invalid } from "../errors.ts";
import { currentHold, Hold } from "../hold.ts";
import { type Delivery, ticketOf } from "../message.ts";
import { type Emitted, type HandlerContext, type Item, Job } from "./job.ts";
import { type HandleOptions, scheduled, Scheduler } from "./scheduler.ts";

/**
 * Like {@link handle}, for tickers: while `fn` is busy, only the newest value for each `by` is
 * kept, and keys take turns. It never slows its source. Because it drops values, it refuses a
 * `Delivery`: use it on `listen()`.
 *
 * ```text
 * source  -a-b-c-------d----|
 * fn       [--a--][--c--][--d--]
 * ```
 */
export function handleLatest<T, R>(
  fn: (value: T, context: HandlerContext) => R,
  options: HandleOptions<T> = {},
): [T] extends [Delivery<unknown>] ? "handleLatest() drops values, so it refuses a Delivery"
  : OperatorFunction<T, Emitted<R>> {
  const call = (items: Item<T>[], context: HandlerContext) => fn(items[0].value, context);
  return scheduled(options, (subscriber) => new Latest(subscriber, options, call)) as never;
}

class Latest<T> extends Scheduler<T> {
  #waiting = new Map<unknown, Job<T>>();

  /** A hold that takes no place: it slows nothing, but `close()` waits for the handler. */
  protected override take(value: T): Hold | undefined {
    const ticket = ticketOf(value);
    if (ticket) {
      ticket.abandon();
      const error = invalid("handleLatest() drops values, so it refuses a Delivery. Use listen().");
      this.stop(() => this.subscriber.error(error));
    }
    const emission = currentHold();
    if (!emission) return undefined;
    const hold = new Hold(emission.window, 0);
    hold.message = emission.message;
    return hold.retain();
  }

  protected place(item: Item<T>, key: unknown): void {
    const waiting = this.#waiting.get(key);
    if (waiting?.items.length) {
      this.release(waiting.items[0]);
      waiting.items[0] = item;
      return;
    }
    const job = new Job(this, key, [item]);
    this.#waiting.set(key, job);
    this.submit(job);
  }

  protected override started(job: Job<T>): void {
    this.#waiting.delete(job.key);
  }
}
