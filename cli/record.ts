// The format of `--format json`, as docs/scripts.md describes it. Users keep these files.
import { Buffer, isUtf8 } from "node:buffer";
import {
  type HeaderValue,
  type Message,
  type MessageHeaders,
  restoreMessage,
  text,
} from "../mod.ts";

type Fields = Record<string, unknown>;

/** The type of each field that a record may have. */
const FIELDS: Fields = {
  exchange: "string",
  key: "short",
  id: "short",
  timestamp: "string",
  redelivered: "boolean",
  reason: "string",
  headers: "object",
  properties: "object",
  encoding: "string",
  body: "any",
  source: "string",
  wire: "string",
};

const PROPERTIES: Fields = {
  contentType: "short",
  contentEncoding: "short",
  correlationId: "short",
  replyTo: "short",
  type: "short",
  appId: "short",
  expiration: "short",
  userId: "short",
  clusterId: "short",
  priority: "octet",
  deliveryMode: "octet",
};

const TYPES: Record<string, [description: string, test: (value: unknown) => boolean]> = {
  any: ["anything", () => true],
  boolean: ["true or false", (value) => typeof value === "boolean"],
  object: ["an object", isObject],
  octet: ["from 0 to 255", (value) => value === ((value as number) & 255)],
  string: ["a string", (value) => typeof value === "string"],
  short: [
    "a string of at most 255 bytes",
    (value) => typeof value === "string" && Buffer.byteLength(value.replace(RAW, "?")) <= 255,
  ],
};

/** A lone surrogate that stands for one byte which isn't UTF-8. */
const RAW = /[\udc80-\udcff]/gu;
const utf8 = new TextDecoder("utf-8", { ignoreBOM: true });
const NO_BODY = new Uint8Array();
/** The `headers` of every message that has no table of headers, not even an empty one. */
const NO_HEADERS = restoreMessage(NO_BODY).headers;

/** Formatting a time takes as long as all the other fields, and neighbours share their second. */
let lastTime = { ms: NaN, iso: "" };

const { rawJSON } = JSON as unknown as { rawJSON(text: string): unknown };

export function toRecord(message: Message<Uint8Array>, reason?: string): string {
  const { exchange, key, id, timestamp, redelivered, headers, properties } = message;
  if (timestamp && +timestamp !== lastTime.ms) {
    lastTime = { ms: +timestamp, iso: timestamp.toISOString() };
  }
  const fields = JSON.stringify({
    exchange,
    key,
    id,
    timestamp: timestamp && lastTime.iso,
    redelivered,
    reason,
    headers: headers === NO_HEADERS ? headers : mapValues(headers, tag),
    properties,
    wire: hasExactFields(message) ? undefined : message.wire.toBase64(),
  });
  return `${fields.slice(0, -1)},${bodyFields(message.body, properties.contentType ?? "")}}`;
}

/** Whether the readable fields alone give back the exact bytes of the properties. */
function hasExactFields(message: Message<Uint8Array>): boolean {
  // Only a header, or a time that no Date can hold, can lose its exact form.
  if (message.headers === NO_HEADERS && message.timestamp) return true;
  const { id, timestamp, headers, properties, wire } = message;
  try {
    const restored = restoreMessage(NO_BODY, { id, timestamp, headers, properties });
    return Buffer.compare(restored.wire, wire) === 0;
  } catch {
    // A header holds something that only another client can write, such as NaN.
    return false;
  }
}

