// `for await` on a source. The loop is a stage with one slot, so the backlog stays in the broker.
import type { Claim } from "../flow/claim.ts";
import { claimAt } from "../flow/emission.ts";
import { endOf, Stage } from "../flow/downstream.ts";
import type { Settlement } from "../flow/settlement.ts";
import { settlementOf } from "../message/message.ts";
import { Deque } from "../support/deque.ts";
import type { Observable } from "../support/rx.ts";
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
  let had: Settlement[] = [];
  const letGo = (claimed: Claim | undefined, unfinished = false) => {
    if (!claimed) return;
    if (claimed === current) current = undefined;
    claimed.countAsHandling(-1);
    if (unfinished) claimed.giveBack();
    else claimed.release();
  };
  const stage: Stage<T> = new Stage<T>({
    next(value) {
      const claimed = claimAt(input, settlementOf(value)).countAsHandling(1);
      waiting.push([value, claimed]);
      changes.check();
    },
    error: (error: unknown) => failure = { error },
    complete() {},
  });
  const input = endOf(stage);
  source.subscribe(stage).add(() => changes.check());

  return {
    async next() {
      letGo(current);
      while (true) {
        await changes.until(() => waiting.size > 0 || stage.closed);
        if (waiting.size === 0 && !stage.closed) continue;
        const [value, claimed] = waiting.shift() ?? [];
        if (!claimed) return failure ? Promise.reject(failure.error) : { done: true, value };
        if (claimed.lost || claimed.draining) letGo(claimed, true);
        else {
          letGo(current);
          current = claimed;
          if (claimed.own) {
            claimed.own.onVerdict = () => claimed === current && letGo(claimed);
            if (had.push(claimed.own) % 512 === 0) {
              had = had.filter((it) => !it.settled && !it.lost);
            }
          }
          return { value: value as T };
        }
      }
    },
    return(value) {
      stage.unsubscribe();
      letGo(current);
      for (const settlement of had) settlement.giveBack();
      for (const [, claimed] of waiting.drain()) letGo(claimed, true);
      return Promise.resolve({ done: true, value });
    },
  };
}
