import { type Delivery, envelopeOf, type Message, withBody } from "../message/message.ts";
import { invalid } from "../support/errors.ts";
import type { OperatorFunction } from "../support/rx.ts";
import { step } from "./step.ts";

/** The kind of message that `M` is, with a body of type `R`. */
export type WithBody<M, R> = M extends Delivery<unknown> ? Delivery<R>
  : M extends { readonly offset: number } ? Message<R> & { readonly offset: number }
  : Message<R>;

/**
 * Like `map` on the body alone: the message keeps its key, headers and acknowledgement. Published,
 * it gets an id of its own. If `project` throws, a delivery is parked and the stream goes on; any
 * other stream errors.
 *
 * ```ts
 * import { connect, json, mapBody } from "@warren/rx";
 *
 * const bus = await connect("amqp://localhost");
 * bus.queue("orders", { codec: json<{ total: number }>() }).consume()
 *   .pipe(mapBody((order) => ({ due: order.total })))
 *   .subscribe(bus.queue("invoices").publisher());
 * ```
 */
export function mapBody<M extends Message<unknown>, R>(
  project: (body: M["body"], message: M) => R & (R extends PromiseLike<unknown> ? never : unknown),
): OperatorFunction<M, WithBody<M, R>> {
  const projectBody = (message: M): R => {
    if (!envelopeOf(message)) {
      throw invalid("mapBody() needs a Message. For other values, use map().");
    }
    return project(message.body, message);
  };
  return step("mapBody", projectBody, (message, body) => withBody(message, body) as never);
}
