import { Buffer } from "node:buffer";
import { setTimeout as sleep } from "node:timers/promises";

const NEWLINE = Buffer.from("\n");

/**
 * Only a write shows that a pipe's reader has gone. Writing the first few lines one by one, with a
 * pause, finds a reader that fails at once even where all the output would fit in the pipe.
 */
const SLOW_LINES = 32;
const PAUSE = 80;

/** Writes lines in order, gathering those that come while a write is under way into the next. */
class Output {
  /** Called when a write fails, before its callers hear of it. */
  onError = (_error: unknown): void => {};
  /** The chunks of the write that hasn't begun. */
  #next: Uint8Array[] | undefined;
  #last: Promise<void> = Promise.resolve();
  #lines = 0;
  #wroteAt = -Infinity;

  /** Resolves once the whole line is written. After one failure, every write fails. */
  write(line: string | Uint8Array): Promise<void> {
    const slow = ++this.#lines <= SLOW_LINES;
    if (!this.#next || slow) this.#schedule(slow ? PAUSE / this.#lines : 0);
    this.#next!.push(typeof line === "string" ? Buffer.from(line) : line, NEWLINE);
    return this.#last;
  }

  #schedule(spacing: number): void {
    const chunks: Uint8Array[] = [];
    this.#last = this.#last.then(async () => {
      const pause = this.#wroteAt + spacing - performance.now();
      if (pause > 0) await sleep(pause);
      if (this.#next === chunks) this.#next = undefined;
      await this.#writeAll(Buffer.concat(chunks));
      this.#wroteAt = performance.now();
    });
    this.#next = chunks;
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
