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
  const waiting = new Deque<[T, Claim]>();
  const changes = new Watch();
  let failure: { error: unknown } | undefined;
  /** The claim on the value that the loop's body has. */
  let current: Claim | undefined;
  /** The deliveries that the loop has had, and may not have settled. */
  let yielded: Settlement[] = [];
  const release = (claim: Claim | undefined, unfinished = false) => {
    if (!claim) return;
    if (claim === current) current = undefined;
    claim.countAsHandling(-1);
    if (unfinished) claim.giveBack();
    else claim.release();
  };
  const stage = new Subscriber<T>({
    next(value) {
      const claim = claimAt(input, value).countAsHandling(1);
      waiting.push([value, claim]);
      changes.check();
    },
    error: (error: unknown) => failure = { error },
    complete() {},
  });
  const input = stageLink(stage);
  source.subscribe(stage).add(() => changes.check());

  return {
    async next() {
      release(current);
      while (true) {
        await changes.until(() => waiting.size > 0 || stage.closed);
        if (waiting.size === 0 && !stage.closed) continue;
        const [value, claim] = waiting.shift() ?? [];
        if (!claim) return failure ? Promise.reject(failure.error) : { done: true, value };
        if (claim.lost || claim.draining) release(claim, true);
        else {
          release(current);
          current = claim;
          for (const delivery of claim.toAcknowledge) {
            delivery.onOutcome = () => claim === current && release(claim);
            if (yielded.push(delivery) % 512 === 0) {
              yielded = yielded.filter((it) => !it.settled && !it.lost);
            }
          }
          return { value: value as T };
        }
      }
    },
    return(value) {
      stage.unsubscribe();
      release(current);
      for (const settlement of yielded) settlement.giveBack();
      for (const [, claim] of waiting.drain()) release(claim, true);
      return Promise.resolve({ done: true, value });
    },
  };
}
