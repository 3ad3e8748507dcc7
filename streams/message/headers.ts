// A message's headers are kept as the bytes that came, and decoded only to be shown. So a header
// that nobody changes goes out with its own type, width and encoding, whatever JavaScript lacks.
import { Buffer } from "node:buffer";
import { isDeepStrictEqual } from "node:util";
import { checkName, invalid, quote } from "../support/errors.ts";
import { fromText, int64At, Reader, toText, Writer } from "./bytes.ts";

/** What a header can hold. A `Date` travels as whole seconds. */
export type HeaderValue =
  | string
  | number
  | bigint
  | boolean
  | null
  | Date
  | Uint8Array
  | readonly HeaderValue[]
  | MessageHeaders;

/** A message's headers. Those set to `undefined` are not sent. */
export interface MessageHeaders {
  /** The value of one header. */
  [name: string]: HeaderValue | undefined;
}

/**
 * Headers by name, each as its type's tag and its value's bytes.
 * @internal
 */
export type Table = Map<string, Uint8Array>;

/** The size and the reader of each type of fixed size, by tag. */
const FIXED: Record<string, [number, (data: Buffer, at: number) => HeaderValue]> = {
  V: [0, () => null],
  t: [1, (data, at) => data[at] !== 0],
  b: [1, (data, at) => data.readInt8(at)],
  B: [1, (data, at) => data.readUInt8(at)],
  s: [2, (data, at) => data.readInt16BE(at)],
  u: [2, (data, at) => data.readUInt16BE(at)],
  I: [4, (data, at) => data.readInt32BE(at)],
  i: [4, (data, at) => data.readUInt32BE(at)],
  l: [8, int64At],
  L: [8, int64At],
  f: [4, (data, at) => data.readFloatBE(at)],
  d: [8, (data, at) => data.readDoubleBE(at)],
  D: [5, (data, at) => Number(`${data.readInt32BE(at + 1)}e-${data[at]}`)],
  T: [8, (data, at) => toDate(int64At(data, at)) ?? int64At(data, at)],
};

/** The reader of each type that follows its length. */
const BLOCKS: Record<string, (data: Buffer) => HeaderValue> = {
  S: (data) => toText(data),
  x: (data) => new Uint8Array(data),
  F: (data) => headersOf(readTable(data)),
  A(data) {
    const [reader, items] = [new Reader(data), [] as HeaderValue[]];
    while (!reader.done) items.push(decodeField(nextField(reader)));
    return Object.freeze(items);
  },
};

/** Gives nothing for a time that a `Date` can't hold, such as one in microseconds. */
export function toDate(seconds: number | bigint | undefined): Date | undefined {
  const date = new Date(Number(seconds) * 1000);
  return Number.isNaN(date.getTime()) ? undefined : date;
}

function nextField(reader: Reader): Buffer {
  const start = reader.skip(1);
  const tag = String.fromCharCode(reader.data[start]);
  if (!(tag in FIXED || tag in BLOCKS)) throw new TypeError(`a header has the unknown type ${tag}`);
  reader.skip(FIXED[tag]?.[0] ?? reader.uint(4));
  return reader.data.subarray(start, reader.at);
}

function decodeField(field: Uint8Array): HeaderValue {
  const [tag, data] = [String.fromCharCode(field[0]), field as Buffer];
  return tag in FIXED ? FIXED[tag][1](data, 1) : BLOCKS[tag](data.subarray(5));
}

export function readTable(data: Buffer): Table {
  const [reader, table] = [new Reader(data), new Map()];
  while (!reader.done) table.set(reader.shortText(), nextField(reader));
  return table;
}

export function writeTable(writer: Writer, table: Table): void {
  writer.block(() => table.forEach((field, name) => writer.shortText(name).bytes(field)));
}

export function header(table: Table | undefined, name: string): HeaderValue | undefined {
  const field = table?.get(name);
  return field && decodeField(field);
}

const NO_HEADERS = Object.freeze({});

/** Writes one header after another. Making a Writer takes longer than using it. */
const fieldWriter = new Writer();

export function headersOf(table: Table | undefined): Readonly<MessageHeaders> {
  if (!table) return NO_HEADERS;
  const entries = Array.from(table, ([name, field]) => [name, decodeField(field)]);
  return Object.freeze(Object.fromEntries(entries));
}

/** `table` with `headers` added. One that already has the given value keeps its bytes. */
export function withHeaders(
  table: Table | undefined,
  headers: MessageHeaders,
  writer = fieldWriter,
): Table {
  writer.length = 0;
  if (!isRecord(headers)) throw invalid("Headers must be a plain object.");
  const result = new Map(table);
  for (const [name, value] of Object.entries(headers)) {
    if (value === undefined) continue;
    if (table?.has(name) && isDeepStrictEqual(header(table, name), value)) continue;
    checkName("header name", name, { empty: true });
    result.set(name, writeField(writer, value, name).take());
  }
  return result;
}

function isRecord(value: unknown): value is MessageHeaders {
  return Object.prototype.toString.call(value) === "[object Object]";
}

function writeField(writer: Writer, value: unknown, name: string): Writer {
  const as = (tag: string) => writer.uint(1, tag.charCodeAt(0));
  if (value === null) return as("V");
  if (typeof value === "boolean") return as("t").uint(1, Number(value));
  if (typeof value === "string") return as("S").block(() => writer.bytes(fromText(value)));
  if (typeof value === "bigint" && BigInt.asIntN(64, value) === value) return as("l").uint64(value);
  if (typeof value === "number" && Number.isSafeInteger(value)) {
    const size = [1, 2, 4].find((size) => Math.abs(value + 0.5) < 2 ** (8 * size - 1));
    if (!size) return as("l").uint64(BigInt(value));
    return as(" bs I"[size]).uint(size, value < 0 ? value + 2 ** (8 * size) : value);
  }
  if (typeof value === "number" && Number.isFinite(value)) {
    const double = Buffer.alloc(8);
    double.writeDoubleBE(value);
    return as("d").bytes(double);
  }
  if (value instanceof Date && !Number.isNaN(value.getTime())) {
    return as("T").uint64(Math.floor(value.getTime() / 1000));
  }
  if (value instanceof Uint8Array) return as("x").block(() => writer.bytes(value));
  if (Array.isArray(value)) {
    return as("A").block(() => value.forEach((item) => writeField(writer, item, name)));
  }
  if (isRecord(value) && value["!"] === "decimal") {
    // The form in which recordings without a `wire` field hold a decimal.
    const { places, digits } = value.value as Record<string, number>;
    return as("D").uint(1, places).uint(4, digits >>> 0);
  }
  if (isRecord(value)) {
    writeTable(as("F"), withHeaders(undefined, value, new Writer()));
    return writer;
  }
  throw invalid(
    `Header ${quote(name)} can't hold ${String(value)}. Use a string, finite number, ` +
      "64-bit bigint, boolean, null, Date, Uint8Array, or an array or plain object of those.",
  );
}
