// Takes in what the broker sends to one subscription, and emits it as fast as the window has room.
// Messages wait in the backlog undecoded, since a compressed body may be much larger once inflated.
// The inbox also tells its channel what prefetch to have. It does no I/O of its own.
import type { Demand } from "../amqp/consumer_channel.ts";
import { emit } from "../flow/claiming.ts";
import { outsideEmission } from "../flow/emission.ts";
import type { Link } from "../flow/link.ts";
import { linkOf } from "../flow/rxjs_internals.ts";
import type { Settlement } from "../flow/settlement.ts";
import { DEFAULT_WINDOW, type Origin, PrefetchWindow } from "../flow/window.ts";
import type { RawMessage } from "../message/raw.ts";
import { Deque } from "../support/deque.ts";
import { endStream } from "../support/events.ts";
import type { Subscriber } from "../support/rx.ts";
import { yieldIfOverdue } from "../support/time.ts";
import { MAX_WINDOW_BYTES, maxPrefetchFor, nextSize, RateMeter } from "./sizing.ts";
import { DEFAULT_TRAITS, type DeliveryChannel, type QueueTraits, type Receiver } from "./source.ts";
import type { SourceOptions } from "./source.ts";

/** A message, and the channel that it must be settled on. */
interface Arrival {
  raw: RawMessage;
  channel: DeliveryChannel;
}

/** About what a message's objects take on the heap, beyond its body. */
const MESSAGE_OVERHEAD = 1024;
const NO_DELIVERIES: ReadonlySet<Settlement> = new Set();

export class Inbox implements Demand {
  readonly window: PrefetchWindow;
  /** The first link of the subscriber's pipeline. */
  readonly pipeline: Link;
  receiver!: Receiver;
  /** How many more messages the subscriber will take. */
  remaining: number;
  /** Whether the source completed, by `limit`, `signal` or `close()`, and wasn't unsubscribed from. */
  completed = false;
  received = 0;
  /** Called when the backlog has been discarded for its size. The channel must then be closed. */
  onOverflow = (): void => {};
  /** Called for each message that arrives. */
  onArrival = (): void => {};
  #fixedPrefetch: number | undefined;
  #channel: DeliveryChannel | undefined;
  #queue = DEFAULT_TRAITS;
  #backlog = new Deque<Arrival>();
  #backlogBytes = 0;
  #emitting = false;
  #discarding = false;
  /** How many messages were discarded and are yet to come again, and the size of the largest. */
  #discarded = { count: 0, bytes: 0 };
  #meter = new RateMeter();
  #averageBytes = 0;
  #heldOutsideHandlers = 0;
  /** `PoisonGuard`'s cap on unfinished messages, from the delivery count of the last one emitted. */
  #maxInProcess = Infinity;

  constructor(subscriber: Subscriber<unknown>, options: SourceOptions, origin: Origin) {
    this.pipeline = linkOf(subscriber);
    this.#fixedPrefetch = options.prefetch;
    this.remaining = options.limit ?? Infinity;
    this.window = new PrefetchWindow(options.prefetch ?? 1, origin);
    this.window.hasFixedSize = options.prefetch !== undefined;
  }

  /** Whether more from the broker wouldn't just add to what is waiting. */
  readonly needsMore = (): boolean => this.#backlog.size === 0 && this.#hasRoom();

  attach(channel: DeliveryChannel, queue: QueueTraits): void {
    this.#channel = channel;
    this.#queue = queue;
    this.#discarding = false;
  }

  /** The channel is gone. A durable queue will deliver its messages again, so they are dropped. */
  detach(): void {
    if (!this.receiver.durable) return;
    this.#clear();
    this.window.interrupt();
  }

