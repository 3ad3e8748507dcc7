import { setImmediate } from "node:timers/promises";
import { Observable, type Subscriber } from "./rx.ts";
import { checkIntegers } from "./errors.ts";
import { emit, Hold, PREFETCH, Window } from "./hold.ts";

/** Options for {@link pull}. */
export interface PullOptions {
  /** The size of the window: how many values may be held downstream at once. Default: 256. */
  prefetch?: number;
}

/**
 * Like `from`, but reads only as fast as the Warren operators and publishers downstream finish
 * their work. Unsubscribing ends the iterator or cancels the stream.
 */
export function pull<T>(
  source: Iterable<T> | AsyncIterable<T> | ReadableStream<T>,
  { prefetch = PREFETCH }: PullOptions = {},
): Observable<T> {
  checkIntegers({ prefetch }, 1);
  return new Observable((subscriber) => {
    const iterator = iteratorOf(source);
    let exhausted = false;
    const window = new Window(prefetch);
    // Nothing interrupts it, so operators need keep no watch on it.
    window.interrupted.complete();
    read(iterator, window, subscriber, () => exhausted = true)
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
  window: Window,
  subscriber: Subscriber<T>,
  onEnd: () => void,
): Promise<unknown> {
  for (let count = 1; !subscriber.closed; count++) {
    const step = iterator.next();
    const { done, value } = step instanceof Promise ? await step : step;
    if (done) return onEnd();
    emit(subscriber, value, new Hold(window));
    if (!window.hasRoom()) await window.until(window.hasRoom);
    // A source that nothing holds would otherwise starve heartbeats and timers.
    if (count % 4096 === 0) await setImmediate();
  }
}
