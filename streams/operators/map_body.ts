import type { OperatorFunction } from "../rx.ts";
import { invalid } from "../errors.ts";
import { Delivery, envelopeOf, Message } from "../message.ts";
import { step } from "./step.ts";

/** The kind of message that `M` is, with a body of type `R`. */
export type WithBody<M, R> = M extends Delivery<unknown> ? Delivery<R> : Message<R>;

/**
 * Like `map` on the body alone: the message keeps its key, id, headers and acknowledgement. If
 * `project` throws, a delivery is parked and the stream goes on; any other stream errors.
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
  return step("mapBody", projectBody, (message, body, subscriber) => {
    const { raw, ticket } = envelopeOf(message)!;
    const mapped = new (ticket ? Delivery : Message)(body, { raw, ticket, mapped: true });
    subscriber.next(mapped as WithBody<M, R>);
  });
}
