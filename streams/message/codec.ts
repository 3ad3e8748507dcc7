import { Buffer, isUtf8 } from "node:buffer";
import process from "node:process";
import { messageOf, WarrenError } from "../support/errors.ts";
import { andThen, isThenable, type MaybePromise } from "../support/values.ts";
import { asBuffer } from "./bytes.ts";
import { header } from "./headers.ts";
import { parseJson, stringifyJson } from "./json.ts";
import type { RawMessage } from "./raw.ts";
import { conform, type Schema, validate } from "./schema.ts";

/** A codec that may give promises. Messages keep their order all the same. */
export interface AsyncCodec<T> {
  /** The content type of what `encode` writes. */
  readonly contentType: string;
  /** Set to false to have gzip and deflate bodies reach `decode` still compressed. */
  readonly inflate?: boolean;
  /** Writes a body. Warren keeps the result until it is confirmed, so don't reuse its memory. */
  encode(body: T): Uint8Array | Promise<Uint8Array>;
  /** Reads a body, given the content type that its sender stated. `data` is the codec's to keep. */
  decode(data: Uint8Array, contentType?: string): T | Promise<T>;
}

/** Turns bodies of type `T` into bytes and back at once, and throws to refuse one. */
export interface Codec<T> extends AsyncCodec<T> {
  /** Writes a body. */
  encode(body: T): Uint8Array;
  /** Reads a body. */
  decode(data: Uint8Array, contentType?: string): T;
}

const MAX_INFLATED = 64 * 1024 * 1024;

/** Codecs that neither keep nor change the bytes that they read, and so need no copy of them. */
const readers = new WeakSet<AsyncCodec<unknown>>();

function reader<C extends AsyncCodec<unknown>>(codec: C): C {
  readers.add(codec);
  return codec;
}

function decodeText(data: Uint8Array, contentType?: string): string {
  const charset = contentType?.includes(";") && /charset\s*=\s*"?([\w-]+)/i.exec(contentType)?.[1];
  if (!charset || /^utf-?8$/i.test(charset)) {
    // Several times faster than TextDecoder, but it turns bad bytes into U+FFFD.
    const text = asBuffer(data).toString();
    if (!text.includes("\ufffd")) return text.startsWith("\ufeff") ? text.slice(1) : text;
  }
  // In MIME, the byte order mark decides what "utf-16" means; to TextDecoder it is little-endian.
  const bigEndian = /^utf-16$/i.test(`${charset}`) && data[0] === 0xfe && data[1] === 0xff;
  return new TextDecoder(bigEndian ? "utf-16be" : charset || "utf-8", { fatal: true }).decode(data);
}

/** Strings: sent as UTF-8, and read in the charset that the content type names. */
export const text: Codec<string> = reader({
  contentType: "text/plain",
  encode(body: string) {
    if (typeof body !== "string") throw new TypeError("the text codec needs a string");
    if (!body.isWellFormed()) throw new TypeError("it holds half of a surrogate pair");
    return Buffer.from(body);
  },
  decode: decodeText,
});

/** Bytes, whatever the content type says. */
export const bytes: Codec<Uint8Array> = {
  contentType: "application/octet-stream",
  encode(body) {
    if (!(body instanceof Uint8Array)) throw new TypeError("the bytes codec needs a Uint8Array");
    return Buffer.from(body);
  },
  decode: (data) => data,
};

/** The bytes exactly as they came, even if they are compressed. It can read any body. */
export const asSent: Codec<Uint8Array> = { ...bytes, inflate: false };

const anyJson: Codec<unknown> = reader({
  contentType: "application/json",
  encode: (body) => Buffer.from(stringifyJson(body)),
  decode: (data, contentType) => parseJson(decodeText(data, contentType)),
});

/**
 * JSON. `json<T>()` trusts the type; `json(schema)` takes any Standard Schema (zod, valibot,
 * arktype, Yup) and checks every body that is sent or received against it. What the schema strips
 * is never sent, and a body that receivers wouldn't get as it was published is refused.
 */
