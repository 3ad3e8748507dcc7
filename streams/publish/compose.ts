// Makes the payload of a body, or of a message that is being forwarded.
import { isDeepStrictEqual } from "node:util";
import type { Claim } from "../flow/claim.ts";
import {
  type AsyncCodec,
  bytes,
  codecFor,
  decode,
  encode,
  isJson,
  json,
} from "../message/codec.ts";
import { type MessageHeaders, withHeaders } from "../message/headers.ts";
import { MESSAGE_MARK } from "../message/json.ts";
import { type Envelope, envelopeOf, isUnchanged, type Message } from "../message/message.ts";
import type { Properties, RawProperties } from "../message/properties.ts";
import { copyHeaders, firstOriginOf, originOf, withOrigin } from "../message/raw.ts";
import { checkIntegers, checkName, invalid, WarrenError } from "../support/errors.ts";
import { MAX_POSTPONEMENT } from "../support/time.ts";
import { andThen, type MaybePromise } from "../support/values.ts";
import { derivedId, newId } from "./ids.ts";
import type { Destination, Payload } from "./outgoing.ts";

/** What can be said of an outgoing message. Each overrides what a forwarded message brings. */
export interface SendOptions extends Omit<Properties, "deliveryMode" | "expiration" | "userId"> {
  /** Milliseconds after which a queue gives the message up. */
  ttl?: number;
  /** Milliseconds that it waits in the broker before it is routed; at most 30 days. */
  delay?: number;
  /** Whether reaching no queue is a failure. Default: false. */
  mandatory?: boolean;
  /** Whether durable queues keep it through a broker restart. Default: true. */
  persistent?: boolean;
}

/** Options for one message. */
export interface PublishOptions extends SendOptions {
  /** The routing key. On a work queue it routes nothing, but consumers see it. */
  key?: string;
  /** Headers, added to those of a forwarded message. */
  headers?: MessageHeaders;
  /** Default: an untouched message's own, or a new unique one. */
  id?: string;
  /** Default: a forwarded message's own, or now. */
  timestamp?: Date;
  /** Stops waiting for the confirm. A message that was sent already may still arrive. */
  signal?: AbortSignal;
}

export function checkSendOptions({ ttl, priority, delay, mandatory }: SendOptions): void {
  if (ttl !== undefined) checkIntegers({ ttl }, 0, 2 ** 32 - 1);
  if (priority !== undefined) checkIntegers({ priority }, 0, 255);
  if (delay !== undefined) checkIntegers({ delay }, 0, MAX_POSTPONEMENT);
  if (delay && (ttl !== undefined || mandatory)) {
    throw invalid("A delayed message can have neither ttl nor mandatory: it is routed later.");
  }
}

interface Body {
  content: Uint8Array;
  /** The codec that wrote it, unless these are the bytes that came. */
  codec?: AsyncCodec<unknown>;
  /** Whether it is the same message that was received. */
  untouched?: boolean;
}

const NOTHING: RawProperties = {};

export function compose<T>(
  to: Destination,
  chosen: AsyncCodec<T> | undefined,
  value: T | Message<T>,
  options: PublishOptions,
  claim: Claim,
): MaybePromise<Payload> {
  const envelope = envelopeOf(value);
  if (!envelope && typeof value === "object" && value && MESSAGE_MARK in value) {
    const message = "Cannot publish a copy of a Message. Change a body with mapBody().";
    throw new WarrenError("UNENCODABLE", message);
  }
  const body = (envelope ? (value as Message<T>).body : value) as T;
  const old = envelope?.raw.properties ?? NOTHING;
  const origin = envelope && (to.queue === undefined ? originOf : firstOriginOf)(envelope.raw);
  const key = options.key ?? origin?.key ?? "";
  checkName("key", key, { empty: true });
  let headers = envelope && copyHeaders(old);
  // The way to a queue is its own name, so any other key travels as it does in parking.
  const keyed = options.key ?? (origin?.exchange || old.headers?.has("x-original-routing-key"));
  if (to.queue !== undefined && keyed) headers = withOrigin(headers, origin?.exchange ?? "", key);
  if (options.headers) headers = withHeaders(headers, options.headers);
  const seconds = Math.floor((options.timestamp?.getTime() ?? Date.now()) / 1000);

  const written = envelope && !envelope.mapped
    ? forward(chosen, body, envelope)
    : write(chosen, body);
  return andThen(written, ({ content, codec, untouched }) => ({
    key: to.queue ?? key,
    content,
    properties: {
      deliveryMode: options.persistent === false ? 1 : 2,
      messageId: options.id ??
        (untouched ? old.messageId ?? newId() : derivedId(claim, `${to.name}\0${key}`, content)),
      timestamp: options.timestamp ? seconds : old.timestamp ?? seconds,
      // Like the content encoding, kombu's header tells how the bytes that came were compressed.
      headers: codec && old.headers?.has("compression") ? uncompressed(headers!) : headers,
      contentType: options.contentType ?? (codec ? codec.contentType : old.contentType),
      contentEncoding: options.contentEncoding ?? (codec ? encodingOf(codec) : old.contentEncoding),
      correlationId: options.correlationId ??
        (envelope ? old.correlationId : correlationIdOf(claim)),
      replyTo: options.replyTo ?? old.replyTo,
      type: options.type ?? old.type,
      appId: options.appId ?? old.appId,
      clusterId: old.clusterId,
      priority: options.priority ?? old.priority,
      expiration: options.ttl?.toString(),
    },
  }));
}

/** A handler's result keeps the correlation id of its input, if all of its inputs agree. */
function correlationIdOf({ causes }: Claim): string | undefined {
  const ids = causes.map((message) => envelopeOf(message)!.raw.properties.correlationId);
  return ids.every((id) => id === ids[0]) ? ids[0] : undefined;
}

/** Celery and kombu take a body for text unless it is marked as binary. */
function encodingOf(codec: AsyncCodec<unknown>): string | undefined {
  return codec.contentType === bytes.contentType ? "binary" : undefined;
}

function uncompressed<V>(headers: Map<string, V>): Map<string, V> {
  return new Map([...headers].filter(([name]) => name !== "compression"));
}

function write<T>(chosen: AsyncCodec<T> | undefined, body: T): MaybePromise<Body> {
  const codec = chosen ?? codecFor(body);
  return andThen(encode(codec, body), (content) => ({ content, codec }));
}

/** A received message goes out as the bytes that came, unless its body has been edited since. */
function forward<T>(
  chosen: AsyncCodec<T> | undefined,
  body: T,
  from: Envelope,
): MaybePromise<Body> {
  const { raw, codec } = from;
  const verbatim = { content: raw.content, untouched: true };
  return andThen(typeof body === "object" ? decode(codec, raw) : body, (original) => {
    if (!isUnchanged(body, original)) return write(chosen, body);
    if (!chosen || chosen === codec) return verbatim;
    // Another codec gets to check the body, but rewrites it only if that makes a difference.
    return andThen(write(chosen, body), (written) => {
      const sameFormat = chosen.contentType === (codec?.contentType ?? raw.properties.contentType);
      const same = sameFormat && (!isJson(chosen.contentType) ||
        isDeepStrictEqual(json().decode(written.content), decode(json(), raw)));
      return same ? verbatim : { ...written, untouched: true };
    });
  });
}
