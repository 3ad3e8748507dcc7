import process from "node:process";
import { writeLines } from "./output.ts";

/** Control characters, stray bytes, line separators, and those that reorder the text around them. */
const UNSAFE = /[\p{Cc}\p{Cs}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;
const SHORT: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

export const stdoutIsTerminal: boolean = Deno.stdout.isTerminal();

/** What stdin (0) or stdout (1) is. Unlike `isTerminal`, this also tells /dev/null from data. */
export function kindOf(descriptor: 0 | 1): "pipe" | "file" | undefined {
  // Not imported, since loading it would add a twentieth to the time of sending one message.
  const stats = process.getBuiltinModule("node:fs").fstatSync(descriptor);
  if (stats.isFile()) return "file";
  return stats.isFIFO() || stats.isSocket() ? "pipe" : undefined;
}

/** Makes text one harmless line. The escapes are JSON's, so that JSON keeps its meaning. */
export function escape(text: string): string {
  // Most text is printable ASCII, which this finds out several times faster than UNSAFE would.
  if (/^[ -~]*$/.test(text)) return text;
  return text.replace(
    UNSAFE,
    (character) =>
      SHORT[character] ?? `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

const COLOURS = { dim: 2, red: 31, cyan: 36 };

/** Colours text that is meant for stdout. */
export function paint(colour: keyof typeof COLOURS, text: string): string {
  return stdoutIsTerminal && !Deno.noColor ? `\x1b[${COLOURS[colour]}m${text}\x1b[0m` : text;
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function quote(name: string): string {
  return JSON.stringify(name);
}

export function print(line: string): Promise<void> {
  return writeLines([escape(line)]);
}

let statusShown = false;

/** Shows a line on stderr that the next one replaces. Where that isn't a terminal, does nothing. */
export function status(line: string): void {
  if (!Deno.stderr.isTerminal() || (!line && !statusShown)) return;
  statusShown = line !== "";
  Deno.stderr.writeSync(new TextEncoder().encode(`\r\x1b[K${line && ` [*] ${line}`}`));
}

export function note(line: string, mark = "*"): void {
  status("");
  console.error("%s", ` [${mark}] ${escape(line)}`);
}

export function warn(line: string): void {
  note(line, "!");
}
