// Takes a queue's messages into a pipe, whose reader may go away.
//
// A pipe tells its writer one thing: that the reader has gone, and only at the next write. It never
// tells what was read, let alone handled. Holding acknowledgements back until later lines have
// pushed a line out would leave a quiet queue's last messages unacknowledged for ever. So a message
// is acknowledged once it is written, the latest are remembered, and if a write fails, copies of
// them go back to the queue. Unlike a requeue, a copy doesn't count towards a delivery limit.
import { Buffer } from "node:buffer";
import { setTimeout as sleep } from "node:timers/promises";
import { asSent, type Bus, type Message, pull, restoreMessage } from "../mod.ts";
import { Failure } from "./exit.ts";
import { type Line, stdout } from "./output.ts";
import { watchConfirms } from "./progress.ts";
import { toRecord } from "./record.ts";
import { escape, plural, quote } from "./terminal.ts";

/** What a pipe holds, and as much again for what its reader had read ahead. */
const IN_DOUBT = 128 * 1024;
/** A short line can stand for a large body, so the bodies that are remembered have a limit too. */
const MAX_BODY_BYTES = 64 * 1024 * 1024;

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
  #returned: Promise<void> | undefined;

  constructor(bus: Bus, queue: string) {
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
    let written = 0;
    try {
      await stdout.write(lines, () => this.#remember(messages[written], lines[written++]));
    } catch {
      this.#unwritten.push(...messages.slice(written));
      await (this.#returned ??= this.#putBack());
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
