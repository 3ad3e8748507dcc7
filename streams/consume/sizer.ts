// Measures a subscription, and from that chooses its prefetch and the size of its window.
import type { PrefetchSource } from "../amqp/consumer_channel.ts";
import type { Link } from "../flow/link.ts";
import { DEFAULT_WINDOW, type PrefetchWindow } from "../flow/window.ts";
import type { RawMessage } from "../message/raw.ts";
import { MAX_PREFETCH, maxPrefetchFor, nextSize, RateMeter } from "./sizing.ts";
import type { Receiver } from "./source.ts";

/** About what a message's objects take on the heap, beyond its body. */
const MESSAGE_OVERHEAD = 1024;

/** A stop requeues all that was fetched, which counts as a delivery of each message. So this is small. */
const SINGLE_ACTIVE_PREFETCH = 16;

export class PrefetchSizer implements PrefetchSource {
  #meter = new RateMeter();
  #emitted = 0;
  #averageBytes = 0;
  /** How many messages were discarded and are yet to come again, and the size of the largest. */
  #discarded = { count: 0, bytes: 0 };
  #heldOutsideHandlers = 0;
  /** `PoisonGuard`'s cap on unfinished messages, from the delivery count of the last one emitted. */
  #maxInProcess = Infinity;
  #singleActivePrefetch: number | undefined;

  constructor(
    readonly window: PrefetchWindow,
    readonly pipeline: Link,
    readonly receiver: Receiver,
  ) {}

  /** The prefetch, if it can't change. Replacing a single active consumer would start another. */
  get fixedPrefetch(): number | undefined {
    if (this.window.hasFixedSize) return this.window.size;
    if (!this.receiver.traits.singleActive) return undefined;
    return this.#singleActivePrefetch ??= singleActivePrefetchFor(this.pipeline);
  }

  prefetch(current: number, roundTrip: number): number {
    // Deliveries that wait for ack() or in a buffer may be waiting for more to come.
    const most = this.#maxInProcess + (this.receiver.undecided?.size ?? 0);
    return this.fixedPrefetch ?? Math.min(most, this.#idealPrefetch(current, roundTrip));
  }

  started(prefetch: number): void {
    this.#meter.restart(prefetch);
  }

  acknowledged(roundTrip: number): void {
    this.#meter.count(roundTrip);
    if (this.#maxInProcess < Infinity) this.receiver.traits.poisonGuard.succeeded();
  }

  /** To be called a few times a second while there is work, with the consumer's prefetch. */
  review(prefetch: number): void {
    const { taken, handling } = this.window;
    this.#heldOutsideHandlers = handling === 0 && taken >= prefetch ? taken : 0;
  }

  /** Whether `next`, or else a message that is yet to come, may be emitted now. */
  hasRoomFor(next: RawMessage | undefined): boolean {
    const { window } = this;
    if (!window.hasRoom()) return false;
    if (window.hasFixedSize || window.bypassesHandlers) return true;
    // With no `prefetch` option, only what the handlers can use is emitted. The rest stays undecoded.
    if (next && window.taken >= this.#maxInProcessWith(next)) return false;
    return window.handling === 0 || window.handling < window.capacity;
  }

  /** To be called before a message is emitted, with its decoded body. */
  emitting(raw: RawMessage, body: unknown): void {
    const { window } = this;
    const decoded = typeof body === "string" || body instanceof Uint8Array ? body.length : 0;
    const bytes = Math.max(raw.content.length, raw.decodedBytes ?? 0, decoded);
    this.#averageBytes += (bytes - this.#averageBytes) / Math.min(++this.#emitted, 32);
    if (this.#discarded.count > 0) this.#discarded.count--;
    this.#maxInProcess = this.#maxInProcessWith(raw);
    if (window.hasFixedSize) return;
    const fitting = maxPrefetchFor(this.#messageBytes, window.capacity);
    window.resize(Math.min(fitting, this.fixedPrefetch ?? this.#maxInProcess));
  }

  /** To be called for a message that goes back to its queue unseen, and so will come again. */
  discarded({ content }: RawMessage): void {
    const { count, bytes } = this.#discarded;
    this.#discarded = { count: count + 1, bytes: Math.max(count > 0 ? bytes : 0, content.length) };
  }

  #idealPrefetch(current: number, roundTrip: number): number {
    const { capacity, bypassesHandlers } = this.window;
    const { undecided, traits } = this.receiver;
    const messageBytes = this.#messageBytes;
    if (undecided && bypassesHandlers) {
      // The window doubles for as long as an operator such as bufferCount() keeps all that comes.
      const [oldest] = undecided;
      const buffered = oldest?.isInBuffer && this.pipeline.hasStage ? undecided.size : 0;
      const needed = Math.max(capacity, 2 * buffered);
      const size = Math.max(DEFAULT_WINDOW, needed >= 1.5 * current ? needed : current);
      return Math.min(size, maxPrefetchFor(messageBytes, size));
    }
    if (current === 0) return Math.min(capacity || 1, maxPrefetchFor(messageBytes, capacity));
    return nextSize(current, {
      capacity,
      rate: this.#meter.read(),
      heldOutsideHandlers: this.#heldOutsideHandlers,
      roundTrip,
      messageBytes,
      canRequeueBacklog: traits.canRequeueBacklog,
    });
  }

  get #messageBytes(): number {
    const { count, bytes } = this.#discarded;
    return MESSAGE_OVERHEAD + Math.max(this.#averageBytes, count > 0 ? bytes : 0);
  }

  #maxInProcessWith(raw: RawMessage): number {
    const isSuspect = raw.fields.redelivered && this.fixedPrefetch === undefined;
    return isSuspect ? this.receiver.traits.poisonGuard.maxInProcessWith(raw) : Infinity;
  }
}

/** A pipeline that may collect deliveries before any is acknowledged needs room for those. */
function singleActivePrefetchFor(pipeline: Link): number {
  const mayCollect = (link: Link): boolean =>
    !link.isStage && (link.mayEmitLater() || link.next().some(mayCollect));
  const slots = pipeline.downstream().reduce((sum, link) => sum + (link.handler?.slots ?? 0), 0);
  const least = mayCollect(pipeline) ? DEFAULT_WINDOW : SINGLE_ACTIVE_PREFETCH;
  return Math.min(Math.max(least, slots), MAX_PREFETCH);
}
