// One channel that consumes from one queue, and the acknowledgements that go back on it.
//
// basic.qos doesn't change a running consumer, so a new prefetch takes a new consumer. If a quorum
// queue's consumer is cancelled while messages are in flight to it, those are requeued out of order.
// So a consumer is replaced only when it is full: it has been sent all that its prefetch and our
// acknowledgements allow, which proves that nothing is in flight.
import { setImmediate } from "node:timers";
import type { RawMessage } from "../message/raw.ts";
import { sleep, tickStartedAt } from "../support/time.ts";
import { AckBatcher, type Verb } from "./ack_batcher.ts";
import { type Channel, closing, type Connection } from "./connection.ts";
import { countsOf, untilRequeued } from "./counts.ts";
import type { Arguments } from "./declarations.ts";
import { ConsumerCommands } from "./internals.ts";
import { ConsumerCancelled } from "./refusals.ts";

/** The most milliseconds that an acknowledgement waits for others to share its frame. */
const MAX_GATHERING = 5;

/** Larger frames make the broker send in larger bursts, between which its processes wait for each other. */
const ACKS_PER_FRAME = 128;

/** For how many milliseconds acknowledgements are held back so that the consumer can get full. */
const MAX_ACK_DELAY = 250;

/**
 * While a quorum queue has 32 commands to catch up with, the broker's channel keeps further
 * acknowledgements to itself, and forgets them if it is closed. Only a basic.cancel waits for the
 * queue, so a channel that has sent many frames since its last one allows this long before closing.
 */
const CATCH_UP_TIME = 100;
const MANY_FRAMES = 24;

/** Who gets a channel's messages. */
export interface Recipient {
  /** How many more messages it will take. 0 cancels the consumer. */
  wanted(): number;
  /** Whether deliveries are waiting for the program's own `ack()`. */
  isSettledByHand(): boolean;
  deliver(raw: RawMessage, channel: ConsumerChannel): void;
}

/** Who chooses a channel's prefetch. Times are in milliseconds. */
export interface PrefetchSource {
  /** The prefetch to have, given the present one, which is 0 if there is no consumer. */
  prefetch(current: number, roundTrip: number): number;
  /** A consumer with this prefetch has been started. */
  started(prefetch: number): void;
  /** A message is finished. */
  acknowledged(roundTrip: number): void;
}

export interface ConsumerOptions {
  connection: Connection;
  queue: string;
  /** False for a classic queue or a stream, whose consumer can be cancelled at any time. */
  mayBeQuorum: boolean;
  singleActive: boolean;
  arguments(): Arguments;
  recipient: Recipient;
  sizer: PrefetchSource;
}

export class ConsumerChannel {
  /** Resolves with the reason when the channel has closed. */
  readonly ended: Promise<unknown>;
  readonly batcher: AckBatcher = new AckBatcher();
  lost = false;
  /** The present consumer's prefetch, or 0 if there is none. */
  prefetch = 0;
  /** The shortest time that the broker has taken to answer, in milliseconds. */
  roundTrip = Infinity;
  #channel: Channel;
  #commands: ConsumerCommands;
  #options: ConsumerOptions;
  /** `"paused"` and `"abandoned"` follow the calls of those names. */
  #state: "consuming" | "paused" | "abandoned" = "consuming";
  #abandoned = Promise.withResolvers<void>();
  /** How many more messages the broker may send. The consumer is full at 0. */
  #credit = 0;
  /** The credit that the unsent acknowledgements will give. */
  #unsentCredit = 0;
  #lastTag = 0;
  /** Deliveries up to this tag came to an earlier consumer, so settling them gives no credit. */
  #lastTagOfOldConsumer = 0;
  /** Deliveries to requeue once the consumer is cancelled. Until then they would come straight back. */
  #toRequeue: number[] = [];
  #stopped = Promise.withResolvers<unknown>();
  #cancelledByBroker: Error | undefined;
  #flushDue = false;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #delayingAcksSince: number | undefined;
  #framesSinceCancel = 0;
  #lastFrameAt = 0;

