// Fetches a queue's messages on a channel of its own. Those that aren't removed go back in order.
import { AckBatcher } from "../amqp/ack_batcher.ts";
import { type Channel, closing, type Connection } from "../amqp/connection.ts";
import { untilRequeued } from "../amqp/counts.ts";
import { ConsumerCommands } from "../amqp/internals.ts";
import { type Declared, mayBeQuorum, notFound } from "../amqp/topology.ts";
import { Hold, PrefetchWindow } from "../flow/window.ts";
import type { RawMessage } from "../message/raw.ts";
import { backoffDelay, Watch, within } from "../support/time.ts";

/** A quorum queue shuffles the requeues of a channel that is 32 commands ahead of it. */
const REQUEUED_AT_ONCE = 16;

/** Going on before a group is back would change the order, so this waits for up to about 10 s. */
const REQUEUE_CHECKS = 60;

export class QueueReader {
  /** The messages that have been fetched and not removed, in their order. */
  readonly unacked: Set<RawMessage> = new Set();
  /** How many other consumers the queue had when `consume` last found it empty. */
  otherConsumers = 0;
  /** Whether any of the messages so far had a priority above 0. */
  hasSeenPriority = false;
  #removals: Promise<RawMessage>[] = [];
  #window = new PrefetchWindow(Infinity);
  #commands: ConsumerCommands;
  #batcher = new AckBatcher();
  #arrived: RawMessage[] = [];
  #arrivals = new Watch();
  #closed = new AbortController();

  constructor(
    readonly connection: Connection,
    readonly channel: Channel,
    readonly queue: Declared,
  ) {
    this.#commands = new ConsumerCommands(channel, (raw) => {
      if (raw) this.#arrived.push(this.#track(raw));
      else this.#closed.abort(notFound("Queue", queue.name, "It was deleted."));
      this.#arrivals.check();
    });
    closing(channel).then((error) => this.#closed.abort(error ?? new Error("the channel closed")));
  }

  /** Aborts when the channel or the queue is gone, and the unacknowledged messages with it. */
  get signal(): AbortSignal {
    return this.#closed.signal;
  }

  /** Fetches one message. Unlike a count, basic.get waits for the queue, so `undefined` is proof. */
  async get(): Promise<RawMessage | undefined> {
    const raw = await this.channel.get(this.queue.name);
    return raw ? this.#track(raw as unknown as RawMessage) : undefined;
  }

  /** Fetches `count` messages with a consumer, which is much faster, or fewer if the queue runs out. */
  async consume(count: number): Promise<RawMessage[]> {
    const { name } = this.queue;
    const full = this.#arrivals.until(() => this.#arrived.length >= count);
    this.#commands.replace(name, count, {});
    for (let tries = 1; this.#arrived.length < count; tries++) {
      await within(backoffDelay(tries, 2, 200), full);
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

  /** The hold to publish one copy under. The outbox refuses a whole batch of bytes from one sender. */
  newHold(): Hold {
    return new Hold(this.#window);
  }

  /** Has a message leave the queue once `copied`, the confirm of its copy, is fulfilled. */
  removeAfter(raw: RawMessage, copied: Promise<unknown>): void {
    const removal = copied.then(() => raw);
    removal.catch(() => {});
    this.#removals.push(removal);
  }

  /** Waits for those confirms, and gives the errors of any that failed. `flush` acknowledges the rest. */
  async untilRemoved(): Promise<unknown[]> {
    const results = await Promise.allSettled(this.#removals.splice(0));
    this.#settle(results.flatMap((it) => it.status === "fulfilled" ? [it.value] : []), "ack");
    return results.flatMap((it) => it.status === "rejected" ? [it.reason] : []);
  }

  /**
   * It takes one frame if no earlier message is still unacknowledged. That matters: a broker's channel
   * that is 32 commands ahead of a quorum queue keeps further ones back, and loses them if it closes.
   */
  flush(): void {
    this.#batcher.flush((tag, verb, multiple) => this.#commands.settle(tag, verb, multiple));
  }

  /** Requeues what is unacknowledged, waits until it is there for the next reader, and closes the channel. */
  async close(): Promise<void> {
    this.flush();
    const close = () => this.channel.close().catch(() => {});
    if (mayBeQuorum(this.queue) && !this.signal.aborted) await this.#requeue(close).finally(close);
    else await close();
  }

  async #requeue(closeChannel: () => Promise<void>): Promise<void> {
    const requeue = (consumers: number, leave: () => unknown) =>
      untilRequeued(this.connection.shared, this.queue.name, leave, {
        consumers,
        checks: REQUEUE_CHECKS,
      });
    // A quorum queue treats each basic.get as a consumer of its own, and a closing channel requeues
    // those in any order. So they are nacked first, in order.
    const fetched = [...this.unacked].filter((raw) => raw.fields.messageCount !== undefined);
    while (fetched.length > 0) {
      const group = fetched.splice(0, REQUEUED_AT_ONCE);
      this.#settle(group, "nack");
      await requeue(group.length, () => this.flush());
    }
    if (this.unacked.size > 0) await requeue(1, closeChannel);
  }

  #track(raw: RawMessage): RawMessage {
    this.#batcher.open(raw.fields.deliveryTag);
    this.unacked.add(raw);
    this.hasSeenPriority ||= !!raw.properties.priority;
    return raw;
  }

  #settle(messages: RawMessage[], verb: "ack" | "nack"): void {
    for (const raw of messages) {
      this.unacked.delete(raw);
      this.#batcher.finish(raw.fields.deliveryTag, verb);
    }
  }
}
