// Writes to stdout in full and in order. `console.log` would swallow a broken pipe.
import { Buffer } from "node:buffer";
import { Failure, stop } from "./exit.ts";

export type Line = string | Uint8Array;

const NEWLINE = Buffer.from("\n");

let lastWrite: Promise<void> = Promise.resolve();

/** Resolves once all the lines are written. A failure stops the script, and every later write fails. */
export function writeLines(lines: Line[]): Promise<void> {
  if (lines.length === 0) return lastWrite;
  return lastWrite = lastWrite.then(() => writeAll(joined(lines)));
}

async function writeAll(data: Uint8Array): Promise<void> {
  try {
    while (data.length > 0) data = data.subarray(await Deno.stdout.write(data));
  } catch (error) {
    // Stopping comes first, so that the messages of these lines are requeued and not parked.
    const cause = `Cannot write the output: ${(error as Error).message}.`;
    stop(error instanceof Deno.errors.BrokenPipe ? undefined : new Failure(cause));
    throw error;
  }
}

function joined(lines: Line[]): Uint8Array {
  if (lines.every((line) => typeof line === "string")) return Buffer.from(`${lines.join("\n")}\n`);
  return Buffer.concat(
    lines.flatMap((line) => [typeof line === "string" ? Buffer.from(line) : line, NEWLINE]),
  );
}