  constructor(channel: Channel, options: ConsumerOptions) {
    this.#channel = channel;
    this.#options = options;
    this.#commands = new ConsumerCommands(channel, (raw) => this.#receive(raw));
    channel.on("close", () => {
      this.lost = true;
      clearTimeout(this.#timer);
    });
    this.ended = closing(channel).then((error) => error ?? this.#cancelledByBroker);
  }

  /** Resolves when the broker has started the consumer. */
  async start(): Promise<void> {
    this.#consume(Math.min(this.#options.sizer.prefetch(0, this.roundTrip), this.#wanted()));
    if (!await this.#commands.answered()) throw await this.ended;
  }

  /** Resolves when the consumer has ended, and what it didn't need has been requeued. */
  stopped(): Promise<unknown> {
    return this.#stopped.promise.then(() => this.#commands.answered());
  }

  get isAbandoned(): boolean {
    return this.#state === "abandoned";
  }

  get abandoned(): Promise<void> {
    return this.#abandoned.promise;
  }

  /** Leaves the consumer as it is until the channel is closed, which requeues its messages in order. */
  abandon(): void {
    this.#state = "abandoned";
    this.#abandoned.resolve();
  }

  /** Cancels the consumer now, even if that reorders messages, and starts another after `resumed`. */
  async pauseUntil(resumed: Promise<void>): Promise<void> {
    this.#state = "paused";
    this.#cancel();
    await resumed;
    if (this.#state === "paused") this.#state = "consuming";
    this.flushSoon();
  }

  settle(tag: number, verb: Verb): void {
    const { singleActive, recipient, sizer } = this.#options;
    if (verb === "ack" || verb === "deadLetter") sizer.acknowledged(this.roundTrip);
    // A single active consumer that is stopping hands everything over at once, by closing.
    else if (singleActive && recipient.wanted() === 0) return;

    if (verb === "nack" && this.prefetch > 0 && this.#wanted() === 0) {
      this.#toRequeue.push(tag);
    } else {
      this.batcher.finish(tag, verb);
      if (tag > this.#lastTagOfOldConsumer) this.#unsentCredit++;
      if (verb === "ack" && this.batcher.unsent % ACKS_PER_FRAME === 0) return this.#flush();
    }
    this.flushSoon();
  }

  /** Each frame costs a quorum queue a log entry, so acknowledgements are gathered for a moment. */
  flushSoon(): void {
    if (this.#flushDue || this.lost) return;
    if (this.#credit > 16 + this.prefetch / 2) return this.#flushLater();
    this.#flushDue = true;
    this.#flushAtLull(0, performance.now() + MAX_GATHERING);
  }

  /**
   * The broker is running out of credit. So this sends the acknowledgements as soon as a turn of the
   * event loop adds none, a quarter of the prefetch has gathered, or MAX_GATHERING is over.
   */
  #flushAtLull(before: number, deadline: number): void {
    setImmediate(() => {
      const { unsent } = this.batcher;
      const gathering = unsent > before && unsent < this.prefetch / 4;
      if (gathering && performance.now() < deadline) return this.#flushAtLull(unsent, deadline);
      this.#flushDue = false;
      this.#flush();
    });
  }

  /**
   * Sends the acknowledgements and closes the channel. A quorum queue then takes back all the rest,
   * including what is in flight, in one step and in order. It may serve a new consumer before that
   * step, so this waits for it if there is something to take back, or if another consumer may follow.
   */
  async close({ anotherMayFollow }: { anotherMayFollow: boolean }): Promise<void> {
    const { connection: { shared }, queue, mayBeQuorum, singleActive } = this.#options;
    const close = () => this.#channel.close().catch(() => {});
    if (this.#canCancel() && this.#wanted() === 0) this.#cancel();
    this.#send();
    this.lost = true;
    const mayLag = this.#framesSinceCancel >= MANY_FRAMES;
    // The next single active consumer starts only after that step anyway.
    const mustWait = !singleActive &&
      (this.batcher.unfinished > 0 || (anotherMayFollow && this.prefetch > 0));
    if (mayBeQuorum && (mayLag || mustWait) && await this.#commands.answered()) {
      if (mayLag) await this.#letQueueCatchUp();
      if (mustWait) await untilRequeued(shared, queue, close).catch(() => {});
    }
    await close();
    this.#stopped.resolve(undefined);
  }

  async #letQueueCatchUp(): Promise<void> {
    const { connection: { shared }, queue } = this.#options;
    const wait = this.#lastFrameAt + CATCH_UP_TIME - performance.now();
    await countsOf(shared, queue).catch(() => {});
    if (wait > 0) await sleep(wait);
  }

  #flushLater(): void {
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      this.#flush();
    }, MAX_GATHERING);
  }

  #flush(): void {
    if (this.lost) return;
    if (this.isAbandoned) return this.#send();
    const wanted = this.#wanted();
    if (wanted === 0) {
      if (!this.#canCancel() && this.#delayAcks()) return;
      // Cancelling a consumer that isn't full would requeue a message in flight ahead of those in
      // #toRequeue, so they wait for close(). But if deliveries still await the program's ack(), close()
      // is far off, and the program may be waiting for those messages in another subscription.
      const keepsOrder = this.#canCancel() || this.#toRequeue.length === 0;
      if (keepsOrder || this.#options.recipient.isSettledByHand()) this.#cancel();
      return this.#send();
    }
    const ideal = this.#options.sizer.prefetch(this.prefetch, this.roundTrip);
    const tooSmall = ideal > this.prefetch && wanted > this.#credit;
    const wouldPassLimit = this.#credit + this.#unsentCredit > wanted;
    // A full consumer is replaced if its prefetch should change, or if the acknowledgements would let
    // the broker send more than `limit`. One that isn't full yet is given time to get full.
    if (this.#credit <= 0 && (ideal !== this.prefetch || wouldPassLimit)) {
      this.#consume(Math.min(ideal, wanted));
    } else if ((tooSmall || wouldPassLimit) && this.#delayAcks()) return;
    this.#send();
  }

  /**
   * Delays the acknowledgements, so that the broker uses up its credit and the consumer gets full.
   * It returns false when that has taken too long, since an empty queue never fills it.
   */
  #delayAcks(): boolean {
    const waited = performance.now() - (this.#delayingAcksSince ??= performance.now());
    if (waited > MAX_ACK_DELAY + 4 * Math.min(this.roundTrip, 1000)) return false;
    this.#flushLater();
    return true;
  }

  #wanted(): number {
    // Cancelling a single active consumer would start the next one while this one is at work.
    if (this.#options.singleActive || this.isAbandoned) return Infinity;
    return this.#state === "paused" ? 0 : this.#options.recipient.wanted();
  }

  #canCancel(): boolean {
    return this.#credit <= 0 || !this.#options.mayBeQuorum;
  }

  /** Starts a consumer in place of the present one, which must be full. */
  #consume(prefetch: number): void {
    if (prefetch === 0) return this.#cancel();
    const sentAt = performance.now();
    this.#commands.replace(this.#options.queue, prefetch, this.#options.arguments())
      .then(() => this.roundTrip = Math.min(this.roundTrip, performance.now() - sentAt));
    this.#options.sizer.started(prefetch);
    this.prefetch = this.#credit = prefetch;
    this.#lastTagOfOldConsumer = this.#lastTag;
    this.#unsentCredit = this.#framesSinceCancel = 0;
  }

  #cancel(): void {
    if (this.prefetch > 0) this.#framesSinceCancel = 0;
    this.#commands.cancel();
    this.prefetch = this.#credit = 0;
    for (const tag of this.#toRequeue.splice(0)) this.batcher.finish(tag, "nack");
    this.#stopped.resolve(undefined);
  }

  #send(): void {
    if (this.prefetch > 0) this.#credit += this.#unsentCredit;
    this.#unsentCredit = 0;
    this.#delayingAcksSince = undefined;
    if (this.lost || this.batcher.unsent === 0) return;
    this.batcher.flush((tag, verb, multiple) => {
      this.#commands.settle(tag, verb, multiple);
      this.#framesSinceCancel++;
    });
    this.#lastFrameAt = performance.now();
  }

  #receive(raw: RawMessage | null): void {
    if (this.lost) return;
    if (raw) {
      this.#credit--;
      this.batcher.open(this.#lastTag = raw.fields.deliveryTag, tickStartedAt());
      return this.#options.recipient.deliver(raw, this);
    }
    this.#cancelledByBroker = new ConsumerCancelled(this.batcher.unfinished > 0);
    this.lost = true;
    this.#channel.close().catch(() => {});
  }
}
