import { Buffer, isUtf8 } from "node:buffer";
import { setTimeout as sleep } from "node:timers/promises";
import { isJson, type Message, restoreMessage } from "../mod.ts";
import { Failure, UsageError } from "./exit.ts";
import type { PublisherFlags } from "./publisher_flags.ts";
import { fromRecord } from "./record.ts";
import { kindOf, plural } from "./terminal.ts";

/** The largest message that any RabbitMQ takes by default. */
const MAX_BYTES = 128 * 1024 * 1024;
const TOO_LARGE = "it is larger than the limit of 128 MiB";

const TEXT_TYPE = /^text\/|json|xml/i;

export type Body = string | Uint8Array | Message<Uint8Array>;

export interface Input {
  messages: Iterable<Body> | AsyncIterable<Body>;
  /** What to call the message, if there is only one. */
  label?: string;
}

export async function readInput(
  { text, file, format, contentType }: PublisherFlags,
): Promise<Input> {
  if (text !== undefined) return { messages: [text], label: `'${text}'` };
  if (file !== undefined) return wholeFile(file, await readFile(file), contentType);
  const parse = (line: Buffer, number: number): Body => {
    const wide = number === 1 && wideEncoding(line, contentType);
    if (wide) throw new Error(`it is ${wide}. Pipe the input through iconv -f ${wide} -t UTF-8`);
    if (format !== "json" && contentType) return isJson(contentType) ? asJson(line) : line;
    if (isUtf8(line)) return format === "json" ? fromRecord(`${line}`) : `${line}`;
    const advice = ", or name its encoding, as in --content-type 'text/plain; charset=latin1'";
    throw new Error(`it isn't UTF-8. Convert the input${format === "json" ? "" : advice}`);
  };
  return { messages: readLines(Deno.stdin.readable, parse) };
}

/** Throws if stdin has input that the flags leave no use for. */
export async function refuseInput(flags: PublisherFlags): Promise<void> {
  const { action, stdin, file = "", selection } = flags;
  if (stdin || Deno.stdin.isTerminal() || /^\/dev\/(stdin|fd\/0)$/.test(file)) return;
  const triage = action === "unpark" || action === "discard";
  // A list of ids that is empty, or slow to come, must not be taken to mean every message.
  // Otherwise a silent pipe is let be, since that is what ssh and CI give a command.
  const unsafe = triage && selection.ids.length === 0;
  const firstByte = () => Deno.stdin.read(new Uint8Array(1)).catch(() => null);
  if (!(unsafe ? kindOf(0) : await Promise.race([firstByte(), sleep(20)]))) return;
  const advice = triage ? "Give ids with --id and a new body with --file, or add" : "Add";
  throw new UsageError(`The input on stdin would be ignored. ${advice} </dev/null to mean that.`);
}

/** The name that iconv has for text whose characters take several bytes each, line ends included. */
function wideEncoding(data: Buffer, contentType = "text/plain"): string | undefined {
  const start = data.toString("latin1", 0, 64);
  if (start.startsWith("\xff\xfe\0\0") || start.startsWith("\0\0\xfe\xff")) return "UTF-32";
  if (/^(\xff\xfe|\xfe\xff)/.test(start)) return "UTF-16";
  if (!TEXT_TYPE.test(contentType)) return undefined;
  if (/^([^\0]\0)+$/.test(start)) return "UTF-16LE";
  return /^(\0[^\0])+\0?$/.test(start) ? "UTF-16BE" : undefined;
}

function asJson(line: Buffer): Buffer {
  try {
    JSON.parse(`${line}`);
    return line;
  } catch {
    throw new Error(
      "it isn't JSON by itself, and each line is a message. For a message from each element of " +
        "an array, pipe it through jq -c '.[]'. For one message, use --file or jq -c",
    );
  }
}

function wholeFile(path: string, data: Buffer, stated = ""): Input {
  const wide = TEXT_TYPE.test(stated) && !/charset/i.test(stated) && wideEncoding(data);
  if (wide) {
    const advice = `Convert it with iconv -f ${wide} -t UTF-8`;
    throw new Failure(`Cannot send ${path} as ${stated}: it is ${wide}. ${advice}.`);
  }
  const textType = /\.json$/i.test(path) ? "application/json" : "text/plain";
  const contentType = isUtf8(data) ? textType : "application/octet-stream";
  return {
    messages: [restoreMessage(data, { properties: { contentType } })],
    label: `${path} (${plural(data.length, "byte")})`,
  };
}

export async function readFile(path: string): Promise<Buffer> {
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
  return Buffer.concat(chunks);
}

/** Parses each line that isn't blank. Lines stay bytes, since decoding would replace bad ones. */
async function* readLines(
  stream: ReadableStream<Uint8Array>,
  parse: (line: Buffer, number: number) => Body,
): AsyncGenerator<Body> {
  let number = 1;
  try {
    for await (const lines of split(stream)) {
      for (let line of lines) {
        // Files that were joined with cat can have a byte order mark on any line.
        if (line[0] === 0xef && line[1] === 0xbb && line[2] === 0xbf) line = line.subarray(3);
        if (line.at(-1) === 0x0d) line = line.subarray(0, -1);
        if (line.some((byte) => byte !== 0x20 && byte !== 0x09)) yield parse(line, number);
        number++;
      }
    }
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
