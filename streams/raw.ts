import { Buffer } from "node:buffer";
import type { Table } from "./headers.ts";

/** The AMQP properties of a message, other than its headers, id and timestamp. */
export interface Properties {
  /** The MIME type of the body. */
  contentType?: string;
  /** How the body is compressed, such as `gzip`. */
  contentEncoding?: string;
  /** The id of the request that this message belongs to. */
  correlationId?: string;
  /** The queue that a reply should go to. */
  replyTo?: string;
  /** The application's name for this kind of message. */
  type?: string;
  /** The application that sent it. */
  appId?: string;
  /** From 0 to 255, for queues that have priorities. */
  priority?: number;
  /** 2 if the message is persistent. */
  deliveryMode?: number;
  /** Its time to live in milliseconds, as digits. */
  expiration?: string;
  /** The sender's login, which the broker has checked. */
  userId?: string;
}

export interface RawProperties extends Properties {
  headers?: Table;
  messageId?: string;
  timestamp?: number;
}

/** A message as it comes off the wire. */
export interface RawMessage {
  content: Uint8Array;
  fields: { deliveryTag: number; redelivered: boolean; exchange: string; routingKey: string };
  properties: RawProperties;
}

/** The same memory, as a Buffer. */
export function asBuffer(data: Uint8Array): Buffer {
  return data instanceof Buffer ? data : Buffer.from(data.buffer, data.byteOffset, data.length);
}

/** The broker's note of one dead-lettering, in the `x-death` header. The latest comes first. */
export interface Death {
  reason: string;
  count: number;
  exchange: string;
  "routing-keys": string[];
}

/** Where a message was first published. Parking and unparking go through the default exchange. */
export function originOf({ fields, properties }: RawMessage): { exchange: string; key: string } {
  const headers = fields.exchange === "" ? properties.headers : undefined;
  const key = headers?.["x-original-routing-key"];
  if (typeof key === "string") {
    return { exchange: `${headers?.["x-original-exchange"] ?? ""}`, key };
  }
  const death = fields.routingKey.endsWith(".parked") ? deathOf(headers) : undefined;
  return {
    exchange: death?.exchange ?? fields.exchange,
    key: death?.["routing-keys"]?.[0] ?? fields.routingKey,
  };
}

export function originHeaders(exchange: string, key: string): Table {
  return { "x-original-exchange": exchange, "x-original-routing-key": key };
}

export function deathOf(headers: Table | undefined): Death | undefined {
  return (headers?.["x-death"] as Death[] | undefined)?.[0];
}

/** Headers that tell of one stay in one queue. */
const STALE =
  /^x-(death|(first|last)-death-.*|(delivery|acquired)-count|original-(exchange|routing-key))$/;

/**
 * The headers for a copy of a message. What would act a second time (routing by `CC`, the
 * expiry, the check of the user id) is kept as `x-original-*`, where it does nothing.
 */
export function copyHeaders({ headers, expiration, userId }: RawProperties): Table | undefined {
  const entries: [string, unknown][] = [];
  for (const name in headers) {
    if (name === "CC" || name === "BCC") {
      entries.push([`x-original-${name.toLowerCase()}`, headers[name]]);
    } else if (!STALE.test(name)) entries.push([name, headers[name]]);
  }
  if (expiration !== undefined) entries.push(["x-original-expiration", expiration]);
  if (userId !== undefined) entries.push(["x-original-user-id", userId]);
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}
