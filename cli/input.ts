import { Buffer, isUtf8 } from "node:buffer";
import { type Message, restoreMessage } from "../mod.ts";
import { Failure } from "./exit.ts";
import type { PublisherFlags } from "./publisher_flags.ts";
import { fromRecord } from "./record.ts";
import { plural } from "./terminal.ts";

/** The largest message that any RabbitMQ takes by default. */
const MAX_BYTES = 128 * 1024 * 1024;
const TOO_LARGE = "it is larger than the limit of 128 MiB";

type Body = string | Uint8Array | Message<Uint8Array>;

export interface Input {
  messages: Iterable<Body> | AsyncIterable<Body>;
  /** What to call the message, if there is only one. */
  label?: string;
  /** Whether stdin has been read to its end. */
  ended?: boolean;
}

export async function readInput(
  { text, file, format, contentType }: PublisherFlags,
): Promise<Input> {
  if (text !== undefined) return { messages: [text], label: `'${text}'` };
  if (file !== undefined) return await readFile(file);
  const parse = (line: Buffer): Body => {
    if (format !== "json" && contentType) return line;
    if (isUtf8(line)) return format === "json" ? fromRecord(`${line}`) : `${line}`;
    const advice = format === "json" ? "" : ", or pass --content-type to send it as it is";
    throw new Error(`it isn't UTF-8. Convert the input${advice}`);
  };
  const input: Input = {
    messages: readLines(Deno.stdin.readable, parse, () => input.ended = true),
  };
  return input;
}

async function readFile(path: string): Promise<Input> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  try {
    for await (const chunk of (await Deno.open(path)).readable) {
      if ((size += chunk.length) > MAX_BYTES) throw new Error(TOO_LARGE);
      chunks.push(chunk);
    }
  } catch (error) {
    throw new Failure(`Cannot read ${path}: ${(error as Error).message}.`);
  }
  const data = Buffer.concat(chunks);
  const textType = /\.json$/i.test(path) ? "application/json" : "text/plain";
  const contentType = isUtf8(data) ? textType : "application/octet-stream";
  return {
    messages: [restoreMessage(data, { properties: { contentType } })],
    label: `${path} (${plural(size, "byte")})`,
  };
}

/** Parses each line that isn't blank. Lines stay bytes, since decoding would replace bad ones. */
async function* readLines(
  stream: ReadableStream<Uint8Array>,
  parse: (line: Buffer) => Body,
  onEnd: () => void,
): AsyncGenerator<Body> {
  let number = 1;
  try {
    for await (const lines of split(stream)) {
      for (let line of lines) {
        // Files that were joined with cat can have a byte order mark on any line.
        if (line[0] === 0xef && line[1] === 0xbb && line[2] === 0xbf) line = line.subarray(3);
        if (line.at(-1) === 0x0d) line = line.subarray(0, -1);
        if (line.some((byte) => byte !== 0x20 && byte !== 0x09)) yield parse(line);
        number++;
      }
    }
    onEnd();
  } catch (error) {
    throw new Failure(`Cannot send line ${number}: ${(error as Error).message}.`);
  }
}

/** Gives the lines that each chunk completes. */
async function* split(stream: ReadableStream<Uint8Array>): AsyncGenerator<Buffer[]> {
  let begun: Uint8Array[] = [];
  let size = 0;
  for await (let chunk of stream) {
    const lines = [];
    for (let end; (end = chunk.indexOf(0x0a)) >= 0; chunk = chunk.subarray(end + 1)) {
      lines.push(Buffer.concat([...begun, chunk.subarray(0, end)]));
      [begun, size] = [[], 0];
    }
    yield lines;
    begun.push(chunk);
    if ((size += chunk.length) > MAX_BYTES) throw new Error(TOO_LARGE);
  }
  yield [Buffer.concat(begun)];
}
