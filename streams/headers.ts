import { Buffer } from "node:buffer";
import { checkName, invalid, quote } from "./errors.ts";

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

/** Headers as amqplib has them, with `{ "!": type, value }` where JavaScript lacks the type. */
export type Table = Record<string, unknown>;

function mapValues<R>(table: object, map: (value: unknown, name: string) => R): Record<string, R> {
  const entries = Object.entries(table).filter(([, value]) => value !== undefined);
  return Object.fromEntries(entries.map(([name, value]) => [name, map(value, name)]));
}

export function toTable(headers: MessageHeaders): Table {
  if (!isPlain(headers)) throw invalid("Headers must be a plain object.");
  return mapValues(headers, toField);
}

function isPlain(value: unknown): value is Table {
  return Object.prototype.toString.call(value) === "[object Object]";
}

function toField(value: unknown, name: string): unknown {
  checkName("header name", name, { empty: true });
  if (typeof value === "string" || typeof value === "boolean" || value === null) return value;
  if (Number.isFinite(value)) return value;
  if (typeof value === "bigint" && BigInt.asIntN(64, value) === value) {
    return { "!": "long", value };
  }
  if (value instanceof Date && value.getTime() >= 0) {
    return { "!": "timestamp", value: Math.floor(value.getTime() / 1000) };
  }
  if (value instanceof Uint8Array) return Buffer.from(value);
  if (Array.isArray(value)) return value.map((item) => toField(item, name));
  if (isPlain(value)) {
    const table = mapValues(value, toField);
    return "!" in table && table["!"] !== "decimal" ? { "!": "table", value: table } : table;
  }
  throw invalid(
    `Header ${quote(name)} can't hold ${String(value)}. Use a string, finite number, ` +
      "64-bit bigint, boolean, null, Date, Uint8Array, or an array or plain object of those.",
  );
}

export function fromTable(table: Table): MessageHeaders {
  return mapValues(table, fromField);
}

function fromField(field: unknown): HeaderValue {
  if (field instanceof Uint8Array) return new Uint8Array(field);
  if (Array.isArray(field)) return field.map(fromField);
  if (!isPlain(field)) return field as HeaderValue;
  if (field["!"] === "timestamp") return new Date(Number(field.value) * 1000);
  if (field["!"] === "long") return field.value as bigint;
  return fromTable(field["!"] === "table" ? field.value as Table : field);
}
