import { emit } from "../flow/claiming.ts";
import { linkOf } from "../flow/rxjs_internals.ts";
import { TrackedObservable } from "../flow/tracked.ts";
import { DEFAULT_WINDOW, Hold, PrefetchWindow } from "../flow/window.ts";
import { checkIntegers } from "../support/errors.ts";
import type { Observable, Subscriber } from "../support/rx.ts";
import { yieldIfOverdue } from "../support/time.ts";
import { isThenable } from "../support/values.ts";

/** Options for {@link pull}. */
export interface PullOptions {
  /** The size of the window: how many values may be held downstream at once. Default: 256. */
  prefetch?: number;
}

/**
 * Like `from`, but reads only as fast as the Warren operators and publishers downstream finish
 * their work. Unsubscribing ends the iterator or cancels the stream.
 *
 * ```ts
 * import { connect, pull } from "@warren/rx";
 *
 * await using bus = await connect("amqp://localhost");
 * const publisher = bus.queue("jobs").publisher();
 * pull(Array(1_000_000).keys()).subscribe(publisher);
 * await publisher.done;
 * ```
 */
export function pull<T>(
  source: Iterable<T> | AsyncIterable<T> | ReadableStream<T>,
  { prefetch = DEFAULT_WINDOW }: PullOptions = {},
): Observable<T> {
  checkIntegers({ prefetch }, 1);
  return new TrackedObservable((subscriber) => {
    const iterator = iteratorOf(source);
    let exhausted = false;
    read(iterator, new PrefetchWindow(prefetch), subscriber, () => exhausted = true)
      .then(() => subscriber.complete(), (error) => subscriber.error(error));
    // Later, since a generator can't be ended from within its own step.
    return () =>
      void Promise.resolve().then(() => exhausted || iterator.return?.()).catch(() => {});
  });
}

function iteratorOf<T>(
  source: Iterable<T> | AsyncIterable<T> | ReadableStream<T>,
): Iterator<T> | AsyncIterator<T> {
  if (Symbol.iterator in Object(source)) return (source as Iterable<T>)[Symbol.iterator]();
  if (source instanceof ReadableStream) {
    // Unlike the stream's own iterator, a reader can be cancelled while a read is pending.
    const reader = source.getReader();
    return {
      next: () => reader.read() as Promise<IteratorResult<T>>,
      return: () => reader.cancel().then(() => ({ done: true, value: undefined })),
    };
  }
  return (source as AsyncIterable<T>)[Symbol.asyncIterator]();
}

async function read<T>(
  iterator: Iterator<T> | AsyncIterator<T>,
  window: PrefetchWindow,
  subscriber: Subscriber<T>,
  onEnd: () => void,
): Promise<unknown> {
  const first = linkOf(subscriber);
  while (!subscriber.closed) {
    const step = iterator.next();
    const { done, value } = isThenable(step) ? await step : step;
    if (done) return onEnd();
    emit(first, value, new Hold(window));
    if (!window.hasRoom()) await window.until(window.hasRoom);
    // A source that nothing holds would otherwise starve heartbeats and timers.
    const pause = yieldIfOverdue();
    if (pause) await pause;
  }
}