export function json<T = unknown>(schema?: Schema<T>): Codec<T> {
  if (!schema) return anyJson as Codec<T>;
  // The type holds for a synchronous schema. Warren itself waits for any other.
  return reader<AsyncCodec<T>>({
    contentType: anyJson.contentType,
    encode: (body) => andThen(conform(schema, body), (written) => Buffer.from(written)),
    decode: (data, contentType) => validate(schema, anyJson.decode(data, contentType)),
  }) as Codec<T>;
}

/** Whether decoding a message again gives an equal body, at once. A schema's defaults might not. */
export function isRepeatable(codec: AsyncCodec<unknown> | undefined): boolean {
  return !codec || codec === anyJson || codec.decode === bytes.decode;
}

/** The codec that sends `body` where the user has chosen none. */
export function codecFor(body: unknown): Codec<unknown> {
  if (typeof body === "string") return text;
  return body instanceof Uint8Array ? bytes : anyJson;
}

/** Whether a content type is JSON's, as `application/json` and `application/ld+json` are. */
export function isJson(contentType: string | undefined): boolean {
  return contentType === anyJson.contentType || /^[^;]*[/+]json\s*(;|$)/i.test(contentType ?? "");
}

function codecOf(data: Uint8Array, contentType?: string): AsyncCodec<unknown> {
  if (!contentType || contentType.startsWith(";charset")) {
    return contentType || isUtf8(data) ? text : bytes;
  }
  if (isJson(contentType)) return anyJson;
  return /^\s*text\/|;\s*charset\s*=(?!\s*binary)/i.test(contentType) ? text : bytes;
}

export function encode<T>(codec: AsyncCodec<T>, body: T): MaybePromise<Uint8Array> {
  try {
    const data = andThen(codec.encode(body), checkBytes);
    return data instanceof Promise ? data.catch(cannotEncode) : data;
  } catch (error) {
    return cannotEncode(error);
  }
}

function cannotEncode(error: unknown): never {
  throw new WarrenError("UNENCODABLE", `Cannot encode the body: ${messageOf(error)}`, error);
}

function checkBytes(data: unknown): Uint8Array {
  if (data instanceof Uint8Array) return data;
  throw new TypeError("the codec's encode() must return a Uint8Array");
}

/** Decodes a body into memory of its own, and notes its `decodedBytes`. */
export function decode<T>(codec: AsyncCodec<T> | undefined, raw: RawMessage): MaybePromise<T> {
  try {
    const body = read(codec, raw) as MaybePromise<T>;
    return isThenable(body) ? Promise.resolve(body).catch(cannotDecode) : body;
  } catch (error) {
    return cannotDecode(error);
  }
}

function cannotDecode(error: unknown): never {
  throw new WarrenError("UNDECODABLE", `Cannot decode the body: ${messageOf(error)}`, error);
}

function read(chosen: AsyncCodec<unknown> | undefined, raw: RawMessage): unknown {
  let { content, properties: { contentType, contentEncoding = "", headers } } = raw;
  if (contentEncoding || headers) {
    // Celery and kombu name the compression in a header.
    const compression = `${contentEncoding} ${header(headers, "compression")}`;
    if (chosen?.inflate !== false && /gzip|deflate/i.test(compression)) content = inflate(content);
    // They and Spring state the charset as the content encoding.
    const charset = /(utf|iso|windows)-[\w-]+/i.exec(contentEncoding);
    if (charset && /^$|text|json/i.test(contentType ?? "")) {
      contentType = `${contentType ?? ""};charset=${charset[0]}`;
    }
  }
  raw.decodedBytes = content.length;
  const codec = chosen ?? codecOf(content, contentType);
  return codec.decode(readers.has(codec) ? content : new Uint8Array(content), contentType);
}

function inflate(data: Uint8Array): Uint8Array {
  // Not imported, since most programs never need it and all would wait for it to load.
  const { unzipSync } = process.getBuiltinModule("node:zlib");
  try {
    return unzipSync(data, { maxOutputLength: MAX_INFLATED });
  } catch (error) {
    throw error instanceof RangeError ? new RangeError("it inflates to more than 64 MiB") : error;
  }
}
