import { Buffer } from "node:buffer";

export type Line = string | Uint8Array;

const NEWLINE = Buffer.from("\n");

/** Writes to stdout in full and in order. `console.log` would swallow a broken pipe. */
class Output {
  /** Called when a write fails, before its caller hears of it. */
  onError = (_error: unknown): void => {};
  #last: Promise<void> = Promise.resolve();

  /** Resolves once all the lines are written. After one failure, every write fails. */
  write(lines: Line[]): Promise<void> {
    const data = lines.every((line) => typeof line === "string")
      ? Buffer.from(lines.map((line) => `${line}\n`).join(""))
      : Buffer.concat(
        lines.flatMap((it) => [typeof it === "string" ? Buffer.from(it) : it, NEWLINE]),
      );
    return this.#last = this.#last.then(() => this.#writeAll(data));
  }

  async #writeAll(data: Uint8Array): Promise<void> {
    try {
      while (data.length > 0) data = data.subarray(await Deno.stdout.write(data));
    } catch (error) {
      this.onError(error);
      throw error;
    }
  }
}

export const stdout: Output = new Output();
