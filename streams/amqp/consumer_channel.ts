// One channel that consumes from one queue, and the acknowledgements that go back on it.
//
// A consumer's prefetch is fixed, so the way to change it is to replace the consumer. A quorum
// queue shuffles and counts whatever is in flight at that moment. So a replacement first holds the
// acknowledgements back, until the old consumer is full or the queue has gone quiet.
import { setImmediate } from "node:timers";
import type { Message } from "npm:amqplib@2.4.4";
import type { RawMessage } from "../message/raw.ts";
import { sleep, turnTime, Watch, within } from "../support/time.ts";
import { AckBatcher, type Verb } from "./ack_batcher.ts";
import { type Channel, closing } from "./connection.ts";
import type { Arguments } from "./declarations.ts";

/**
 * After a burst of frames, a channel holds back the rest until a quorum queue has caught up, and
 * forgets them if it is closed first. AMQP has no way to wait for that, so closing allows this long.
 */
export const SETTLE_TIME = 100;

/** The most milliseconds that a settlement waits for others to share its frame. */
const MAX_GATHERING = 5;

/** A cancelled consumer's messages in flight keep their order if they are no more than this. */
const FEW = 32;
/** A consumer that has been sent this many messages is busy. */
const MANY = 128;
/** For this many milliseconds, a busy queue's silence may only mean that its disk is slow. */
const MAX_STALL = 1000;

/** What the channel asks of its subscription. */
export interface Demand {
  /** The prefetch to have, given the one that it has. */
  prefetch(current: number): number;
  /** How many more messages will be taken. The broker is never allowed to send more. */
  wanted(): number;
  deliver(raw: RawMessage): void;
}

export interface ConsumerOptions {
  queue: string;
  /** The queue's type, if it is known. */
  type: unknown;
  arguments(): Arguments;
}

export class ConsumerChannel {
  /** Resolves with the reason when the channel has closed. */
  readonly ended: Promise<unknown>;
  readonly batcher: AckBatcher = new AckBatcher();
  lost = false;
  prefetch = 0;
  /** The shortest time that the broker has taken to answer. */
  roundTrip = Infinity;
  #channel: Channel;
  #options: ConsumerOptions;
  #demand: Demand;
  #consumerTag: string | undefined;
  #consumers = 0;
  /** At most how many more messages the consumer may be sent. */
  #credit = 0;
  /** Settling a delivery up to this tag gives no credit, since its consumer has been replaced. */
  #retired = 0;
  #lastTag = 0;
  #unsentCredit = 0;
  #arrivals = new Watch();
  #replacing: Promise<void> | undefined;
  #flushDue = false;
  #gathering: ReturnType<typeof setTimeout> | undefined;
  #recalling = false;
  #cancelled: Error | undefined;
  #lastSingleAt = -Infinity;
  /** When many messages last came, or were asked for. */
  #busyAt = -Infinity;

