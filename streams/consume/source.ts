// What consume(), listen() and a stream's read() each supply to a subscription.
import type { Session } from "../amqp/connection.ts";
import type { ConsumerChannel } from "../amqp/consumer_channel.ts";
import type { Arguments } from "../amqp/declarations.ts";
import type { Declared } from "../amqp/topology.ts";
import type { Link } from "../flow/link.ts";
import type { Settlement } from "../flow/settlement.ts";
import type { Hold, PrefetchWindow } from "../flow/window.ts";
import type { RawMessage } from "../message/raw.ts";
import { checkIntegers } from "../support/errors.ts";
import type { MaybePromise } from "../support/values.ts";
import type { SubscriptionReporter } from "./reporter.ts";
import { MAX_PREFETCH } from "./sizing.ts";
import { PoisonGuard } from "./poison_guard.ts";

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
  checkIntegers({ prefetch }, 1, MAX_PREFETCH);
  checkIntegers({ limit }, 0);
}

/** What a subscription needs on the broker. */
export interface SourceTopology {
  /** The name of its queue, or of the exchange if the queue is temporary. */
  name: string;
  exchange?: string;
  /** Set if the queue is temporary. `bindings` tells it from other listeners to the exchange. */
  temporary?: { bindings: string; bounded: boolean };
  /** Declares and binds the queue to consume from. */
  declare(session: Session): Promise<Declared>;
  /** Makes again the bindings and the parked queue, which someone may have deleted. */
  restore?(session: Session, queue: Declared, exchangeDeleted: boolean): Promise<unknown>;
}

/** What the inbox uses of a channel. */
export type DeliveryChannel = Pick<
  ConsumerChannel,
  | "lost"
  | "isAbandoned"
  | "roundTrip"
  | "batcher"
  | "settle"
  | "flushSoon"
  | "abandon"
  | "pauseUntil"
>;

/** What a subscription must know of its queue. */
export interface QueueTraits {
  singleActive: boolean;
  /** Whether it is known to outlive a closed channel, which an auto-delete queue doesn't. */
  canRequeueBacklog: boolean;
  mayBeQuorum: boolean;
  poisonGuard: PoisonGuard;
}

/** The traits of a temporary queue or a stream. */
export const DEFAULT_TRAITS: QueueTraits = {
  singleActive: false,
  canRequeueBacklog: true,
  mayBeQuorum: false,
  poisonGuard: new PoisonGuard(),
};

/** What the parts of one subscription share. */
export interface ReceiverContext {
  window: PrefetchWindow;
  /** The first link of the subscriber's pipeline. */
  pipeline: Link;
  reporter: SubscriptionReporter;
}

/** Makes messages of what the broker sends. */
export interface Receiver {
  /** Whether the broker sends again what wasn't acknowledged when the connection was lost. */
  readonly durable: boolean;
  /** The deliveries that wait for `ack()` or in a stock operator, oldest first. */
  readonly undecided?: ReadonlySet<Settlement>;
  /** Those of the queue as it was last opened. */
  readonly traits: QueueTraits;
  /** Whether it has had the last message that it will take. */
  readonly isExhausted?: boolean;
  /** Called each time that the queue has been declared, before consuming starts. */
  open(queue: Declared, session: Session, isResuming: boolean): MaybePromise<void>;
  /** Called when the broker has taken a channel's deliveries back at its consumer timeout. */
  onConsumerTimeout?(channel: DeliveryChannel): void;
  /** The arguments of each new consumer. */
  arguments?(): Arguments;
  /** Sees each message as it arrives, and tells whether it has come before. */
  isRepeat?(raw: RawMessage): boolean;
  /** This message and all later ones have been discarded, and must come again. */
  rewindTo?(raw: RawMessage): void;
  /** Throws to refuse the message. */
  decode(raw: RawMessage): MaybePromise<unknown>;
  /** Makes the message, and the hold that it is emitted under. */
  accept(raw: RawMessage, body: unknown, channel: DeliveryChannel): Hold;
  onDecodeError(raw: RawMessage, error: unknown, channel: DeliveryChannel): void;
  /** Tells whether deliveries are waiting for an acknowledgement that doesn't come. */
  checkForStall?(): "idle" | "waiting" | "stalled";
  /** Waits until the channel may close. `completed` is false if the subscriber has left. */
  waitForSettlement?(completed: boolean): Promise<unknown>;
}