  prefetch(current: number): number {
    if (this.#cannotResize) return this.#fixedPrefetch ?? DEFAULT_WINDOW;
    if (this.#discarding) return current;
    const undecided = this.receiver.undecided ?? NO_DELIVERIES;
    // Deliveries that wait for ack() or in a buffer may be waiting for more to come.
    return Math.min(this.#maxInProcess + undecided.size, this.#idealPrefetch(current, undecided));
  }

  #idealPrefetch(current: number, undecided: ReadonlySet<Settlement>): number {
    const { capacity, bypassesHandlers } = this.window;
    if (bypassesHandlers && this.receiver.durable) {
      // The window doubles for as long as an operator such as bufferCount() keeps all that comes.
      const [oldest] = undecided;
      const buffered = oldest?.isInBuffer?.() && this.pipeline.hasStage ? undecided.size : 0;
      const needed = Math.max(capacity, 2 * buffered);
      const size = Math.max(DEFAULT_WINDOW, needed >= 1.5 * current ? needed : current);
      return Math.min(size, maxPrefetchFor(this.#messageBytes, size));
    }
    if (current === 0) return 1;
    return nextSize(current, {
      capacity,
      rate: this.#meter.read(),
      heldOutsideHandlers: this.#heldOutsideHandlers,
      roundTrip: this.#channel!.roundTrip,
      messageBytes: this.#messageBytes,
      canRequeueBacklog: this.#queue.canRequeueBacklog,
    });
  }

  isSettledByHand(): boolean {
    return !!this.receiver.undecided?.size;
  }

  started(prefetch: number): void {
    this.#meter.restart(prefetch);
  }

  wanted(): number {
    // Cancelling a single active consumer would start the next one while this one is at work.
    if (this.#queue.singleActive || this.#discarding) return Infinity;
    if (!this.receiver.durable) return this.remaining > 0 ? Infinity : 0;
    return Math.max(0, this.remaining - this.#backlog.size);
  }

  deliver(raw: RawMessage): void {
    const channel = this.#channel!;
    this.onArrival();
    if (this.#discarding) return this.#discard(raw);
    if (this.remaining === 0) return this.#requeue({ raw, channel });
    if (this.receiver.isRepeat?.(raw)) return channel.settle(raw.fields.deliveryTag, "ack");
    this.#backlog.push({ raw, channel });
    this.#backlogBytes += raw.content.length;
    if (this.#backlogBytes > 1.5 * MAX_WINDOW_BYTES && this.#canDiscardBacklog(raw)) {
      this.#discardBacklog();
    } else if (!this.#emitting) this.#emitBacklog();
    else channel.flushSoon();
  }

  /** To be called when a message has been acknowledged. */
  finished(): void {
    this.#meter.count(this.#channel!.roundTrip);
    if (this.#maxInProcess < Infinity) this.#queue.poisonGuard.succeeded();
  }

  /** To be called a few times a second while there is work, so that slow work changes the prefetch too. */
  reviewPrefetch(): void {
    const { taken, handling } = this.window;
    this.#heldOutsideHandlers = handling === 0 && taken >= this.#channel!.prefetch ? taken : 0;
    this.#channel!.flushSoon();
  }

  /** Emits no more, and requeues the backlog. */
  stop(): void {
    this.remaining = 0;
    for (const arrival of this.#clear()) this.#requeue(arrival);
    this.window.check();
  }

  /** Ends the stream after what has been emitted. */
  complete(): void {
    const { subscriber } = this.pipeline;
    if (subscriber.closed) return;
    this.completed = true;
    outsideEmission(() => endStream(() => subscriber.complete(), this.window.origin!.report));
  }

  /** A single active consumer can't be replaced without handing the queue to another instance. */
  get #cannotResize(): boolean {
    return this.#fixedPrefetch !== undefined || this.#queue.singleActive;
  }

  get #messageBytes(): number {
    const { count, bytes } = this.#discarded;
    return MESSAGE_OVERHEAD + Math.max(this.#averageBytes, count > 0 ? bytes : 0);
  }

  #hasRoom(): boolean {
    const { window } = this;
    if (!window.hasRoom()) return false;
    if (window.hasFixedSize || window.bypassesHandlers) return true;
    // With no `prefetch` option, only what the handlers can use is emitted. The rest stays undecoded.
    const next = this.#backlog.first?.raw;
    if (next?.fields.redelivered && window.taken >= this.#maxInProcessWith(next)) return false;
    return window.handling === 0 || window.handling < window.capacity;
  }

  #maxInProcessWith(raw: RawMessage): number {
    return this.#cannotResize ? Infinity : this.#queue.poisonGuard.maxInProcessWith(raw);
  }

  #emitBacklog(): void {
    this.#emitting = true;
    let pending: Promise<void> | void = undefined;
    while (!pending && this.#backlog.size > 0) {
      pending = this.#hasRoom()
        ? yieldIfOverdue() ?? this.#emitFirst()
        : this.window.until(() => this.#backlog.size === 0 || this.#hasRoom());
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
      return this.#refuse(arrival, error);
    }
    if (!(body instanceof Promise)) return this.#emit(arrival, body);
    return body.then((body) => this.#emit(arrival, body), (error) => this.#refuse(arrival, error));
  }

  #refuse(arrival: Arrival, error: unknown): void {
    if (this.#take(arrival)) this.receiver.onDecodeError(arrival.raw, error, arrival.channel);
  }

  #take(arrival: Arrival): boolean {
    if (this.#backlog.first !== arrival) return false;
    this.#backlog.shift();
    this.received++;
    this.#backlogBytes -= arrival.raw.content.length;
    if (this.#discarded.count > 0) this.#discarded.count--;
    return true;
  }

  #emit(arrival: Arrival, body: unknown): void {
    if (!this.#take(arrival)) return;
    const { raw, channel } = arrival;
    const decoded = typeof body === "string" || body instanceof Uint8Array ? body.length : 0;
    const bytes = Math.max(raw.content.length, raw.decodedBytes ?? 0, decoded);
    this.#averageBytes += (bytes - this.#averageBytes) / Math.min(this.received, 32);
    this.#maxInProcess = raw.fields.redelivered ? this.#maxInProcessWith(raw) : Infinity;
    const most = Math.min(
      this.#maxInProcess,
      maxPrefetchFor(this.#messageBytes, this.window.capacity),
    );
    this.window.size = this.#fixedPrefetch ??
      (this.#queue.singleActive ? Math.min(most, DEFAULT_WINDOW) : most);
    const hold = this.receiver.accept(raw, body, channel);
    emit(this.pipeline, hold.message, hold);
    if (this.remaining === 0 || --this.remaining > 0) return;
    this.complete();
  }

  /** Whether closing the channel would requeue the backlog in its order, and harm nothing else. */
  #canDiscardBacklog(latest: RawMessage): boolean {
    const { canRequeueBacklog, mayBeQuorum, poisonGuard } = this.#queue;
    const { raw: first, channel } = this.#backlog.first!;
    if (this.#cannotResize || !canRequeueBacklog || first === latest || channel !== this.#channel) {
      return false;
    }
    if (this.receiver.durable && this.window.bypassesHandlers) return false;
    // A quorum queue puts requeued messages behind those that were requeued before. A message that
    // is new shows that none of those is left.
    if (mayBeQuorum && latest.fields.redelivered) return false;
    return poisonGuard.deliveriesOf(first) + 2 < poisonGuard.deliveryLimit;
  }

  /** Large messages have followed small ones, and filled a window that was sized for those. */
  #discardBacklog(): void {
    this.#discarding = true;
    this.#discarded = { count: 0, bytes: 0 };
    this.receiver.rewindTo?.(this.#backlog.first!.raw);
    for (const { raw } of this.#clear()) this.#discard(raw);
    this.window.check();
    this.onOverflow();
  }

  #discard({ content }: RawMessage): void {
    this.#discarded.count++;
    this.#discarded.bytes = Math.max(this.#discarded.bytes, content.length);
  }

  #clear(): Arrival[] {
    this.#backlogBytes = 0;
    return this.#backlog.drain();
  }

  #requeue({ raw, channel }: Arrival): void {
    // A single active consumer keeps all until its channel closes, or the next would start early.
    if (this.#queue.singleActive || !this.receiver.durable) return;
    channel.settle(raw.fields.deliveryTag, "nack");
  }
}
