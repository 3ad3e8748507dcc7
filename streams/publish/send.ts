import { Claim } from "../flow/claim.ts";
import { claimForPublish } from "../flow/claiming.ts";
import type { Hold } from "../flow/window.ts";
import type { AsyncCodec } from "../message/codec.ts";
import { type MessageHeaders, withHeaders } from "../message/headers.ts";
import { envelopeOf, type Message } from "../message/message.ts";
import type { Server, Tracer } from "../message/tracer.ts";
import { hasCode } from "../support/errors.ts";
import type { Report } from "../support/events.ts";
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

/** What publishing needs of a bus. */
export interface PublishContext {
  outbox: Outbox;
  report: Report;
  /** The publishers that `close()` must detach from their sources. */
  publishers: Set<{ unsubscribe(): void }>;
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
  { outbox, tracer, server }: PublishContext,
  { to, codec, value, options }: PublishRequest<T>,
  claim: Claim,
  onFinish: OnFinish,
): OutgoingMessage {
  let endSpan: ((error: unknown) => void) | undefined;
  const finish: OnFinish = !tracer ? onFinish : (error, message) => {
    endSpan?.(error);
    onFinish(error, message);
  };
  const message = new OutgoingMessage(to, finish);
  message.mandatory = options.mandatory ?? false;
  message.signal = options.signal;
  if (options.delay) message.dueAt = performance.now() + options.delay;
  const final = to.final ?? to;
  const trace = (payload: Payload) => {
    const { key, content, properties } = payload;
    const headers: MessageHeaders = {};
    // What a handler publishes by itself belongs under whatever span is active there.
    const cause = (claim.idPath && claim.holds[0]?.message) || (envelopeOf(value) && value);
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
    const payload = compose(final, codec, value, options, claim);
    outbox.add(message, tracer ? andThen(payload, trace) : payload, claim.holds);
  } catch (error) {
    finish(error, message);
  }
  return message;
}

/** Settles a claim by how its publish ended. Returns false if the caller must raise the error. */
export function conclude(claim: Claim, error: unknown): boolean {
  if (!error) claim.done();
  // These say nothing against the message.
  else if (hasCode(error, "CLOSED", "UNCONFIRMED")) claim.requeue(true);
  else if (hasCode(error, "ABORTED")) claim.requeue(false);
  else return claim.fail({ error, attempts: 1 });
  return !error;
}

/** Sends one value, and resolves on the confirm. */
export function publish<T>(
  bus: PublishContext,
  request: PublishRequest<T>,
  hold?: Hold,
): Promise<Receipt> {
  return new Promise((resolve, reject) => {
    checkSendOptions(request.options);
    const claim = hold ? new Claim([hold]) : claimForPublish(request.value);
    send(bus, request, claim, (error, { properties, routed }) => {
      conclude(claim, error);
      if (error) reject(error);
      else resolve({ id: properties.messageId!, routed });
    });
  });
}
