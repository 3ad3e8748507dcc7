import { Buffer } from "node:buffer";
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

/** A flag for each property, from the highest bit down, says if it is there. They follow in this order. */
export function readProperties(data: Buffer, start = 0): RawProperties {
  const reader = new Reader(data, start);
  const flags = reader.uint(2);
  return {
    contentType: flags & 0x8000 ? reader.shortText() : undefined,
    contentEncoding: flags & 0x4000 ? reader.shortText() : undefined,
    headers: flags & 0x2000 ? readTable(reader.block()) : undefined,
    deliveryMode: flags & 0x1000 ? reader.uint(1) : undefined,
    priority: flags & 0x800 ? reader.uint(1) : undefined,
    correlationId: flags & 0x400 ? reader.shortText() : undefined,
    replyTo: flags & 0x200 ? reader.shortText() : undefined,
    expiration: flags & 0x100 ? reader.shortText() : undefined,
    messageId: flags & 0x80 ? reader.shortText() : undefined,
    timestamp: flags & 0x40 ? reader.int64() : undefined,
    type: flags & 0x20 ? reader.shortText() : undefined,
    userId: flags & 0x10 ? reader.shortText() : undefined,
    appId: flags & 0x8 ? reader.shortText() : undefined,
    clusterId: flags & 0x4 ? reader.shortText() : undefined,
  };
}

const NAMES = Object.keys(readProperties(Buffer.alloc(2))) as (keyof RawProperties)[];

export function writeProperties(writer: Writer, properties: RawProperties): Writer {
  const flagsAt = writer.length;
  let flags = 0;
  writer.uint(2, 0);
  for (let i = 0; i < NAMES.length; i++) {
    const [name, value] = [NAMES[i], properties[NAMES[i]]];
    if (value === undefined || value === null) continue;
    flags |= 0x8000 >> i;
    if (name === "headers") writeTable(writer, value as Table);
    else if (name === "timestamp") writer.uint64(value as number);
    else if (name === "deliveryMode" || name === "priority") writer.uint(1, value as number);
    else if (typeof value === "string") writer.shortText(value, name);
    else throw new TypeError(`${name} must be a string`);
  }
  return writer.overwrite(flagsAt, 2, flags);
}
