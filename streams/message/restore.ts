import { asBuffer } from "./bytes.ts";
import { asSent, bytes } from "./codec.ts";
import { type MessageHeaders, toDate, withHeaders } from "./headers.ts";
import { Message } from "./message.ts";
import { type Properties, readProperties } from "./properties.ts";
import type { RawMessage } from "./raw.ts";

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
  /** Its `wire`, which gives the exact form of each header and time that hasn't been edited. */
  wire?: Uint8Array;
}

export function toRaw(content: Uint8Array, parts: MessageParts): RawMessage {
  const { exchange = "", key = "", redelivered = false, id, timestamp, headers, wire } = parts;
  const exact = wire ? readProperties(asBuffer(wire)) : {};
  const kept = [...exact.headers ?? []].filter(([name]) => headers?.[name] !== undefined);
  const hasHeaders = exact.headers || Object.keys(headers ?? {}).length > 0;
  return {
    content,
    fields: { deliveryTag: 0, redelivered, exchange, routingKey: key },
    properties: {
      ...parts.properties,
      messageId: id,
      timestamp: toDate(exact.timestamp)?.getTime() === timestamp?.getTime()
        ? exact.timestamp
        : timestamp && Math.floor(timestamp.getTime() / 1000),
      headers: hasHeaders ? withHeaders(new Map(kept), headers ?? {}) : undefined,
    },
  };
}

/** Rebuilds a message that was stored elsewhere, so that publishing it forwards it as it was. */
export function restoreMessage(data: Uint8Array, parts: MessageParts = {}): Message<Uint8Array> {
  const raw = toRaw(bytes.encode(data), parts);
  return new Message(new Uint8Array(data), { raw, codec: asSent });
}
