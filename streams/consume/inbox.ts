// Takes in what the broker sends to one subscription, and emits it as fast as the window has room.
// Messages wait in the backlog undecoded, since a compressed body may be much larger once inflated.
// A backlog that has grown too large, or has waited too long, is handed back to its queue.
import type { Recipient } from "../amqp/consumer_channel.ts";
import { emit } from "../flow/claiming.ts";
import { outsideEmission } from "../flow/emission.ts";
import type { RawMessage } from "../message/raw.ts";
import { Deque } from "../support/deque.ts";
import { endStream } from "../support/events.ts";
import { tickStartedAt, yieldIfOverdue } from "../support/time.ts";
import type { PrefetchSizer } from "./sizer.ts";
import { MAX_WINDOW_BYTES, maxBacklogAge } from "./sizing.ts";
import type { DeliveryChannel, Receiver, ReceiverContext } from "./source.ts";

/** A message, the channel that it must be settled on, and when it came. */
interface Arrival {
  raw: RawMessage;
  channel: DeliveryChannel;
  at: number;
}

/** Each requeue counts as a delivery, so slow work doesn't requeue a message that has had this many. */
const MAX_HAND_BACKS = 2;

export class Inbox implements Recipient {
  /** How many more messages the subscriber will take. */
  #remaining: number;
  #completed = false;
  #backlog = new Deque<Arrival>();
  #backlogBytes = 0;
  /** The channel of the latest message, and whether that message had been delivered before. */
  #channel: DeliveryChannel | undefined;
  #latestIsRedelivered = false;
  #emitting = false;
  /** While the backlog is too old, the tag that its first message had when it became so. */
  #firstTagWhenTooOld: number | undefined;

  constructor(
    readonly context: ReceiverContext,
    readonly receiver: Receiver,
    readonly sizer: PrefetchSizer,
    limit = Infinity,
    readonly onArrival = (): void => {},
  ) {
    this.#remaining = limit;
  }

  /** Whether the source completed, by `limit`, `signal` or `close()`, and wasn't unsubscribed from. */
  get completed(): boolean {
    return this.#completed;
  }

  /** Whether more from the broker wouldn't just add to what is waiting. */
  readonly needsMore = (): boolean => this.#backlog.size === 0 && this.#hasRoom();

