import { claimAt, emit } from "../flow/claiming.ts";
import { outsideEmission } from "../flow/emission.ts";
import { linkOf, stageLink, subscribeLink } from "../flow/rxjs_internals.ts";
import { TrackedObservable } from "../flow/tracked.ts";
import { Hold } from "../flow/window.ts";
import { type Delivery, envelopeOf, Message } from "../message/message.ts";
import { type OperatorFunction, Subscriber } from "../support/rx.ts";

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
    new TrackedObservable<Acknowledged<T>>((subscriber) => {
      const output = linkOf(subscriber);
      const stage = new Subscriber<T>({
        next(value) {
          const claim = claimAt(input, value);
          for (const delivery of claim.deliveries) delivery.acknowledge();
          const window = claim.holds.at(-1)?.window;
          const plain = claim.toAcknowledge.length > 0 ? toPlain(value) : value;
          claim.done();
          // A place of its own keeps the backpressure, without delaying the acknowledgement.
          if (window) emit(output, plain, new Hold(window));
          else outsideEmission(() => subscriber.next(plain as Acknowledged<T>));
        },
        error: (error: unknown) => subscriber.error(error),
        complete: () => subscriber.complete(),
      });
      const input = stageLink(stage, output, { kind: "acknowledge" });
      subscriber.add(stage);
      subscribeLink(source, input);
    });
}

/** `value`, with a plain `Message` in the place of each `Delivery`. */
function toPlain(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(toPlain);
  const { settlement, ...envelope } = envelopeOf(value) ?? {} as never;
  return settlement ? new Message((value as Message<unknown>).body, envelope) : value;
}
