import type { Connection } from "./amqp/connection.ts";
import { type Codec, codecFor, encode } from "./codec.ts";
import { checkIntegers, checkName, WarrenError } from "./errors.ts";
import { type MessageHeaders, toTable } from "./headers.ts";
import type { Window } from "./hold.ts";
import { MESSAGE_MARK } from "./json.ts";
import { envelopeOf, type Message } from "./message.ts";
import {
  copyHeaders,
  originHeaders,
  originOf,
  type Properties,
  type RawProperties,
} from "./raw.ts";

/** What can be said of an outgoing message. Each overrides what a forwarded message brings. */
export interface SendOptions extends Omit<Properties, "deliveryMode" | "expiration" | "userId"> {
  /** Milliseconds after which a queue gives the message up. */
  ttl?: number;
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
  /** Default: a forwarded message's own, or a new unique one. */
  id?: string;
  /** Default: a forwarded message's own, or now. */
  timestamp?: Date;
  /** Stops waiting for the confirm. A message that was sent already may still arrive. */
  signal?: AbortSignal;
}

/** An exchange or a work queue, as the outbox sees it. */
export interface Destination {
  /** The same for descriptions that declare the same thing. */
  id: string;
  label: string;
  exchange: string;
  queue?: string;
  declare(connection: Connection): Promise<unknown>;
}

/** Hears how a letter ended: with an error, or confirmed. */
export type OnFinish = (error: unknown, letter: Letter) => void;

/** About what a letter's objects take on the heap, beyond its body and headers. */
const OVERHEAD = 512;

/** An encoded message on its way to the broker. */
export class Letter {
  readonly size: number;
  /** Whether reaching no queue is a failure. */
  mandatory = false;
  routed = true;

  // The outbox's own notes.
  serial = 0;
  refusals = 0;
  /** It counts against `bufferBytes` alone, since no window bounds its source. */
  unbraked = false;
  /** The windows that wait for it, because it found the buffer full. */
  overflowed: Window[] | undefined;
  /** It waits for a subscription to be bound. */
  gated = false;
  /** It is suspected of being refused, so it travels with no other. */
  alone = false;

  constructor(
    readonly to: Destination,
    readonly key: string,
    readonly content: Uint8Array,
    readonly properties: RawProperties & { messageId: string },
    readonly onFinish: OnFinish,
  ) {
    this.size = OVERHEAD + content.length + (properties.headers ? weigh(properties.headers) : 0);
  }
}

function weigh(field: unknown): number {
  if (typeof field === "string" || field instanceof Uint8Array) return 32 + field.length;
  if (typeof field !== "object" || !field) return 32;
  return Object.values(field).reduce((sum: number, item) => sum + weigh(item), 32);
}

const idPrefix = `${crypto.randomUUID().replaceAll("-", "").slice(-20)}-`;
let idCount = 0;

export function newId(): string {
  return idPrefix + (++idCount).toString(36);
}

export function checkSendOptions({ ttl, priority }: SendOptions): void {
  if (ttl !== undefined) checkIntegers({ ttl }, 0, 2 ** 32 - 1);
  if (priority !== undefined) checkIntegers({ priority }, 0, 255);
}

const NOTHING: RawProperties = {};

/** Makes a letter of a body, or of a message that is being forwarded. */
export function compose<T>(
  to: Destination,
  chosen: Codec<T> | undefined,
  value: T | Message<T>,
  options: PublishOptions,
  onFinish: OnFinish,
): Letter {
  const envelope = envelopeOf(value);
  if (!envelope && typeof value === "object" && value && MESSAGE_MARK in value) {
    const message = "Cannot publish a copy of a Message. Change a body with mapBody().";
    throw new WarrenError("UNENCODABLE", message);
  }
  const body = (envelope ? (value as Message<T>).body : value) as T;
  const old = envelope?.raw.properties ?? NOTHING;
  const codec = chosen ?? codecFor(body);

  // Another codec gets to check an untouched body, but rewrites it only into another format.
  const untouched = envelope && !envelope.mapped ? envelope : undefined;
  const encoded = untouched && (!chosen || chosen === untouched.codec)
    ? undefined
    : encode(codec, body);
  const verbatim = untouched && (!encoded || codec.contentType === untouched.codec?.contentType);

  const origin = envelope && originOf(envelope.raw);
  const key = options.key ?? origin?.key ?? "";
  checkName("key", key, { empty: true });
  let headers = envelope && copyHeaders(old);
  // The way to a queue is its own name, so any other key travels as it does in parking.
  const keyed = options.key ?? (origin?.exchange || old.headers?.["x-original-routing-key"]);
  if (to.queue !== undefined && keyed) {
    headers = { ...headers, ...originHeaders(origin?.exchange ?? "", key) };
  }
  const seconds = Math.floor((options.timestamp?.getTime() ?? Date.now()) / 1000);
  const letter = new Letter(to, to.queue ?? key, verbatim ? untouched.raw.content : encoded!, {
    deliveryMode: options.persistent === false ? 1 : 2,
    messageId: options.id ?? old.messageId ?? newId(),
    timestamp: options.timestamp ? seconds : old.timestamp ?? seconds,
    headers: options.headers ? { ...headers, ...toTable(options.headers) } : headers,
    contentType: options.contentType ?? (verbatim ? old.contentType : codec.contentType),
    contentEncoding: options.contentEncoding ?? (verbatim ? old.contentEncoding : undefined),
    correlationId: options.correlationId ?? old.correlationId,
    replyTo: options.replyTo ?? old.replyTo,
    type: options.type ?? old.type,
    appId: options.appId ?? old.appId,
    priority: options.priority ?? old.priority,
    expiration: options.ttl?.toString(),
  }, onFinish);
  letter.mandatory = options.mandatory ?? false;
  return letter;
}
