import { isDeepStrictEqual } from "node:util";
import { SETTLEMENT, type Settlement } from "../flow/settlement.ts";
import { INSPECT, isPlainObject, snapshot } from "../support/values.ts";
import { Writer } from "./bytes.ts";
import { type AsyncCodec, type Codec, decode, isRepeatable } from "./codec.ts";
import { headersOf, type MessageHeaders, toDate } from "./headers.ts";
import { MESSAGE_MARK } from "./json.ts";
import { type Properties, writeProperties } from "./properties.ts";
import { originOf, type RawMessage } from "./raw.ts";

/**
 * What Warren knows of a message beyond its body.
 * @internal
 */
export interface Envelope {
  raw: RawMessage;
  codec?: AsyncCodec<unknown>;
  /** Whether the body has been replaced, so that `raw.content` doesn't stand for it. */
  mapped?: boolean;
  settlement?: Settlement;
  receivedAt?: Date;
}

const wireWriter = new Writer();

/** The envelope of a real message, and `undefined` for any other value. */
export let envelopeOf: (value: unknown) => Envelope | undefined;

/** A received message, with a body of type `T` and a key of type `K`. */
export class Message<T, K extends string = string> {
  // These are plain fields, so that tables and dataframes show them.
  /** When this process received it. */
  readonly receivedAt: Date;
  /** When it was published, to the second. Other clients may not say, or not in seconds. */
  readonly timestamp: Date | undefined;
  /** The exchange it was published to; `""` if it was sent straight to a queue. */
  readonly exchange: string;
  /** The routing key it was published with. */
  readonly key: K;
  /** The decoded body, which shares no memory with any other message. */
  readonly body: T;
  /** @internal */
  readonly [MESSAGE_MARK] = true;
  #envelope: Envelope;
  #headers: MessageHeaders | undefined;

  static {
    envelopeOf = (value) =>
      typeof value === "object" && value && #envelope in value ? value.#envelope : undefined;
  }

  /** @internal */
  constructor(body: T, envelope: Envelope) {
    const { exchange, key } = originOf(envelope.raw);
    this.receivedAt = envelope.receivedAt ??= new Date();
    this.timestamp = toDate(envelope.raw.properties.timestamp);
    this.exchange = exchange;
    this.key = key as K;
    this.body = body;
    this.#envelope = envelope;
  }

  /** A copy of the body exactly as it arrived, before any inflating or decoding. */
  get bytes(): Uint8Array {
    return new Uint8Array(this.#envelope.raw.content);
  }

  /** Its properties and headers exactly as they arrived, in AMQP's encoding. */
  get wire(): Uint8Array {
    wireWriter.length = 0;
    return new Uint8Array(writeProperties(wireWriter, this.#envelope.raw.properties).take());
  }

  /** Its headers, frozen; empty if it has none. */
  get headers(): Readonly<MessageHeaders> {
    return this.#headers ??= headersOf(this.#envelope.raw.properties.headers);
  }

  /** Its id, which stays the same when it is resent or redelivered. Other clients may send none. */
  get id(): string | undefined {
    return this.#envelope.raw.properties.messageId;
  }

  /** Whether the broker may have delivered it before. */
  get redelivered(): boolean {
    return this.#envelope.raw.fields.redelivered;
  }

  /** The other AMQP properties that it has, frozen. */
  get properties(): Readonly<Properties> {
    const all = this.#envelope.raw.properties as Record<string, unknown>;
    const others: Record<string, unknown> = {};
    for (const name in all) {
      const hasGetter = name === "headers" || name === "messageId" || name === "timestamp";
      if (!hasGetter && all[name] !== undefined) others[name] = all[name];
    }
    return Object.freeze(others);
  }

  /** Reads the original bytes with another codec or, given none, by their content type. */
  decode<U = unknown>(codec?: Codec<U>): U;
  /** With an asynchronous codec, it may give a promise. */
  decode<U>(codec: AsyncCodec<U>): U | Promise<U>;
  decode<U>(codec?: AsyncCodec<U>): U | Promise<U> {
    return decode(codec, this.#envelope.raw);
  }

  /** The fields worth logging. */
  toJSON(): Record<string, unknown> {
    const { exchange, key, body, id, timestamp, headers, redelivered } = this;
    return {
      exchange,
      key,
      body,
      ...id !== undefined && { id },
      ...timestamp && { timestamp },
      ...Object.keys(headers).length > 0 && { headers },
      ...redelivered && { redelivered },
    };
  }

  /** @internal */
  [INSPECT](
    _depth: number,
    options: object,
    inspect: (value: unknown, options: object) => string,
  ): string {
    return `${this.constructor.name} ${inspect(this.toJSON(), options)}`;
  }
}

/** What `park()` and `requeue()` return. It is nothing, and a handler that returns it emits nothing. */
export type NoResult = void & { readonly noResult: true };

/**
 * A message from a durable queue, which keeps it until it is settled. Warren's operators and
 * publishers do that for you. Settling again, or after the channel is gone, does nothing.
 */
export class Delivery<T, K extends string = string> extends Message<T, K> {
  /** Says that the work is done. It takes effect once every operator that holds it is done too. */
  ack(): void {
    this[SETTLEMENT]?.acknowledge();
  }

  /** Puts it back in its queue, to be delivered again. */
  requeue(): NoResult {
    return this[SETTLEMENT]?.requeueByHand() as NoResult;
  }

  /** Moves it to `<queue>.parked`, with the reason. */
  park(reason: string | Error): NoResult {
    return this[SETTLEMENT]?.park(reason, 1) as NoResult;
  }

  /** @internal */
  get [SETTLEMENT](): Settlement | undefined {
    return envelopeOf(this)?.settlement;
  }
}

/** The same kind of message, with another body. */
export function withBody<M extends Message<unknown>>(message: M, body: unknown, mapped = true): M {
  const envelope = envelopeOf(message)!;
  const Kind = message.constructor as new (body: unknown, envelope: Envelope) => M;
  return new Kind(body, { ...envelope, mapped: mapped || envelope.mapped });
}

/**
 * Notes a value as it is now, and gives a function that returns it so. A message that no code of the
 * program's has seen is `untouched`, and can be decoded again, which spares a copy of its body.
 */
export function remember<T>(value: T, untouched = false): (() => T) | undefined {
  if (value instanceof Message) {
    if (typeof value.body !== "object") return undefined;
    const { codec, raw } = envelopeOf(value)!;
    const before = untouched && isRepeatable(codec) ? undefined : snapshot(value.body);
    return () => {
      const body = before === undefined ? decode(codec, raw) : before;
      return isUnchanged(value.body, body) ? value : withBody(value, body, false);
    };
  }
  return Array.isArray(value) || isPlainObject(value) ? rememberData(value) : undefined;
}

function rememberData<T extends object>(value: T): () => T {
  if (Array.isArray(value) && value.some((item) => item instanceof Message)) {
    const items = value.map((item) => remember(item) ?? (() => item));
    return () => items.map((restore) => restore()) as T;
  }
  const before = snapshot(value);
  return () => isUnchanged(value, before) ? value : before;
}

export function isUnchanged(body: unknown, original: unknown): boolean {
  // Comparing throws if the body's memory has been transferred.
  if (body instanceof Uint8Array && body.length === 0) return (original as Uint8Array).length === 0;
  return isDeepStrictEqual(body, original);
}