/** The record's last fields, as JSON. A body that is compact JSON already is written as it is. */
function bodyFields(body: Uint8Array, contentType: string): string {
  const source = utf8.decode(body);
  // The decoder puts U+FFFD in the place of a bad byte.
  if (source.includes("\ufffd") && !isUtf8(body)) {
    return `"encoding":"base64","body":"${body.toBase64()}"`;
  }
  if (/json/i.test(contentType) || /^\s*[[{]/.test(source)) {
    try {
      const compact = compactJson(source);
      const layout = compact === source ? "" : `,"source":${JSON.stringify(source)}`;
      return `"encoding":"json","body":${compact}${layout}`;
    } catch {
      // It only looks like JSON.
    }
  }
  return `"encoding":"text","body":${JSON.stringify(source)}`;
}

function compactJson(json: string): string {
  return JSON.stringify(JSON.parse(json)) === json ? json : JSON.stringify(parseExactly(json));
}

export function fromRecord(line: string): Message<Uint8Array> {
  const record = parseRecord(line);
  const { exchange, key, id, timestamp, headers = {}, body, encoding } = record;
  if (body === undefined) {
    throw new Error('it has no "body". For JSON bodies, use --content-type application/json alone');
  }
  check(record, FIELDS, "");
  check(record.properties ?? {}, PROPERTIES, "properties.");

  // A record that was written by hand is sent as the library would send its body.
  const guess = typeof body === "string" ? "text" : "json";
  const contentType = encoding ? undefined : guess === "text" ? "text/plain" : "application/json";
  return restoreMessage(bytesOf(record, encoding ?? guess, line), {
    exchange,
    key,
    id,
    timestamp: timestamp === undefined ? undefined : toDate(timestamp),
    headers: mapValues(headers, untag) as MessageHeaders,
    properties: { contentType, ...record.properties },
    wire: record.wire === undefined ? undefined : wireOf(record.wire),
  });
}

function wireOf(base64: string): Uint8Array {
  try {
    const wire = Uint8Array.fromBase64(base64);
    restoreMessage(NO_BODY, { wire });
    return wire;
  } catch {
    throw new Error('"wire" is damaged. Leave it out to send the other fields alone');
  }
}

interface Parsed {
  exchange?: string;
  key?: string;
  id?: string;
  timestamp?: string;
  headers?: Fields;
  properties?: Fields;
  encoding?: string;
  body?: unknown;
  source?: string;
  wire?: string;
}

function parseRecord(line: string): Parsed {
  try {
    const record = JSON.parse(line);
    if (isObject(record)) return record;
  } catch (error) {
    throw new Error(`it isn't JSON (${(error as Error).message}). Give one record a line`);
  }
  throw new Error('a record is an object with a "body"');
}

function check(fields: object, types: Fields, prefix: string): void {
  for (const [name, value] of Object.entries(fields)) {
    if (!Object.hasOwn(types, name)) throw new Error(`a record has no field "${prefix}${name}"`);
    const [description, test] = TYPES[types[name] as string];
    if (!test(value)) throw new Error(`"${prefix}${name}" must be ${description}`);
  }
}

function bytesOf({ body, source }: Parsed, encoding: string, line: string): Uint8Array {
  if (encoding === "json") {
    const compact = JSON.stringify((parseExactly(line) as Parsed).body);
    // The original layout is restored only if nobody has edited the body since.
    const unedited = source !== undefined && compactJson(source) === compact;
    return text.encode(unedited ? source : compact);
  }
  if (encoding !== "text" && encoding !== "base64") {
    throw new Error('"encoding" must be json, text or base64');
  }
  if (typeof body !== "string") throw new Error(`a ${encoding} "body" must be a string`);
  return encoding === "text" ? text.encode(body) : Uint8Array.fromBase64(body);
}

/** Parses JSON so that writing it again gives every number its own digits. */
function parseExactly(json: string): unknown {
  const value = JSON.parse(json);
  if (JSON.stringify(value) === json) return value;
  return JSON.parse(
    json,
    (_key, item, context?: { source?: string }) =>
      typeof item === "number" ? rawJSON(context!.source!) : item,
  );
}

/** A header's value as JSON, in the form that a record gives it. */
export function tagged(value: unknown): string {
  return JSON.stringify(tag(value));
}

/** Wraps a header value that JSON has no type for. */
function tag(value: unknown): unknown {
  if (typeof value === "bigint") return { $int64: `${value}` };
  if (Object.is(value, -0)) return { $double: "-0" };
  if (typeof value === "number" && !Number.isFinite(value)) return { $double: `${value}` };
  if (value instanceof Date) return { $timestamp: value };
  if (value instanceof Uint8Array) return { $bytes: Buffer.from(value).toString("base64") };
  if (Array.isArray(value)) return value.map(tag);
  if (!isObject(value)) return value;
  const table = mapValues(value, tag);
  return Object.keys(table).some((name) => name.startsWith("$")) ? { $table: table } : table;
}

function untag(value: unknown): HeaderValue {
  if (Array.isArray(value)) return value.map(untag);
  if (!isObject(value)) return value as HeaderValue;
  if ("$int64" in value) return BigInt(value.$int64 as string);
  if ("$double" in value) return Number(value.$double);
  // A recording without `wire` holds this for a time that a Date can't, and the time is lost.
  if (value.$timestamp === null) return null;
  if ("$timestamp" in value) return toDate(value.$timestamp as string);
  if ("$bytes" in value) return Uint8Array.fromBase64(value.$bytes as string);
  return mapValues(isObject(value.$table) ? value.$table : value, untag) as MessageHeaders;
}

function toDate(iso: string): Date {
  const date = new Date(iso);
  if (/^[-+\d]\d{3,}-\d\d-\d\d/.test(iso) && !Number.isNaN(date.getTime())) return date;
  throw new Error(`"${iso}" isn't a time such as 2030-01-31T12:00:00Z`);
}

function isObject(value: unknown): value is Fields {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function mapValues(fields: object, map: (value: unknown) => unknown): Fields {
  return Object.fromEntries(Object.entries(fields).map(([name, value]) => [name, map(value)]));
}
