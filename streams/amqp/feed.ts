import { setImmediate } from "node:timers";
import type { Channel, Message } from "amqplib";
import { quote } from "../errors.ts";
import type { RawMessage } from "../raw.ts";
import { sleep } from "../time.ts";
import { closing, explain } from "./connection.ts";
import { Ledger } from "./ledger.ts";

/**
 * After a burst of frames, a channel holds back the rest until a quorum queue has caught up, and
 * forgets them if it is closed first. AMQP has no way to wait for that, so closing allows this long.
 */
export const SETTLE_TIME = 100;

/** The most milliseconds that a settlement waits for others to share its frame. */
const MAX_GATHERING = 5;

export interface FeedOptions {
  queue: string;
  prefetch: number;
  /** How many more messages will be taken. The broker is never allowed to send more. */
  wanted(): number;
  deliver(raw: RawMessage): void;
}

/** One channel that consumes from one queue, and the acknowledgements that go back on it. */
export class Feed {
  /** Resolves with the reason when the channel has closed. */
  readonly ended: Promise<unknown>;
  lost = false;
  /** Whether it has ever had a consumer. */
  started = false;
  #channel: Channel;
  #options: FeedOptions;
  #ledger = new Ledger();
  #consumerTag: string | undefined;
  /** At most how many more messages the broker may send. Each settlement lets it send one more. */
  #credit = 0;
  #restarting: Promise<void> | undefined;
  #flushDue = false;
  #cancelled: Error | undefined;
  #lastSingleAt = 0;

  constructor(channel: Channel, options: FeedOptions) {
    this.#channel = channel;
    this.#options = options;
    channel.on("close", () => this.lost = true);
    this.ended = closing(channel).then((error) => error ?? this.#cancelled);
  }

  async start(): Promise<void> {
    try {
      await this.#restart();
    } catch (error) {
      throw explain(error, `consume from queue ${quote(this.#options.queue)}`);
    }
  }

  settle(tag: number, requeue: boolean): void {
    this.#ledger.finish(tag, requeue);
    if (this.#flushDue) return;
    this.#flushDue = true;
    this.#flushAtLull(0, performance.now() + MAX_GATHERING);
  }

  /** Each frame costs a quorum queue a log entry, so gather while every tick brings more. */
  #flushAtLull(before: number, deadline: number): void {
    setImmediate(() => {
      const { unsent } = this.#ledger;
      const gathering = unsent > before && unsent < this.#options.prefetch / 4;
      if (gathering && performance.now() < deadline) this.#flushAtLull(unsent, deadline);
      else this.flush();
    });
  }

  /** Sends what is settled, first replacing a consumer that would get too much, or nothing. */
  flush(): void {
    this.#flushDue = false;
    if (this.lost || this.#restarting) return;
    const wanted = this.#options.wanted();
    const tooMuch = wanted === 0 || this.#credit + this.#ledger.unsent > wanted;
    if (this.#consumerTag ? tooMuch : this.started && wanted > 0) {
      // This fails only when the channel closes, which `ended` reports.
      return void this.#restart().catch(() => {});
    }
    this.#credit += this.#ledger.unsent;
    this.#send();
  }

  async flushed(): Promise<void> {
    this.flush();
    while (this.#restarting) await this.#restarting.catch(() => {});
  }

  /** Sends what is settled and closes the channel, which returns the rest to the queue. */
  async close(): Promise<void> {
    await this.flushed();
    const wait = this.#lastSingleAt + SETTLE_TIME - Date.now();
    if (wait > 0 && !this.lost) await sleep(wait);
    await this.#shut();
  }

  async #shut(): Promise<void> {
    this.lost = true;
    await this.#channel.close().catch(() => {});
  }

  #send(): void {
    try {
      this.#ledger.flush((deliveryTag, requeue, multiple) => {
        const message = { fields: { deliveryTag } } as Message;
        if (requeue) this.#channel.nack(message, multiple, true);
        else this.#channel.ack(message, multiple);
        if (!multiple) this.#lastSingleAt = Date.now();
      });
    } catch {
      // The connection is closing, and the broker will deliver these again.
    }
  }

  /** A consumer's prefetch is fixed, so the way to lower it is to start another. */
  #restart(): Promise<void> {
    return this.#restarting = this.#replaceConsumer().then(() => {
      this.#restarting = undefined;
      this.flush();
    }, (error) => {
      this.#restarting = undefined;
      this.#shut();
      throw error;
    });
  }

  async #replaceConsumer(): Promise<void> {
    const { queue, prefetch, wanted } = this.#options;
    if (this.#consumerTag) {
      // A quorum queue shuffles what is in flight at a cancel, so let that arrive first.
      for (let before = -1; this.#credit > 0 && this.#credit !== before;) {
        before = this.#credit;
        await sleep(20);
      }
      await this.#channel.cancel(this.#consumerTag);
    }
    this.#consumerTag = undefined;
    this.#send();
    this.#credit = Math.min(prefetch, wanted());
    // Its answer also tells that the requeues have gone ahead of whoever consumes next.
    await this.#channel.prefetch(this.#credit);
    if (this.#credit === 0) return;
    const consumer = await this.#channel.consume(queue, (message) => this.#receive(message));
    this.#consumerTag = consumer.consumerTag;
    this.started = true;
  }

  #receive(message: Message | null): void {
    if (!message) {
      this.#cancelled = new Error("the broker cancelled it, as it does when the queue is deleted");
      return void this.#shut();
    }
    this.#credit--;
    this.#ledger.open(message.fields.deliveryTag);
    this.#options.deliver(message);
  }
}
