// Takes a queue's messages into a pipe, whose reader may go away.
//
// A pipe tells its writer one thing: that the reader has gone, and only at the next write. It never
// tells what was read, let alone handled. Holding acknowledgements back until later lines have
// pushed a line out would leave a quiet queue's last messages unacknowledged for ever. So a message
// is acknowledged once it is written, the latest are remembered, and if a write fails, copies of
// them go back to the queue. Unlike a requeue, a copy doesn't count towards a delivery limit.
import { Buffer } from "node:buffer";
import { setTimeout as sleep } from "node:timers/promises";
import { type Bus, type Message, pull, restoreMessage } from "../mod.ts";
import { Failure } from "./exit.ts";
import { asSent } from "./formats.ts";
import { type Line, stdout } from "./output.ts";
import { watchConfirms } from "./progress.ts";
import { toRecord } from "./record.ts";
import { escape, plural, quote } from "./terminal.ts";

/** What a pipe holds, and as much again for what its reader had read ahead. */
const IN_DOUBT = 128 * 1024;
/** A short line can stand for a large body, so the bodies that are remembered have a limit too. */
const MAX_BODY_BYTES = 64 * 1024 * 1024;

/**
 * Output that fits in the pipe never shows that the reader has gone. So unless much more is to come,
 * the first lines are written one by one, with pauses in which a reader that fails at once can end.
 */
const SLOW_LINES = 32;
const PAUSE = 80;

interface Written {
  message: Message<Uint8Array>;
  size: number;
}

export class Pipe {
  #bus: Bus;
  #queue: string;
  #broken = new AbortController();
  /** From `#first` on, the acknowledged messages that the reader may not have got to. */
  #written: (Written | undefined)[] = [];
  #first = 0;
  #size = 0;
  #bodyBytes = 0;
  /** Those whose write failed. They stay unacknowledged until their copies are confirmed. */
  #unwritten: Message<Uint8Array>[] = [];
  #lines = 0;
  #wroteAt = -Infinity;
  #returned: Promise<void> | undefined;

  /** `expected` is about how many messages are ready to be written. */
  constructor(bus: Bus, queue: string, readonly expected: number) {
    this.#bus = bus;
    this.#queue = queue;
    stdout.onError = () => this.#broken.abort();
  }

  /** Aborts when the reader has gone. The subscription must stop then. */
  get signal(): AbortSignal {
    return this.#broken.signal;
  }

  /** Writes a line for each message. Resolves when they may be acknowledged. */
  async write(messages: Message<Uint8Array>[], lines: Line[]): Promise<void> {
    const overfills = this.expected * (lines[0].length + 1) > 4 * IN_DOUBT;
    for (let at = 0, count; at < lines.length; at += count) {
      const slowly = !overfills && this.#lines < SLOW_LINES;
      count = slowly ? 1 : lines.length - at;
      const pause = slowly ? this.#wroteAt + PAUSE / ++this.#lines - performance.now() : 0;
      if (pause > 0) await sleep(pause);
      try {
        await stdout.write(lines.slice(at, at + count));
      } catch {
        this.#unwritten.push(...messages.slice(at));
        return await (this.#returned ??= this.#putBack());
      }
      this.#wroteAt = performance.now();
      for (let i = at; i < at + count; i++) this.#remember(messages[i], lines[i]);
    }
  }

  /** Throws if the reader went away, and says what became of the messages. */
  async check(): Promise<void> {
    if (!this.#returned) return;
    const inDoubt = this.#inDoubt();
    await this.#returned.catch((error) => {
      for (const message of inDoubt) console.error("%s", escape(toRecord(message)));
      throw new Failure(
        `The reader went away, and ${plural(inDoubt.length, "message")} that it may not have ` +
          `read couldn't all be put back, so they are recorded above. ${error.message}`,
      );
    });
    await this.#bus.close();
    throw new Failure(
      `The reader went away. Put ${plural(inDoubt.length + this.#unwritten.length, "message")} ` +
        `back at the end of ${quote(this.#queue)}. It may have read some of them.`,
    );
  }

  #remember(message: Message<Uint8Array>, line: Line): void {
    const size = Buffer.byteLength(line) + 1;
    this.#written.push({ message, size });
    this.#size += size;
    this.#bodyBytes += message.body.length;
    while (this.#first < this.#written.length - 1) {
      const oldest = this.#written[this.#first]!;
      if (this.#size - oldest.size < IN_DOUBT && this.#bodyBytes <= MAX_BODY_BYTES) break;
      this.#size -= oldest.size;
      this.#bodyBytes -= oldest.message.body.length;
      this.#written[this.#first++] = undefined;
    }
    if (this.#first > IN_DOUBT) {
      [this.#written, this.#first] = [this.#written.slice(this.#first), 0];
    }
  }

  #inDoubt(): Message<Uint8Array>[] {
    return this.#written.slice(this.#first).map((it) => it!.message);
  }

  async #putBack(): Promise<void> {
    // Until the consumer is cancelled, the broker would send the copies straight here.
    for (let tries = 0; tries < 100; tries++) {
      await sleep(10);
      if (this.#bus.health().subscriptions.every(({ window }) => window === 0)) break;
    }
    const publisher = this.#bus.queue(this.#queue, { codec: asSent }).publisher();
    const copies = [...this.#inDoubt(), ...this.#unwritten].map((it) => restore(it));
    pull(copies, { prefetch: 2048 }).subscribe(publisher);
    const { published } = await watchConfirms(this.#bus, publisher.done, { timeout: 10_000 });
    if (published < copies.length) throw new Failure("The script was stopped first.");
  }
}

/** The same message with no delivery behind it, so that publishing it settles nothing. */
function restore(message: Message<Uint8Array>): Message<Uint8Array> {
  const { body, exchange, key, id, timestamp, headers, properties, wire } = message;
  return restoreMessage(body, { exchange, key, id, timestamp, headers, properties, wire });
}
