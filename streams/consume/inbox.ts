// Takes in what the broker sends to one subscription, and emits it as fast as there is room.
//
// Messages wait in the backlog as they came, since one may be small until it is decoded. The
// inbox also tells its channel what prefetch to have. It does no I/O of its own.
import type { ConsumerChannel, Demand } from "../amqp/consumer_channel.ts";
import { emit } from "../flow/emission.ts";
import { during, type End, endOf } from "../flow/downstream.ts";
import { DEFAULT_WINDOW, type Hold, type Origin, PrefetchWindow } from "../flow/window.ts";
import { deliveryCount, type RawMessage } from "../message/raw.ts";
import { Deque } from "../support/deque.ts";
import { checkIntegers } from "../support/errors.ts";
import { endStream } from "../support/events.ts";
import type { Subscriber } from "../support/rx.ts";
import { breather } from "../support/time.ts";
import type { MaybePromise } from "../support/values.ts";
import { ceiling, MAX_WEIGHT, nextSize, RateMeter } from "./sizing.ts";

/** Options that every source of messages takes. */
export interface SourceOptions {
  /** Fixes how many messages may be in this process at once. Default: the window sizes itself. */
  prefetch?: number;
  /** Completes after this many messages. Unlike `take`, it leaves the rest of a work queue alone. */
  limit?: number;
  /** Completes the stream. Running handlers finish, and work that hasn't started goes back. */
  signal?: AbortSignal;
}

export function checkSourceOptions({ prefetch, limit }: SourceOptions): void {
  checkIntegers({ prefetch }, 1, 65535);
  checkIntegers({ limit }, 0);
}

/** What the inbox uses of a channel. */
export type Inlet = Pick<
  ConsumerChannel,
  "lost" | "prefetch" | "roundTrip" | "settle" | "flushSoon" | "recall"
>;

/** What one kind of source makes of the broker's messages. */
export interface Receiver {
  /** Whether the broker sends again what wasn't acknowledged. */
  readonly durable: boolean;
  /** Throws to refuse the message. */
  decode(raw: RawMessage): MaybePromise<unknown>;
  /** Makes the message, and the hold that it is emitted under. */
  accept(raw: RawMessage, body: unknown, inlet: Inlet): Hold;
  refuse(raw: RawMessage, error: unknown, inlet: Inlet): void;
}

/** What the queue allows a window to do. */
export interface Limits {
  /** Whether the consumer must stay, and keep what it won't handle, until its channel closes. */
  singleActive: boolean;
  /** Whether cancelling the consumer would delete the queue, or there is no reason to. */
  autoDelete: boolean;
  /** Whether messages can be handed back in their order. */
  recallable: boolean;
  /** From this many deliveries on, a message may be what keeps killing its consumers. */
  suspectAt: number;
}

/** The limits of a subscription that takes nothing away. */
export const READING: Limits = {
  singleActive: false,
  autoDelete: true,
  recallable: false,
  suspectAt: Infinity,
};

interface Arrival {
  raw: RawMessage;
  inlet: Inlet;
}

/** A backlog that hasn't moved for this many milliseconds is better left to other consumers. */
const MAX_WAIT = 2000;

export class Inbox implements Demand {
  readonly window: PrefetchWindow;
  readonly end: End;
  /** How many more messages the subscriber will take. */
  remaining: number;
  /** Whether the stream ran to its limit, so that its work has no deadline. */
  exhausted = false;
  received = 0;
  /** How many deliveries nobody holds, or has given a verdict on. */
  undecided = (): number => 0;
  #subscriber: Subscriber<unknown>;
  #receiver: Receiver;
  #fixed: number | undefined;
  #inlet: Inlet | undefined;
  #limits = READING;
  #backlog = new Deque<Arrival>();
  #backlogBytes = 0;
  #movedAt = 0;
  #emitting = false;
  #meter = new RateMeter();
  #metered = 0;
  #weight = 0;
  #emitted = 0;
  #awaiting = 0;
  #suspect = false;

  constructor(
    subscriber: Subscriber<unknown>,
    { prefetch, limit = Infinity }: SourceOptions,
    origin: Origin,
    makeReceiver: (inbox: Inbox) => Receiver,
  ) {
    this.#subscriber = subscriber;
    this.end = endOf(subscriber);
    this.#fixed = prefetch;
    this.remaining = limit;
    this.window = new PrefetchWindow(prefetch ?? 1, origin);
    this.#receiver = makeReceiver(this);
  }

  /** Whether the window keeps its size. */
  get fixed(): boolean {
    return this.#fixed !== undefined || this.#limits.singleActive;
  }

  /** Whether more from the broker wouldn't just add to what is waiting. */
  readonly needsMore = (): boolean => this.#backlog.size === 0 && this.#hasRoom();

  attach(inlet: Inlet, limits: Limits): void {
    this.#inlet = inlet;
    this.#limits = limits;
    this.#metered = 0;
  }

