// Fetches a queue's messages on a channel of its own. Those that aren't removed go back in order.
import { AckBatcher } from "../amqp/ack_batcher.ts";
import { type Channel, closing, type Connection } from "../amqp/connection.ts";
import { untilRequeued } from "../amqp/counts.ts";
import { ConsumerCommands } from "../amqp/internals.ts";
import { type Declared, mayBeQuorum, notFound } from "../amqp/topology.ts";
import type { RawMessage } from "../message/raw.ts";
import { backoffDelay, within } from "../support/time.ts";

/** A quorum queue shuffles the requeues of a channel that is 32 commands ahead of it. */
const REQUEUED_AT_ONCE = 16;

export class QueueReader {
  /** The messages that have been fetched and not removed, in their order. */
  readonly held: Set<RawMessage> = new Set();
  /** How many other consumers the queue had when `consume` last found it empty. */
  otherConsumers = 0;
  #commands: ConsumerCommands;
  #batcher = new AckBatcher();
  #arrived: RawMessage[] = [];
  #onArrival = (): void => {};
  #closed = new AbortController();

  constructor(
    readonly connection: Connection,
    readonly channel: Channel,
    readonly queue: Declared,
  ) {
    this.#commands = new ConsumerCommands(channel, (raw) => {
      if (raw) this.#arrived.push(this.#hold(raw));
      else this.#closed.abort(notFound("Queue", queue.name, "It was deleted."));
      this.#onArrival();
    });
    closing(channel).then((error) => this.#closed.abort(error ?? new Error("the channel closed")));
  }

  /** Aborts when the channel or the queue is gone, and the held messages with it. */
  get signal(): AbortSignal {
    return this.#closed.signal;
  }

  /** Fetches one message. Unlike a count, basic.get waits for the queue, so `undefined` is proof. */
  async get(): Promise<RawMessage | undefined> {
    const raw = await this.channel.get(this.queue.name);
    return raw ? this.#hold(raw as unknown as RawMessage) : undefined;
  }

  /** Fetches `count` messages with a consumer, which is much faster, or fewer if the queue runs out. */
  async consume(count: number): Promise<RawMessage[]> {
    const { name } = this.queue;
    const full = Promise.withResolvers<void>();
    this.#onArrival = () => void (this.#arrived.length >= count && full.resolve());
    this.#commands.replace(name, count, {});
    for (let tries = 1; this.#arrived.length < count; tries++) {
      await within(backoffDelay(tries, 2, 200), full.promise);
      this.signal.throwIfAborted();
      if (this.#arrived.length >= count) break;
      // A real answer counts this consumer, so one without consumers is made up.
      const { messageCount, consumerCount } = await this.channel.checkQueue(name);
      if (messageCount > 0 || consumerCount === 0) continue;
      this.otherConsumers = consumerCount - 1;
      // What the queue had sent by then comes ahead of the next answer.
      await this.#commands.answered();
      break;
    }
    this.#commands.cancel();
    return this.#arrived.splice(0);
  }

  /** Acknowledges messages, so that they leave the queue. */
  remove(messages: RawMessage[]): void {
    this.#settle(messages, "ack");
  }

  /** Puts the held messages back, and waits until they are there for the next reader. */
  async close(): Promise<void> {
    const requeue = (consumers: number, leave: () => unknown) =>
      untilRequeued(this.connection.shared, this.queue.name, consumers, leave);
    const close = () => this.channel.close().catch(() => {});
    // A quorum queue takes each basic.get for a consumer, and at a close takes those in any order.
    const fetched = [...this.held].filter((raw) => raw.fields.messageCount !== undefined);
    const mustWait = mayBeQuorum(this.queue) && !this.signal.aborted;
    while (mustWait && fetched.length > 0) {
      const group = fetched.splice(0, REQUEUED_AT_ONCE);
      await requeue(group.length, () => this.#settle(group, "return"));
    }
    await (mustWait && this.held.size > 0 ? requeue(1, close) : close());
  }

  #hold(raw: RawMessage): RawMessage {
    this.#batcher.open(raw.fields.deliveryTag);
    this.held.add(raw);
    return raw;
  }

  #settle(messages: RawMessage[], verb: "ack" | "return"): void {
    for (const raw of messages) {
      this.held.delete(raw);
      this.#batcher.finish(raw.fields.deliveryTag, verb);
    }
    this.#batcher.flush((tag, verb, multiple) => this.#commands.settle(tag, verb, multiple));
  }
}
