import { claimAt, emit } from "../flow/emission.ts";
import { during, endOf, Stage } from "../flow/downstream.ts";
import { Hold } from "../flow/window.ts";
import { type Delivery, envelopeOf, Message, settlementOf } from "../message/message.ts";
import { Observable, type OperatorFunction } from "../support/rx.ts";

/** What `acknowledge` emits for a value: a `Delivery` becomes a plain `Message`. */
export type Acknowledged<T> = T extends Delivery<infer B, infer K> ? Message<B, K>
  : T extends Delivery<infer B, infer K>[] ? Message<B, K>[]
  : T;

/**
 * Says that the work is done here. It acknowledges a delivery, an array of deliveries, or whatever
 * a handler's result was made from, and passes the value on. Any stock operator may follow, since
 * nothing that happens later can bring the message back.
 *
 * ```ts
 * import { lastValueFrom, toArray } from "rxjs";
 * import { acknowledge, connect, handle } from "@warren/rx";
 *
 * const bus = await connect("amqp://localhost");
 * const sizes = await lastValueFrom(
 *   bus.queue("jobs").consume({ limit: 10 })
 *     .pipe(handle((m) => m.bytes.length), acknowledge(), toArray()),
 * );
 * ```
 */
export function acknowledge<T>(): OperatorFunction<T, Acknowledged<T>> {
  return (source) =>
    new Observable<Acknowledged<T>>((subscriber) => {
      const output = endOf(subscriber);
      const stage: Stage<T> = new Stage<T>({
        next(value) {
          const claimed = claimAt(input, settlementOf(value));
          const isBatch = Array.isArray(value) && value.some(settlementOf);
          const plain = (isBatch ? value.map(settle) : settle(value)) as Acknowledged<T>;
          if (!claimed.own && !isBatch) claimed.owed.forEach((it) => it.acknowledge());
          // A place of its own keeps the backpressure, without delaying the acknowledgement.
          const window = claimed.holds.at(-1)?.window;
          claimed.release();
          if (window) emit(subscriber, output, plain, new Hold(window));
          else during(undefined, () => subscriber.next(plain));
        },
        error: (error: unknown) => subscriber.error(error),
        complete: () => subscriber.complete(),
      });
      stage.output = output;
      const input = endOf(stage);
      subscriber.add(stage);
      source.subscribe(stage);
    });
}

function settle(value: unknown): unknown {
  const { settlement, ...envelope } = envelopeOf(value) ?? {} as never;
  if (!settlement) return value;
  settlement.acknowledge();
  return new Message((value as Message<unknown>).body, envelope);
}
