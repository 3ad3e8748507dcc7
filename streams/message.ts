import { bytes, type Codec, decode } from "./codec.ts";
import { messageOf } from "./errors.ts";
import { fromTable, type MessageHeaders, toTable } from "./headers.ts";
import { currentHold, type Hold } from "./hold.ts";
import { MESSAGE_MARK } from "./json.ts";
import { originOf, type Properties, type RawMessage } from "./raw.ts";
import { ACKED, REQUEUED, Ticket } from "./ticket.ts";

/**
 * What Warren knows of a message beyond its body.
 * @internal
 */
export interface Envelope {
  raw: RawMessage;
  codec?: Codec<unknown>;
  /** Whether the body has been replaced, so that `raw.content` no longer stands for it. */
  mapped?: boolean;
  ticket?: Ticket;
}

/** The envelope of a real message, and `undefined` for any other value. */
export let envelopeOf: (value: unknown) => Envelope | undefined;

/** A received message. Treat it as immutable: `mapBody` makes one with another body. */
export class Message<T> {
  /** The decoded body. */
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
    this.body = body;
    this.#envelope = envelope;
  }

  /** The body exactly as it arrived, before any inflating or decoding. */
  get bytes(): Uint8Array {
    return bytes.decode(this.#envelope.raw.content);
  }

  /** The exchange it was published to; `""` if it was sent straight to a queue. */
  get exchange(): string {
    return originOf(this.#envelope.raw).exchange;
  }

  /** The routing key it was published with. */
  get key(): string {
    return originOf(this.#envelope.raw).key;
  }

  /** Its headers; empty if it has none. */
  get headers(): Readonly<MessageHeaders> {
    return this.#headers ??= fromTable(this.#envelope.raw.properties.headers ?? {});
  }

  /** Its id, which stays the same when it is resent or redelivered. Other clients may send none. */
  get id(): string | undefined {
    return this.#envelope.raw.properties.messageId;
  }

  /** When it was published, to the second. Other clients may not say. */
  get timestamp(): Date | undefined {
    const seconds = this.#envelope.raw.properties.timestamp;
    return seconds === undefined ? undefined : new Date(seconds * 1000);
  }

  /** Whether the broker may have delivered it before. */
  get redelivered(): boolean {
    return this.#envelope.raw.fields.redelivered;
  }

  /** The other AMQP properties that it has. */
  get properties(): Properties {
    const { headers: _, messageId: _id, timestamp: _time, ...rest } = this.#envelope.raw.properties;
    return Object.fromEntries(Object.entries(rest).filter(([, value]) => value !== undefined));
  }

  /** Reads the original bytes with another codec or, given none, by their content type. */
  decode<U = unknown>(codec?: Codec<U>): U {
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
  [Symbol.for("nodejs.util.inspect.custom")](
    _depth: number,
    options: object,
    inspect: (value: unknown, options: object) => string,
  ): string {
    return `${this.constructor.name} ${inspect(this.toJSON(), options)}`;
  }
}

/**
 * A message from a durable queue, which keeps it until it is settled. Warren's operators and
 * publishers do that for you. Settling again, or after the channel is gone, does nothing.
 */
export class Delivery<T> extends Message<T> {
  /** Says that the work is done. It takes effect once every operator that holds it is done too. */
  ack(): void {
    ticketOf(this)?.decide(ACKED);
  }

  /** Puts it back in its queue, to be delivered again. */
  requeue(): void {
    ticketOf(this)?.decide(REQUEUED);
  }

  /** Moves it to `<queue>.parked`, with the reason. */
  park(reason: string | Error): void {
    ticketOf(this)?.decide({ type: "parked", reason: messageOf(reason), attempts: 1 });
  }
}

export function ticketOf(value: unknown): Ticket | undefined {
  return envelopeOf(value)?.ticket;
}

/** The hold that covers `value`: a delivery's own, else that of the emission in progress. */
export function holdOf(value: unknown): Hold | undefined {
  const ticket = ticketOf(value);
  if (ticket?.settled) ticket.issuer.late();
  return ticket ?? currentHold();
}

/** `holdOf`, for a handler or publisher, past which nobody could still acknowledge by hand. */
export function reach(value: unknown): Hold | undefined {
  const hold = holdOf(value);
  if (hold instanceof Ticket) hold.reached = true;
  return hold;
}

/** The parts of a message, other than its body. */
export interface MessageParts {
  /** The exchange it was published to. */
  exchange?: string;
  /** Its routing key. */
  key?: string;
  /** Its id. */
  id?: string;
  /** When it was published. */
  timestamp?: Date;
  /** Its headers. */
  headers?: MessageHeaders;
  /** Whether it was delivered before. */
  redelivered?: boolean;
  /** Its other AMQP properties. */
  properties?: Properties;
}

export function toRaw(content: Uint8Array, parts: MessageParts): RawMessage {
  const { exchange = "", key = "", redelivered = false, id, timestamp, headers } = parts;
  return {
    content,
    fields: { deliveryTag: 0, redelivered, exchange, routingKey: key },
    properties: {
      ...parts.properties,
      messageId: id,
      timestamp: timestamp && Math.floor(timestamp.getTime() / 1000),
      headers: headers && toTable(headers),
    },
  };
}

/** Rebuilds a message that was stored elsewhere, so that publishing it forwards it as it was. */
export function restoreMessage(data: Uint8Array, parts: MessageParts = {}): Message<Uint8Array> {
  return new Message(data, { raw: toRaw(bytes.encode(data), parts), codec: bytes });
}
