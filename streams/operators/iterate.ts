// `for await` on a source. The loop is a stage with one slot, so the backlog stays in the broker.
import type { Claim } from "../flow/claim.ts";
import { claimAt } from "../flow/claiming.ts";
import { stageLink } from "../flow/rxjs_internals.ts";
import type { Settlement } from "../flow/settlement.ts";
import { Deque } from "../support/deque.ts";
import { type Observable, Subscriber } from "../support/rx.ts";
import { Watch } from "../support/time.ts";

/** An Observable that can also be read with `for await`. */
export type MessageSource<T> = Observable<T> & AsyncIterable<T>;

export function iterable<T>(source: Observable<T>): MessageSource<T> {
  return Object.assign(source, { [Symbol.asyncIterator]: () => iterate(source) });
}

function iterate<T>(source: Observable<T>): AsyncIterator<T> {
  const waiting = new Deque<{ value: T; claim: Claim }>();
  const changes = new Watch();
  let failure: { error: unknown } | undefined;
  /** The claim on the value that the loop's body has. */
  let current: Claim | undefined;
  /** Deliveries that the loop has gone past without settling them. */
  const unsettled = new Set<Settlement>();
  const releaseCurrent = () => {
    const claim = current;
    current = undefined;
    for (const it of claim?.deliveries ?? []) if (!it.outcome) unsettled.add(it);
    claim?.countAsHandling(-1).release();
  };
  const stage = new Subscriber<T>({
    next(value) {
      waiting.push({ value, claim: claimAt(input, value).countAsHandling(1) });
      changes.check();
    },
    error: (error: unknown) => failure = { error },
    complete() {},
  });
  const input = stageLink(stage);
  source.subscribe(stage).add(() => changes.check());

  return {
    async next() {
      releaseCurrent();
      while (waiting.size > 0 || !stage.closed) {
        if (waiting.size === 0) await changes.until(() => waiting.size > 0 || stage.closed);
        const { value, claim } = waiting.shift() ?? {};
        if (claim?.lost || claim?.shuttingDown) claim.countAsHandling(-1).requeue();
        else if (claim) {
          releaseCurrent();
          current = claim;
          for (const delivery of claim.deliveries) {
            delivery.onOutcome(() =>
              claim === current ? releaseCurrent() : unsettled.delete(delivery)
            );
          }
          return { value: value as T };
        }
      }
      return failure ? Promise.reject(failure.error) : { done: true, value: undefined };
    },
    return(value) {
      stage.unsubscribe();
      releaseCurrent();
      for (const delivery of unsettled) delivery.requeue();
      for (const { claim } of waiting.drain()) claim.countAsHandling(-1).requeue();
      return Promise.resolve({ done: true, value });
    },
  };
}