  /** The channel is gone, and with it the work on whatever it will deliver again. */
  detach(): void {
    if (!this.#receiver.durable) return;
    this.#clear();
    this.window.interrupt();
  }

  prefetch(current: number): number {
    if (this.fixed) return this.#fixed ?? (current || Math.min(DEFAULT_WINDOW, this.remaining));
    if (this.#suspect) return 1 + this.undecided();
    if (this.window.opaque && this.#receiver.durable) return DEFAULT_WINDOW;
    if (current === 0) return 1;
    const { roundTrip } = this.#inlet!;
    return nextSize(current, {
      capacity: this.window.capacity,
      rate: this.#meter.read(),
      awaiting: this.#awaiting,
      roundTrip,
      weight: this.#weight,
      recallable: this.#limits.recallable,
    });
  }

  wanted(): number {
    // Cancelling a single active consumer would start the next while this one is at work.
    if (this.#limits.singleActive) return Infinity;
    if (this.#limits.autoDelete) return this.remaining > 0 ? Infinity : 0;
    return Math.max(0, this.remaining - this.#backlog.size);
  }

  deliver(raw: RawMessage): void {
    const inlet = this.#inlet!;
    if (this.remaining === 0) return this.#giveBack({ raw, inlet });
    if (inlet.prefetch !== this.#metered) this.#meter.restart(inlet.prefetch);
    this.#metered = inlet.prefetch;
    this.#backlog.push({ raw, inlet });
    this.#backlogBytes += raw.content.length;
    if (this.#backlogBytes > MAX_WEIGHT) this.#recall();
    if (!this.#emitting) this.#emitBacklog();
  }

  /** To be called when the broker has been told of a message's outcome. */
  finished(): void {
    this.#meter.count();
  }

  /** To be called a few times a second while there is work, to notice what isn't happening. */
  review(): void {
    const { taken, handling, capacity } = this.window;
    this.#awaiting = handling === 0 && taken >= this.#inlet!.prefetch ? taken : 0;
    const now = performance.now();
    if (this.#backlog.size <= capacity || this.#movedAt === 0) this.#movedAt = now;
    else if (now - this.#movedAt > MAX_WAIT) this.#recall();
    this.#inlet!.flushSoon();
  }

  /** Emits no more. */
  stop(): void {
    this.remaining = 0;
    for (const arrival of this.#clear()) this.#giveBack(arrival);
    this.window.check();
  }

  /** Ends the stream after what has been emitted. */
  complete(): void {
    if (this.#subscriber.closed) return;
    during(
      undefined,
      () => endStream(() => this.#subscriber.complete(), this.window.origin!.report),
    );
  }

  #hasRoom(): boolean {
    const { window } = this;
    if (!window.hasRoom()) return false;
    if (this.#fixed !== undefined || window.opaque) return true;
    // A suspect goes alone, so that if it kills the process, it alone is counted against.
    const next = this.#backlog.first;
    if (this.#suspect || (next && this.#isSuspect(next.raw))) return window.taken === 0;
    return window.handling === 0 || window.handling < window.capacity;
  }

  #isSuspect(raw: RawMessage): boolean {
    return !this.fixed && deliveryCount(raw) >= this.#limits.suspectAt;
  }

  #emitBacklog(): void {
    this.#emitting = true;
    let pending: Promise<void> | void = undefined;
    while (!pending && this.#backlog.size > 0) {
      pending = this.#hasRoom()
        ? breather() ?? this.#emitFirst()
        : this.window.until(() => this.#backlog.size === 0 || this.#hasRoom());
    }
    if (pending) pending.then(() => this.#emitBacklog());
    else this.#emitting = false;
    this.#inlet!.flushSoon();
  }

  /** A message stays in the backlog until it is decoded, so that it shares the backlog's fate. */
  #emitFirst(): Promise<void> | void {
    const arrival = this.#backlog.first!;
    let body: unknown;
    try {
      body = this.#receiver.decode(arrival.raw);
    } catch (error) {
      return this.#refuse(arrival, error);
    }
    if (!(body instanceof Promise)) return this.#emit(arrival, body);
    return body.then((body) => this.#emit(arrival, body), (error) => this.#refuse(arrival, error));
  }

  #refuse(arrival: Arrival, error: unknown): void {
    if (this.#take(arrival)) this.#receiver.refuse(arrival.raw, error, arrival.inlet);
  }

  #take(arrival: Arrival): boolean {
    if (this.#backlog.first !== arrival) return false;
    this.#backlog.shift();
    this.received++;
    this.#backlogBytes -= arrival.raw.content.length;
    this.#movedAt = 0;
    return true;
  }

  #emit(arrival: Arrival, body: unknown): void {
    if (!this.#take(arrival)) return;
    const { raw, inlet } = arrival;
    const decoded = typeof body === "string" || body instanceof Uint8Array ? body.length : 0;
    const weight = Math.max(raw.content.length, raw.decodedBytes ?? 0, decoded);
    this.#weight += (weight - this.#weight) / Math.min(++this.#emitted, 32);
    this.#suspect = this.#isSuspect(raw);
    const most = this.#suspect ? 1 : ceiling(this.#weight, this.window.capacity);
    this.window.size = this.#fixed ?? (this.fixed ? Math.min(most, DEFAULT_WINDOW) : most);
    const hold = this.#receiver.accept(raw, body, inlet);
    emit(this.#subscriber, this.end, hold.message, hold);
    if (this.remaining === 0 || --this.remaining > 0) return;
    this.exhausted = true;
    this.complete();
  }

  /** Hands the backlog back, unless that would disturb the order or use up its deliveries. */
  #recall(): void {
    if (this.fixed || !this.#limits.recallable || this.window.opaque) return;
    // Returned messages are served first, so the first has had the most deliveries.
    const { first, size } = this.#backlog;
    if (size < 2 || deliveryCount(first!.raw) + 1 >= this.#limits.suspectAt) return;
    this.#weight = Math.max(this.#weight, this.#backlogBytes / size);
    for (const arrival of this.#clear()) this.#giveBack(arrival);
    this.#inlet!.recall();
  }

  #clear(): Arrival[] {
    this.#backlogBytes = 0;
    return this.#backlog.drain();
  }

  #giveBack({ raw, inlet }: Arrival): void {
    if (this.#limits.singleActive || !this.#receiver.durable) return;
    inlet.settle(raw.fields.deliveryTag, "return");
  }
}
