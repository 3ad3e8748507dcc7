import { Buffer } from "node:buffer";
import { setTimeout as sleep } from "node:timers/promises";

export type Line = string | Uint8Array;

const NEWLINE = Buffer.from("\n");

/** Output of this many bytes overfills a pipe, so a write fails if the reader has gone. */
const AMPLE_BYTES = 512 * 1024;
const SLOW_LINES = 32;
/** The pause after the first slow line, in milliseconds. The later ones get shorter. */
const FIRST_PAUSE = 80;

/** Writes to stdout in full and in order. `console.log` would swallow a broken pipe. */
class Output {
  /** Called when a write fails, before its caller hears of it. */
  onError = (_error: unknown): void => {};
  #last: Promise<void> = Promise.resolve();
  #slowLinesWritten = SLOW_LINES;
  #expectedLines = 0;
  #nextSlowLineAt = 0;

  /**
   * Output that fits in a pipe never shows that the reader has gone. So unless the lines that are
   * expected will overfill it, the first ones go one by one, with pauses in which a reader such as
   * `head -1` can end.
   */
  startSlowly(expectedLines: number): void {
    this.#slowLinesWritten = 0;
    this.#expectedLines = expectedLines;
  }

  /** Resolves once all the lines are written. After one failure, every write fails. */
  write(lines: Line[], onEachWritten?: () => void): Promise<void> {
    return this.#last = this.#last.then(async () => {
      for (let at = 0; at < lines.length;) {
        const part = this.#isSlow(lines[at]) ? await this.#inTurn(lines[at]) : lines.slice(at);
        await this.#writeAll(joined(part));
        at += part.length;
        if (onEachWritten) part.forEach(onEachWritten);
      }
    });
  }

  #isSlow(line: Line): boolean {
    const expectedBytes = this.#expectedLines * (line.length + 1);
    return this.#slowLinesWritten < SLOW_LINES && expectedBytes < AMPLE_BYTES;
  }

  async #inTurn(line: Line): Promise<Line[]> {
    const pause = this.#nextSlowLineAt - performance.now();
    if (pause > 0) await sleep(pause);
    this.#nextSlowLineAt = performance.now() + FIRST_PAUSE / ++this.#slowLinesWritten;
    return [line];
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

function joined(lines: Line[]): Uint8Array {
  if (lines.every((line) => typeof line === "string")) return Buffer.from(`${lines.join("\n")}\n`);
  return Buffer.concat(
    lines.flatMap((line) => [typeof line === "string" ? Buffer.from(line) : line, NEWLINE]),
  );
}

export const stdout: Output = new Output();
