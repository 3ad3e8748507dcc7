// AMQP's encoding of properties and header tables, written apart from the library's own.
//
// Text is held as "binary strings", one character a byte, so any bytes compare and print plainly.
// A header value is its type's tag and then its encoded bytes. `headers` is an object of those.
import { Buffer } from "node:buffer";

/** The properties, in the order of their flags. */
const PROPERTIES = [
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
];

/** How many bytes follow each tag. The other tags are followed by a length. */
const WIDTHS = {
  V: 0,
  t: 1,
  b: 1,
  B: 1,
  s: 2,
  u: 2,
  I: 4,
  i: 4,
  f: 4,
  D: 5,
  l: 8,
  L: 8,
  d: 8,
  T: 8,
};

/** Bytes, or the UTF-8 of a string, as a binary string. */
export const binary = (data) => Buffer.from(data).toString("latin1");
export const toBytes = (text) => Buffer.from(text, "latin1");

/** A big-endian integer of `size` bytes, in two's complement if it is negative. */
export function integer(size, value) {
  const hex = BigInt.asUintN(size * 8, BigInt(value)).toString(16).padStart(size * 2, "0");
  return binary(Buffer.from(hex, "hex"));
}

const unsigned = (text) => BigInt(`0x${toBytes(text).toString("hex")}`);
export const shortString = (text) => integer(1, text.length) + text;
export const longString = (text) => integer(4, text.length) + text;
const encodeEntries = (entries) =>
  longString(entries.map(([name, value]) => shortString(name) + value).join(""));

/** Makes header values of an exact type. */
export const field = {
  void: "V",
  /** `tag` is one of t, b, B, s, u, I, i, l, L and T. */
  integer: (tag, value) => tag + integer(WIDTHS[tag], value),
  float: (value) => "f" + binary(Buffer.from(Float32Array.of(value).buffer).reverse()),
  double: (value) => "d" + binary(Buffer.from(Float64Array.of(value).buffer).reverse()),
  decimal: (places, digits) => "D" + integer(1, places) + integer(4, digits),
  string: (text) => "S" + longString(text),
  bytes: (text) => "x" + longString(text),
  array: (values) => "A" + longString(values.join("")),
  /** Takes [name, value] pairs, since a nested table keeps their order. */
  table: (entries) => "F" + encodeEntries(entries),
};

export function encodeProperties(properties) {
  let flags = 0;
  let list = "";
  for (const [n, name] of PROPERTIES.entries()) {
    const value = properties[name];
    if (value === undefined) continue;
    flags |= 0x8000 >> n;
    if (name === "headers") list += encodeEntries(Object.entries(value));
    else if (name === "timestamp") list += integer(8, value);
    else list += typeof value === "number" ? integer(1, value) : shortString(value);
  }
  return integer(2, flags) + list;
}

export function reader(text) {
  let at = 0;
  const take = (size) => text.slice(at, at += size);
  const number = (size) => Number(unsigned(take(size)));
  return { take, number, string: (size) => take(number(size)), done: () => at >= text.length };
}

function readValue(input) {
  const tag = input.take(1);
  return tag + (tag in WIDTHS ? input.take(WIDTHS[tag]) : longString(input.string(4)));
}

function decodeEntries(text) {
  const entries = [];
  for (const input = reader(text); !input.done();) {
    const name = input.string(1);
    if (entries.some(([other]) => other === name)) throw new Error(`Header ${name} comes twice`);
    entries.push([name, readValue(input)]);
  }
  return Object.fromEntries(entries);
}

/** The inverse of `encodeProperties`. The timestamp is a bigint. */
export function decodeProperties(text) {
  const input = reader(text);
  const flags = input.number(2);
  const read = (name) => {
    if (name === "headers") return decodeEntries(input.string(4));
    if (name === "timestamp") return unsigned(input.take(8));
    return name === "deliveryMode" || name === "priority" ? input.number(1) : input.string(1);
  };
  const present = PROPERTIES.filter((_, n) => flags & (0x8000 >> n));
  return Object.fromEntries(present.map((name) => [name, read(name)]));
}

/** The broker rewrites the tag `L` as `l` whenever it touches a table, so tests do the same. */
export function withoutCapitalL(value) {
  const [tag, rest] = [value[0], value.slice(1)];
  if (tag !== "A" && tag !== "F") return (tag === "L" ? "l" : tag) + rest;
  let items = "";
  for (const input = reader(rest.slice(4)); !input.done();) {
    if (tag === "F") items += shortString(input.string(1));
    items += withoutCapitalL(readValue(input));
  }
  return tag + longString(items);
}