  constructor(channel: Channel, options: ConsumerOptions, demand: Demand) {
    this.#channel = channel;
    this.#options = options;
    this.#demand = demand;
    channel.on("close", () => this.lost = true);
    this.ended = closing(channel).then((error) => error ?? this.#cancelled);
  }

  start(): Promise<void> {
    return this.#replace();
  }

  settle(tag: number, verb: Verb): void {
    this.batcher.finish(tag, verb);
    if (tag > this.#retired) this.#unsentCredit++;
    this.flushSoon();
  }

  /** Has what arrives from now on follow the returned deliveries back, so that all keep their order. */
  recall(): void {
    this.#recalling = true;
    this.flushSoon();
  }

  flushSoon(): void {
    if (this.#flushDue) return;
    // While the broker has plenty of credit, it isn't waiting for anything.
    if (this.#credit > 16 + this.prefetch / 2 && !this.#recalling) {
      return void (this.#gathering ??= setTimeout(() => this.flush(), MAX_GATHERING));
    }
    this.#flushDue = true;
    this.#flushAtLull(0, performance.now() + MAX_GATHERING);
  }

  /** Each frame costs a quorum queue a log entry, so gather while every tick brings more. */
  #flushAtLull(before: number, deadline: number): void {
    setImmediate(() => {
      const { unsent } = this.batcher;
      const gathering = unsent > before && unsent < this.prefetch / 4;
      if (gathering && performance.now() < deadline) this.#flushAtLull(unsent, deadline);
      else this.flush();
    });
  }

  /** Sends what is settled, first replacing a consumer that has the wrong prefetch. */
  flush(): void {
    this.#flushDue = false;
    clearTimeout(this.#gathering);
    this.#gathering = undefined;
    if (this.lost || this.#replacing) return;
    const wanted = this.#demand.wanted();
    const asked = this.#demand.prefetch(this.prefetch);
    const wrong = this.#consumerTag === undefined
      ? wanted > 0 && this.batcher.unfinished < asked
      : wanted === 0 || this.#credit + this.#unsentCredit > wanted || this.#recalling ||
        Math.min(asked, Math.max(wanted, this.prefetch)) !== this.prefetch;
    // A replacement fails only when the channel closes, which `ended` reports.
    if (wrong) this.#replace(asked).catch(() => {});
    else this.#send();
  }

  async flushed(): Promise<void> {
    this.flush();
    while (this.#replacing) await this.#replacing.catch(() => {});
  }

  /** Sends what is settled and closes the channel, which returns the rest to the queue. */
  async close(): Promise<void> {
    await this.flushed();
    const wait = this.#lastSingleAt + SETTLE_TIME - performance.now();
    if (wait > 0 && !this.lost) await sleep(wait);
    await this.#shut();
  }

  async #shut(): Promise<void> {
    this.lost = true;
    await this.#channel.close().catch(() => {});
  }

  #send(): void {
    if (this.#unsentCredit > FEW) this.#busyAt = performance.now();
    this.#credit += this.#unsentCredit;
    this.#unsentCredit = 0;
    if (!sendSettled(this.#channel, this.batcher)) this.#lastSingleAt = performance.now();
  }

  #replace(prefetch = this.#demand.prefetch(0)): Promise<void> {
    return this.#replacing = this.#replaceConsumer(prefetch).then(() => {
      this.#replacing = undefined;
      this.flush();
    }, (error) => {
      this.#replacing = undefined;
      this.#shut();
      throw error;
    });
  }

  async #replaceConsumer(asked: number): Promise<void> {
    const { queue, type } = this.#options;
    const old = this.#consumerTag;
    if (old && type !== "classic" && !await this.#untilStill(asked)) return;
    // Starting the new consumer first saves a round trip, and keeps an auto-delete queue alive.
    const fits = !this.#recalling && this.#demand.wanted() >= asked + this.#credit;
    const keepsOrder = type === "quorum"
      ? this.#credit <= 0 && asked > this.prefetch
      : type !== "stream";
    const overlap = old !== undefined && fits && keepsOrder;
    // Only the first few of those in flight are surely back before the next consumer starts.
    const most = type !== "classic" && this.#credit > FEW ? FEW / 2 : Infinity;
    if (!overlap) await this.#cancel();
    this.prefetch = Math.min(asked, most, this.#demand.wanted());
    // Its answer also tells that the requeues have gone ahead of whoever consumes next.
    const askedAt = performance.now();
    await this.#channel.prefetch(this.prefetch);
    this.roundTrip = Math.min(this.roundTrip, performance.now() - askedAt);
    // A new consumer's prefetch comes on top of what is unfinished, so that must first be less.
    const tooSoon = !overlap && this.batcher.unfinished >= asked;
    if (tooSoon || this.prefetch === 0 || this.#demand.wanted() === 0) return this.#cancel();
    const receive = (message: Message | null) => this.#receive(message);
    this.#retired = this.#lastTag;
    this.#unsentCredit = 0;
    this.#credit += this.prefetch;
    // Every delivery carries the tag, and the broker would make up a much longer one.
    const consumerTag = `w${++this.#consumers}`;
    const options = { consumerTag, arguments: this.#options.arguments() };
    await this.#channel.consume(queue, receive, options);
    // The broker reads this before any acknowledgement that follows, so those needn't wait for it.
    if (overlap) this.#channel.cancel(old).catch(() => {});
    this.#consumerTag = consumerTag;
    this.#credit = Math.min(this.#credit, this.prefetch);
  }

  /** Waits until nothing is in flight. Tells whether the replacement should go ahead. */
  async #untilStill(asked: number): Promise<boolean> {
    while (this.#credit > 0 && !this.lost) {
      const before = this.#credit;
      await within(20 + 2 * this.roundTrip, this.#arrivals.until(() => this.#credit <= 0));
      if (this.#credit !== before) continue;
      const wanted = this.#demand.wanted();
      if (wanted === 0 || performance.now() - this.#busyAt >= MAX_STALL) break;
      // A consumer that doesn't get full can wait to grow, and its acknowledgements needn't.
      const optional = !this.#recalling && this.#credit + this.#unsentCredit <= wanted;
      if (optional && asked > this.prefetch) {
        this.#send();
        return false;
      }
    }
    return true;
  }

  async #cancel(): Promise<void> {
    if (this.#consumerTag) await this.#channel.cancel(this.#consumerTag);
    this.#consumerTag = undefined;
    this.#recalling = false;
    this.#send();
    this.#credit = 0;
  }

  #receive(message: Message | null): void {
    if (!message) {
      this.#cancelled = new Error(
        "the broker cancelled it, as it does when the queue is deleted" +
          (this.batcher.unfinished > 0 ? " or a delivery outlasts the consumer timeout" : ""),
      );
      return void this.#shut();
    }
    this.#credit--;
    this.batcher.open(this.#lastTag = message.fields.deliveryTag, turnTime());
    if (this.#lastTag % MANY === 0) this.#busyAt = turnTime();
    if (this.#recalling) this.settle(this.#lastTag, "return");
    else this.#demand.deliver(message as unknown as RawMessage);
    this.#arrivals.check();
  }
}

/** Sends a batcher's frames. Tells whether each covered all before it, so that they were few. */
export function sendSettled(channel: Channel, batcher: AckBatcher): boolean {
  let few = true;
  try {
    batcher.flush((deliveryTag, verb, multiple) => {
      const message = { fields: { deliveryTag } } as Message;
      if (verb === "ack") channel.ack(message, multiple);
      else if (verb === "return") channel.nack(message, multiple, true);
      else channel.reject(message, true);
      few &&= multiple;
    });
  } catch {
    // The connection is closing, and the broker will deliver these again.
  }
  return few;
}
