import { Claim } from "../flow/claim.ts";
import { claimForPublish } from "../flow/claiming.ts";
import type { Hold } from "../flow/window.ts";
import type { AsyncCodec } from "../message/codec.ts";
import { type MessageHeaders, withHeaders } from "../message/headers.ts";
import { envelopeOf, type Message } from "../message/message.ts";
import type { Tracers } from "../message/tracer.ts";
import { hasCode } from "../support/errors.ts";
import type { Report } from "../support/events.ts";
import { andThen } from "../support/values.ts";
import { checkSendOptions, compose, type PublishOptions } from "./compose.ts";
import type { Entry, Outbox } from "./outbox.ts";
import type { Destination, OnFinish, Payload, Receipt } from "./outgoing.ts";

/** What publishing needs of a bus. */
export interface PublishContext {
  outbox: Outbox;
  report: Report;
  /** The publishers that `close()` must detach from their sources. */
  publishers: Set<{ unsubscribe(): void }>;
  tracers: Tracers;
}

/** What to send, and where. */
export interface PublishRequest<T> {
  to: Destination;
  codec: AsyncCodec<T> | undefined;
  value: T | Message<T>;
  options: PublishOptions;
  /** Whether it is a request, which `stats().published` leaves out. */
  isRequest?: boolean;
}

/** Hands a value to the outbox. It never throws: `onFinish` hears of every failure. */
export function send<T>(
  { outbox, tracers }: PublishContext,
  { to, codec, value, options, isRequest }: PublishRequest<T>,
  claim: Claim,
  onFinish: OnFinish,
): Entry | undefined {
  const final = to.final ?? to;
  const ends: ((error: unknown) => void)[] = [];
  const trace = (payload: Payload) => {
    const { key, content, properties } = payload;
    const headers: MessageHeaders = {};
    tracers.beginPublish({
      destination: final.name,
      exchange: final.exchange,
      key,
      id: properties.messageId!,
      correlationId: properties.correlationId,
      size: content.length,
      headers,
      cause: (claim.causes[0] ?? (envelopeOf(value) && value)) as Message<unknown> | undefined,
    }, ends);
    properties.headers = withHeaders(properties.headers, headers);
    return payload;
  };
  const finish: OnFinish = !tracers.seePublishes ? onFinish : (error, receipt) => {
    tracers.endPublish(ends, error);
    onFinish(error, receipt);
  };
  const { signal, delay } = options;
  // If a forgotten key sent a delivery's result nowhere, the delivery would still be acknowledged.
  const mayLackKey = options.key === undefined && claim.canPark;
  const mandatory = options.mandatory ?? (mayLackKey && "ifKeyless" as const);
  const dueAt = delay && performance.now() + delay;
  try {
    const payload = compose(final, codec, value, options, claim);
    const message = { to, onFinish: finish, mandatory, counted: !isRequest, signal, dueAt };
    return outbox.add(
      message,
      tracers.seePublishes ? andThen(payload, trace) : payload,
      claim.holds,
    );
  } catch (error) {
    finish(error);
  }
}

/** The one received message that a value is, or was made from. A batch's result has none. */
export function soleCauseOf(value: unknown, { causes }: Claim): Message<unknown> | undefined {
  const isOwnCause = envelopeOf(value) && (causes.length === 0 || causes.includes(value));
  if (isOwnCause) return value as Message<unknown>;
  return causes.length === 1 ? causes[0] as Message<unknown> : undefined;
}

/** Settles a claim by how its publish ended. Returns false if the caller must raise the error. */
export function settleClaim(claim: Claim, error: unknown): boolean {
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
    send(bus, request, claim, (error, receipt) => {
      settleClaim(claim, error);
      if (error) reject(error);
      else resolve(receipt!);
    });
  });
}
