import type { Claim } from "../flow/claim.ts";
import { claimOutOfLine } from "../flow/emission.ts";
import type { AsyncCodec } from "../message/codec.ts";
import { type MessageHeaders, withHeaders } from "../message/headers.ts";
import { envelopeOf, type Message, settlementOf } from "../message/message.ts";
import type { Server, Tracer } from "../message/tracer.ts";
import { hasCode, WarrenError } from "../support/errors.ts";
import { andThen } from "../support/values.ts";
import { checkSendOptions, compose, type PublishOptions } from "./compose.ts";
import type { Outbox } from "./outbox.ts";
import { type Destination, type OnFinish, OutgoingMessage, type Payload } from "./outgoing.ts";

/** The broker's confirm of one message. */
export interface Receipt {
  /** The id that the message was sent with. */
  id: string;
  /** Whether it reached at least one queue. */
  routed: boolean;
}

/** What sending needs of a bus. */
export interface Sending {
  outbox: Outbox;
  tracer?: Tracer;
  server(): Server;
}

/** What to send, and where. */
export interface PublishRequest<T> {
  to: Destination;
  codec: AsyncCodec<T> | undefined;
  value: T | Message<T>;
  options: PublishOptions;
}

/** Hands a value to the outbox. It never throws: `onFinish` hears of every failure. */
export function send<T>(
  { outbox, tracer, server }: Sending,
  { to, codec, value, options }: PublishRequest<T>,
  claimed: Claim,
  onFinish: OnFinish,
): OutgoingMessage {
  let endSpan: ((error: unknown) => void) | undefined;
  const finish: OnFinish = !tracer ? onFinish : (error, message) => {
    endSpan?.(error);
    onFinish(error, message);
  };
  const message = new OutgoingMessage(to, finish);
  message.mandatory = options.mandatory ?? false;
  if (options.delay) message.dueAt = performance.now() + options.delay;
  const final = to.final ?? to;
  const trace = (payload: Payload) => {
    const { key, content, properties } = payload;
    const headers: MessageHeaders = {};
    // What a handler publishes by itself belongs under whatever span is active there.
    const cause = (claimed.path && claimed.holds[0]?.message) || (envelopeOf(value) && value);
    endSpan = tracer!.publish({
      server: server(),
      destination: final.name,
      exchange: final.exchange,
      key,
      id: properties.messageId!,
      correlationId: properties.correlationId,
      size: content.length,
      headers,
      cause: cause as Message<unknown> | undefined,
    });
    properties.headers = withHeaders(properties.headers, headers);
    return payload;
  };
  try {
    const payload = compose(final, codec, value, options, claimed);
    outbox.add(message, tracer ? andThen(payload, trace) : payload, claimed.holds);
  } catch (error) {
    finish(error, message);
  }
  return message;
}

/** Settles a claim by how its publish ended. Returns false if the caller must raise the error. */
export function conclude(claimed: Claim, error: unknown): boolean {
  if (!error) claimed.done();
  // These say nothing against the message.
  else if (hasCode(error, "CLOSED", "UNCONFIRMED")) claimed.giveBack(true);
  else if (hasCode(error, "ABORTED")) claimed.giveBack(false);
  else return claimed.fail({ error, attempts: 1 });
  return !error;
}

/** Sends one value, and resolves on the confirm. */
export function publish<T>(sending: Sending, order: PublishRequest<T>): Promise<Receipt> {
  const { to, value, options: { signal } } = order;
  const claimed = claimOutOfLine(settlementOf(value));
  const aborted = () =>
    new WarrenError(
      "ABORTED",
      `Stopped waiting for ${to.label} to confirm a message.`,
      signal!.reason,
    );
  return new Promise((resolve, reject) => {
    const abort = () => sending.outbox.finish(sent, aborted());
    const onFinish = (error: unknown, message?: OutgoingMessage) => {
      signal?.removeEventListener("abort", abort);
      if (error) {
        // Later, since the emission that this is part of may not be over.
        queueMicrotask(() => conclude(claimed, error));
        return reject(error);
      }
      claimed.done();
      resolve({ id: message!.properties.messageId!, routed: message!.routed });
    };
    try {
      if (signal?.aborted) throw aborted();
      checkSendOptions(order.options);
    } catch (error) {
      return onFinish(error);
    }
    signal?.addEventListener("abort", abort);
    const sent = send(sending, order, claimed, onFinish);
  });
}
