import { Buffer } from "node:buffer";
import { bytes, type Message, type MessageHeaders, type ParkedMessage, text } from "../mod.ts";
import type { Format } from "./flags.ts";
import type { Line } from "./output.ts";
import { tagged, toRecord } from "./record.ts";
import { escape, paint, plural, stdoutIsTerminal } from "./terminal.ts";

interface Style {
  format: Format;
  verbose?: boolean;
  marketData?: boolean;
}

export function formatter(
  { format, verbose, marketData }: Style,
  mark = " [x] Received",
): (message: Message<Uint8Array>) => Line {
  if (format === "json") return (message) => escape(toRecord(message));
  if (format === "body") return stdoutIsTerminal ? showBody : inflated;
  const start = paint("dim", mark);
  return (message) =>
    `${start} ${marketData ? "price update: " : showKey(message)}${showBody(message)}` +
    (verbose ? showDetails(message) : "");
}

/** Like `formatter`, but it also says why a dead letter died, and where. */
export function peekFormatter(style: Style): (message: Message<Uint8Array>) => Line {
  return (message) => {
    const [death] = [message.headers["x-death"] ?? []].flat() as MessageHeaders[];
    const reason = death?.reason ? `${death.reason} in ${death.queue}` : undefined;
    if (style.format === "json") return escape(toRecord(message, reason));
    return formatter(style, ` [>]${reason ? paint("red", ` (${escape(reason)})`) : ""}`)(message);
  };
}

export function parkedFormatter(style: Style): (message: ParkedMessage<Uint8Array>) => Line {
  if (style.format === "body") return formatter(style);
  if (style.format === "json") return (message) => escape(toRecord(message, message.reason));
  return (message) => {
    const reason = paint("red", `(${escape(message.reason)})`);
    return ` [p] ${escape(message.id ?? "-")} ${reason} ${showKey(message)}${showBody(message)}` +
      (style.verbose ? showDetails(message) : "");
  };
}

/** A line for each time, property and header. */
function showDetails(message: Message<Uint8Array>): string {
  const { timestamp, receivedAt, exchange, id, redelivered, properties, headers } = message;
  const fields = { published: timestamp, received: receivedAt, exchange, id, redelivered };
  return [
    ...Object.entries({ ...fields, ...properties }).filter(([, value]) => value || value === 0),
    ...Object.entries(headers).map(([name, value]) => [`header ${name}`, value] as const),
  ].map(([name, value]) => {
    const shown = value instanceof Date ? value.toISOString() : tagged(value);
    return `\n     ${paint("dim", `${escape(name)}:`)} ${escape(shown)}`;
  }).join("");
}

function showKey({ key }: Message<Uint8Array>): string {
  return key && `${paint("cyan", escape(key))}: `;
}

function showBody(message: Message<Uint8Array>): string {
  try {
    const body = message.decode(text);
    if (!body.includes("\0")) return escape(body);
  } catch {
    // It isn't text.
  }
  const { body, properties: { contentType = "binary" } } = message;
  const start = Buffer.from(body.subarray(0, 16)).toString("hex") + (body.length > 16 ? "…" : "");
  return paint("dim", `<${plural(body.length, "byte")}, ${escape(contentType)}: ${start}>`);
}

export function inflated(message: Message<Uint8Array>): Uint8Array {
  try {
    return message.decode(bytes);
  } catch {
    return message.body;
  }
}