  wanted(): number {
    if (!this.receiver.durable) return this.#remaining > 0 ? Infinity : 0;
    return Math.max(0, this.#remaining - this.#backlog.size);
  }

  isSettledByHand(): boolean {
    return !!this.receiver.undecided?.size;
  }

  deliver(raw: RawMessage, channel: DeliveryChannel): void {
    const arrival = { raw, channel, at: tickStartedAt() };
    this.#channel = channel;
    this.#latestIsRedelivered = raw.fields.redelivered;
    this.onArrival();
    if (channel.isAbandoned) return this.sizer.discarded(raw);
    if (this.#remaining === 0) return this.#requeue(arrival);
    if (this.receiver.isRepeat?.(raw)) return channel.settle(raw.fields.deliveryTag, "ack");
    this.#backlog.push(arrival);
    this.#backlogBytes += raw.content.length;
    // Large messages have followed small ones, and filled a window that was sized for those.
    if (this.#backlogBytes > 1.5 * MAX_WINDOW_BYTES && this.#canHandBackInOrder()) {
      this.#requeueByClosingChannel();
    } else if (!this.#emitting) this.#emitBacklog();
    else channel.flushSoon();
  }

  /** Hands the backlog back if quick work has turned slow, so that other workers can share it. */
  review(): void {
    const { first } = this.#backlog;
    if (!first || !this.#isBacklogTooOld(first)) return this.#firstTagWhenTooOld = undefined;

    if (this.context.pipeline.ends().every((end) => end.handler?.keepsOrder === false)) {
      if (this.#canHandBack(MAX_HAND_BACKS)) this.#nackBacklog(first.channel);
      return;
    }
    // Handing back in order waits for all running work, which is no use if just one job is slow. So
    // this lets the present work end, and acts only if the backlog is still too old after that.
    this.#firstTagWhenTooOld ??= first.raw.fields.deliveryTag;
    const hasMovedOn = first.channel.batcher.oldestTag >= this.#firstTagWhenTooOld;
    if (hasMovedOn && !first.raw.fields.redelivered && this.#canHandBackInOrder()) {
      this.#requeueByClosingChannel();
    }
  }

  /** A durable queue will deliver the channel's messages again, so they are dropped. */
  channelLost(): void {
    if (!this.receiver.durable) return;
    this.#clear();
    this.context.window.interrupt();
  }

  /** Emits no more, and requeues the backlog. */
  stop(): void {
    this.#remaining = 0;
    for (const arrival of this.#clear()) this.#requeue(arrival);
    this.context.window.check();
  }

  /** Ends the stream after what has been emitted. */
  complete(): void {
    const { pipeline: { subscriber }, reporter } = this.context;
    if (subscriber.closed) return;
    this.#completed = true;
    outsideEmission(() => endStream(() => subscriber.complete(), reporter.report));
  }

  #hasRoom(): boolean {
    return this.sizer.hasRoomFor(this.#backlog.first?.raw);
  }

  #emitBacklog(): void {
    this.#emitting = true;
    let pending: Promise<void> | void = undefined;
    while (!pending && this.#backlog.size > 0) {
      pending = this.#hasRoom()
        ? yieldIfOverdue() ?? this.#emitFirst()
        : this.context.window.until(() => this.#backlog.size === 0 || this.#hasRoom());
    }
    if (pending) pending.then(() => this.#emitBacklog());
    else this.#emitting = false;
    this.#channel!.flushSoon();
  }

  /** A message stays in the backlog until it is decoded, so that a stop meanwhile requeues it. */
  #emitFirst(): Promise<void> | void {
    const arrival = this.#backlog.first!;
    let body: unknown;
    try {
      body = this.receiver.decode(arrival.raw);
    } catch (error) {
      return this.#onDecodeError(arrival, error);
    }
    if (!(body instanceof Promise)) return this.#emit(arrival, body);
    return body.then(
      (body) => this.#emit(arrival, body),
      (error) => this.#onDecodeError(arrival, error),
    );
  }

  #onDecodeError(arrival: Arrival, error: unknown): void {
    if (!this.#take(arrival)) return;
    this.receiver.onDecodeError(arrival.raw, error, arrival.channel);
    if (this.receiver.isExhausted) this.complete();
  }

  #emit(arrival: Arrival, body: unknown): void {
    if (!this.#take(arrival)) return;
    this.sizer.emitting(arrival.raw, body);
    const hold = this.receiver.accept(arrival.raw, body, arrival.channel);
    emit(this.context.pipeline, hold.message, hold);
    if (this.#remaining === 0) return;
    if (--this.#remaining === 0 || this.receiver.isExhausted) this.complete();
  }

  #take(arrival: Arrival): boolean {
    if (this.#backlog.first !== arrival) return false;
    this.#backlog.shift();
    this.#backlogBytes -= arrival.raw.content.length;
    this.context.reporter.count("received");
    return true;
  }

  /** What the handlers will start next doesn't count, since it would be fetched again at once. */
  #isBacklogTooOld({ at, channel }: Arrival): boolean {
    return this.receiver.durable && this.#backlog.size > this.context.window.capacity &&
      performance.now() - at > maxBacklogAge(channel.roundTrip);
  }

  /** Whether requeueing the backlog would harm neither its messages nor the queue. */
  #canHandBack(maxDeliveries = Infinity): boolean {
    const { durable, traits: { canRequeueBacklog, poisonGuard } } = this.receiver;
    const first = this.#backlog.first!;
    if (this.sizer.fixedPrefetch || !canRequeueBacklog || this.#backlog.size === 1) return false;
    if (first.channel !== this.#channel) return false;
    if (durable && this.context.window.bypassesHandlers) return false;
    const most = Math.min(maxDeliveries, poisonGuard.deliveryLimit - 2);
    return this.#backlog.every(({ raw }) => poisonGuard.deliveriesOf(raw) < most);
  }

  /**
   * A quorum queue puts requeued messages behind those that were requeued before. A message that is
   * new shows that none of those is left.
   */
  #canHandBackInOrder(): boolean {
    const mayReorder = this.receiver.traits.mayBeQuorum && this.#latestIsRedelivered;
    return !mayReorder && this.#canHandBack();
  }

  /** Discards the backlog. The subscription closes the abandoned channel, which requeues it in order. */
  #requeueByClosingChannel(): void {
    const { raw: first, channel } = this.#backlog.first!;
    channel.abandon();
    this.receiver.rewindTo?.(first);
    for (const { raw } of this.#clear()) this.sizer.discarded(raw);
    this.context.window.check();
  }

  #nackBacklog(channel: DeliveryChannel): void {
    const backlog = this.#clear();
    channel.pauseUntil(this.context.window.until(this.needsMore));
    for (const arrival of backlog) this.#requeue(arrival);
    this.context.window.check();
  }

  #clear(): Arrival[] {
    this.#backlogBytes = 0;
    this.#firstTagWhenTooOld = undefined;
    return this.#backlog.drain();
  }

  #requeue({ raw, channel }: Arrival): void {
    if (this.receiver.durable) channel.settle(raw.fields.deliveryTag, "nack");
  }
}
