import { Buffer } from "node:buffer";
import { bytes, type Codec, type Message, type ParkedMessage, text } from "../mod.ts";
import type { Format } from "./flags.ts";
import { toRecord } from "./record.ts";
import { escape, paint, plural, stdoutIsTerminal } from "./terminal.ts";

/** A codec that can't fail, so that looking at a message never parks or skips it. */
export const asSent: Codec<Uint8Array> = { ...bytes, inflate: false };

type Line = string | Uint8Array;

export function formatter(
  format: Format,
  marketData: boolean,
): (message: Message<Uint8Array>) => Line {
  if (format === "json") return (message) => escape(toRecord(message));
  if (format === "body") return stdoutIsTerminal ? showBody : inflated;
  const received = paint("dim", " [x] Received");
  if (marketData) return (message) => `${received} price update: ${showBody(message)}`;
  return (message) => `${received} ${showKey(message)}${showBody(message)}`;
}

export function parkedFormatter(format: Format): (message: ParkedMessage<Uint8Array>) => Line {
  if (format === "body") return formatter(format, false);
  if (format === "json") return (message) => escape(toRecord(message, message.reason));
  return (message) => {
    const reason = paint("red", `(${escape(message.reason)})`);
    return ` [p] ${escape(message.id ?? "-")} ${reason} ${showKey(message)}${showBody(message)}`;
  };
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

function inflated(message: Message<Uint8Array>): Uint8Array {
  try {
    return message.decode(bytes);
  } catch {
    return message.body;
  }
}
