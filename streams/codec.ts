import { Buffer, isUtf8 } from "node:buffer";
import { unzipSync } from "node:zlib";
// It holds only types, but `deno pack` lists a dependency only if it is imported at run time.
import "@standard-schema/spec";
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { messageOf, WarrenError } from "./errors.ts";
import { parseJson, stringifyJson } from "./json.ts";
import { asBuffer, type RawMessage } from "./raw.ts";

/** Turns bodies of type `T` into bytes and back. Both ways are synchronous, and throw to refuse. */
export interface Codec<T> {
  /** The content type of what `encode` writes. */
  readonly contentType: string;
  /** Set to false to have gzip and deflate bodies reach `decode` still compressed. */
  readonly inflate?: boolean;
  /** Writes a body. Warren keeps the result until it is confirmed, so don't reuse its memory. */
  encode(body: T): Uint8Array;
  /** Reads a body, given the content type that its sender stated. */
  decode(data: Uint8Array, contentType?: string): T;
}

/** @internal */
export type Schema<T> = StandardSchemaV1<unknown, T>;

const MAX_INFLATED = 64 * 1024 * 1024;

function decodeText(data: Uint8Array, contentType?: string): string {
  const charset = contentType?.includes(";") && /charset\s*=\s*"?([\w-]+)/i.exec(contentType)?.[1];
  if ((!charset || /^utf-?8$/i.test(charset)) && isUtf8(data)) {
    // Several times faster than TextDecoder.
    const text = asBuffer(data).toString();
    return text.startsWith("\ufeff") ? text.slice(1) : text;
  }
  // In MIME, the byte order mark decides what "utf-16" means; to TextDecoder it is little-endian.
  const bigEndian = /^utf-16$/i.test(`${charset}`) && data[0] === 0xfe && data[1] === 0xff;
  return new TextDecoder(bigEndian ? "utf-16be" : charset || "utf-8", { fatal: true }).decode(data);
}

/** Strings: sent as UTF-8, and read in the charset that the content type names. */
export const text: Codec<string> = {
  contentType: "text/plain",
  encode(body) {
    if (typeof body !== "string") throw new TypeError("the text codec needs a string");
    if (!body.isWellFormed()) throw new TypeError("it holds half of a surrogate pair");
    return Buffer.from(body);
  },
  decode: decodeText,
};

/** Bytes, whatever the content type says. */
export const bytes: Codec<Uint8Array> = {
  contentType: "application/octet-stream",
  encode(body) {
    if (!(body instanceof Uint8Array)) throw new TypeError("the bytes codec needs a Uint8Array");
    return Buffer.from(body);
  },
  decode: (data) => new Uint8Array(data.buffer, data.byteOffset, data.length),
};

const anyJson: Codec<unknown> = {
  contentType: "application/json",
  encode: (body) => Buffer.from(stringifyJson(body)),
  decode: (data, contentType) => parseJson(decodeText(data, contentType)),
};

/**
 * JSON. `json<T>()` trusts the type; `json(schema)` takes any Standard Schema (zod, valibot,
 * arktype) and checks every body that is sent or received against it.
 */
export function json<T = unknown>(schema?: Schema<T>): Codec<T> {
  if (!schema) return anyJson as Codec<T>;
  return {
    contentType: anyJson.contentType,
    encode(body) {
      // Check what receivers will see, which differs from `body` where the schema transforms.
      const written = stringifyJson(body);
      validate(schema, parseJson(written));
      return Buffer.from(written);
    },
    decode: (data, contentType) => validate(schema, anyJson.decode(data, contentType)),
  };
}

function validate<T>(schema: Schema<T>, value: unknown): T {
  const result = schema["~standard"].validate(value);
  if (result instanceof Promise) {
    result.catch(() => {});
    throw new TypeError("the schema is asynchronous; do such checks in handle()");
  }
  if (!result.issues) return result.value;
  const issues = result.issues.slice(0, 5).map(({ path = [], message }) => {
    const keys = Array.from(path, (step) => String(typeof step === "object" ? step.key : step));
    return `${["body", ...keys].join(".")}: ${message}`;
  });
  throw new TypeError(issues.join("; "));
}

/** The codec that sends `body` where the user has chosen none. */
export function codecFor(body: unknown): Codec<unknown> {
  if (typeof body === "string") return text;
  return body instanceof Uint8Array ? bytes : anyJson;
}

function codecOf(data: Uint8Array, contentType?: string): Codec<unknown> {
  if (!contentType || contentType.startsWith(";charset")) {
    return contentType || isUtf8(data) ? text : bytes;
  }
  if (/^[^;]*[/+]json\s*(;|$)/i.test(contentType)) return anyJson;
  return /^\s*text\/|;\s*charset\s*=(?!\s*binary)/i.test(contentType) ? text : bytes;
}

export function encode<T>(codec: Codec<T>, body: T): Uint8Array {
  try {
    const data = codec.encode(body);
    if (data instanceof Uint8Array) return data;
    throw new TypeError("the codec's encode() must return a Uint8Array");
  } catch (error) {
    throw new WarrenError("UNENCODABLE", `Cannot encode the body: ${messageOf(error)}`, error);
  }
}

export function decode<T>(codec: Codec<T> | undefined, { content, properties }: RawMessage): T {
  try {
    let { contentType, contentEncoding } = properties;
    if (contentEncoding) {
      if (codec?.inflate !== false && /gzip|deflate/i.test(contentEncoding)) {
        content = inflate(content);
      }
      // Spring and Celery state the charset as the content encoding.
      const charset = /(utf|iso|windows)-[\w-]+/i.exec(contentEncoding);
      if (charset && /^$|text|json/i.test(contentType ?? "")) {
        contentType = `${contentType ?? ""};charset=${charset[0]}`;
      }
    }
    return (codec ?? codecOf(content, contentType)).decode(content, contentType) as T;
  } catch (error) {
    throw new WarrenError("UNDECODABLE", `Cannot decode the body: ${messageOf(error)}`, error);
  }
}

function inflate(data: Uint8Array): Uint8Array {
  try {
    return unzipSync(data, { maxOutputLength: MAX_INFLATED });
  } catch (error) {
    throw error instanceof RangeError ? new RangeError("it inflates to more than 64 MiB") : error;
  }
}
