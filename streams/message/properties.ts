import type { Buffer } from "node:buffer";
import { Reader, type Writer } from "./bytes.ts";
import { readTable, type Table, writeTable } from "./headers.ts";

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

/** @internal */
export interface RawProperties extends Properties {
  headers?: Table;
  messageId?: string;
  timestamp?: number | bigint;
  clusterId?: string;
}

/** In the order of the wire, where a flag for each, from the highest bit down, says if it is there. */
const NAMES = [
  "contentType",
  "contentEncoding",
  "headers",
  "deliveryMode",
  "priority",
  "correlationId",
  "replyTo",
  "expiration",
  "messageId",
  "timestamp",
  "type",
  "userId",
  "appId",
  "clusterId",
] as const;

export function readProperties(data: Buffer, start = 0): RawProperties {
  const reader = new Reader(data, start);
  const flags = reader.uint(2);
  const properties: Record<string, unknown> = {};
  for (let i = 0; i < NAMES.length; i++) {
    if (!(flags & (0x8000 >> i))) continue;
    const name = NAMES[i];
    if (name === "headers") properties[name] = readTable(reader.block());
    else if (name === "timestamp") properties[name] = reader.int64();
    else if (name === "deliveryMode" || name === "priority") properties[name] = reader.uint(1);
    else properties[name] = reader.shortText();
  }
  return properties;
}

export function writeProperties(writer: Writer, properties: RawProperties): Writer {
  const values = NAMES.map((name) => properties[name] ?? undefined);
  const flags = values.reduce<number>(
    (sum, it, i) => it === undefined ? sum : sum | 0x8000 >> i,
    0,
  );
  writer.uint(2, flags);
  NAMES.forEach((name, i) => {
    const value = values[i];
    if (value === undefined) return;
    if (name === "headers") writeTable(writer, value as Table);
    else if (name === "timestamp") writer.uint64(value as number);
    else if (name === "deliveryMode" || name === "priority") writer.uint(1, value as number);
    else if (typeof value === "string") writer.shortText(value, name);
    else throw new TypeError(`${name} must be a string`);
  });
  return writer;
}
