import { Buffer } from "node:buffer";
import { setTimeout as sleep } from "node:timers/promises";

const NEWLINE = Buffer.from("\n");

/**
 * A pipe takes lines that its reader will never read. Writing the first few one by one, with a
 * pause, gives a reader such as `head` the time to leave before more are taken from the queue.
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
  #writes = 0;
  #wroteAt = 0;

  /** Resolves once the whole line is written. After one failure, every write fails. */
  write(line: string | Uint8Array): Promise<void> {
    const slow = ++this.#lines <= SLOW_LINES;
    if (!this.#next || slow) this.#schedule(slow ? PAUSE / this.#lines : 0);
    this.#next!.push(typeof line === "string" ? Buffer.from(line) : line, NEWLINE);
    return this.#last;
  }

  /** Resolves once there has been nothing to write for `ms`. */
  async idle(ms: number): Promise<void> {
    const since = Date.now();
    while (this.#writes > 0 || Date.now() - Math.max(since, this.#wroteAt) < ms) {
      await sleep(Math.min(ms / 4, 100));
    }
  }

  #schedule(spacing: number): void {
    const chunks: Uint8Array[] = [];
    this.#writes++;
    this.#last = this.#last.then(async () => {
      const pause = this.#wroteAt + spacing - Date.now();
      if (pause > 0) await sleep(pause);
      if (this.#next === chunks) this.#next = undefined;
      await this.#writeAll(Buffer.concat(chunks));
      this.#writes--;
      this.#wroteAt = Date.now();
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
