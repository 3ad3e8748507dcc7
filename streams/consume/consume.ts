// A durable subscription: each message stays in its queue until its outcome has been carried out.
import type { Session } from "../amqp/connection.ts";
import type { Arguments, QueueSpec } from "../amqp/declarations.ts";
import { isStream } from "../amqp/refusals.ts";
import { type Declared, deliveryLimitOf, dropLimitOf, mayBeQuorum } from "../amqp/topology.ts";
import { type DeliverySource, type Outcome, Settlement } from "../flow/settlement.ts";
import { TrackedObservable } from "../flow/tracked.ts";
import { asSent, type AsyncCodec } from "../message/codec.ts";
import type { Decoder } from "../message/decoder.ts";
import { header } from "../message/headers.ts";
import { Delivery, envelopeOf } from "../message/message.ts";
import type { RawMessage } from "../message/raw.ts";
import { iterable, type MessageSource } from "../operators/iterate.ts";
import { invalid, messageOf, quote } from "../support/errors.ts";
import type { Subscriber } from "../support/rx.ts";
import { backoffDelay, sleep, within } from "../support/time.ts";
import type { BusContext } from "./context.ts";
import type { ParkOrRetry } from "./parking.ts";
import {
  checkSourceOptions,
  DEFAULT_TRAITS,
  type DeliveryChannel,
  type QueueTraits,
} from "./source.ts";
import type { Receiver, SourceOptions, SourceTopology } from "./source.ts";
import { BrokerSubscription, STALLS } from "./subscription.ts";
import { PoisonGuard } from "./poison_guard.ts";

/** What a durable subscription needs beside its topology. */
export interface DurableSource extends SourceTopology {
  spec: QueueSpec;
  decoder: Decoder;
  /** Throws if the message isn't one that this subscription asked for. */
  checkKey?(raw: RawMessage): void;
  parkOrRetry: ParkOrRetry;
}

export function consume<M>(
  bus: BusContext,
  source: DurableSource,
  options: SourceOptions,
): MessageSource<M> {
  checkSourceOptions(options);
  let latest: Subscriber<unknown> | undefined;
  const subscribe = (subscriber: Subscriber<M>) => {
    if (latest && !latest.closed) {
      throw invalid(
        `This consume() of queue ${quote(source.name)} already has a subscriber, and two would ` +
          "compete for its messages. Use share() to show both every message, or call consume() " +
          "again for a second worker.",
      );
    }
    latest = subscriber;
    const makeReceiver = (it: BrokerSubscription) => new Consumer(it, source, bus.drainTimeout);
    new BrokerSubscription(bus, source, options, subscriber, makeReceiver);
  };
  return iterable(new TrackedObservable(subscribe));
}

/** Where the queue would drop a message at its delivery limit, Warren parks it after this many. */
const MAX_DELIVERIES = 15;

/** For how many milliseconds deliveries may wait for `ack()`, with none settled, before it is a stall. */
const MAX_UNDECIDED_TIME = 5000;
/** The same for deliveries in a buffer, since `bufferTime` is right to keep them for a long time. */
const MAX_BUFFERED_TIME = 5 * 60_000;

const LATE_USE = "a delivery reached a handler or a publisher after it was settled, so a failure " +
  "there would lose it. Each message must pass the pipeline once, with no Subject or timer between.";
const OVERDUE = "work was still under way drainTimeout after take() or unsubscribe ended the " +
  "subscription, so its deliveries went back. Use the limit option or signal, which have no deadline.";

/** Makes deliveries, and carries out their outcomes. */
export class Consumer implements Receiver {
  readonly durable = true;
  #traits = DEFAULT_TRAITS;
  #settingsKnown = true;
  /** After how many deliveries a message is parked, because its queue would soon drop it. */
  #maxDeliveries = Infinity;
  /** The present channel, as its deliveries see it. */
  #current: { channel: DeliveryChannel; source: DeliverySource } | undefined;
  /** When a delivery was last settled or, if later, when one was first seen to be undecided. */
  #progress = { settled: -1, at: 0 };
  #settled = 0;
  #warnedOfLateUse = false;

  constructor(
    readonly subscription: BrokerSubscription,
    readonly source: DurableSource,
    readonly drainTimeout: number,
  ) {}

  open(queue: Declared, { connection }: Session): QueueTraits {
    const settings = queue.settings ?? this.source.spec.arguments;
    if (settings["x-queue-type"] === "stream") throw isStream(queue.name);
    if (queue.created && this.subscription.state === "recovering") {
      this.subscription.reportGap(`queue ${quote(queue.name)} had expired or been deleted`);
    }
    const dropLimit = dropLimitOf(queue, connection);
    this.#maxDeliveries = dropLimit < Infinity ? Math.min(MAX_DELIVERIES, dropLimit) : Infinity;
    this.#settingsKnown = !!queue.settings;
    return this.#traits = {
      singleActive: settings["x-single-active-consumer"] === true,
      canRequeueBacklog: !!queue.settings && !settings.auto_delete,
      mayBeQuorum: mayBeQuorum(queue),
      poisonGuard: new PoisonGuard(deliveryLimitOf(queue, connection)),
    };
  }

  /**
   * A queue whose settings can't be read may be a stream. A stream refuses a consumer that has
   * `x-priority`, and on other queues a priority of 0 changes nothing.
   */
  arguments(): Arguments {
    return this.#settingsKnown ? {} : { "x-priority": 0 };
  }

  decode(raw: RawMessage): unknown {
    const count = this.#traits.poisonGuard.deliveriesOf(raw);
    if (count > 0 && count >= this.#maxDeliveries) {
      throw new Error(
        `It was delivered ${count} times and never finished. It may crash its consumer.`,
      );
    }
    this.source.checkKey?.(raw);
    return this.source.decoder.decode(raw);
  }

  accept(
    raw: RawMessage,
    body: unknown,
    channel: DeliveryChannel,
    codec: AsyncCodec<unknown> | undefined = this.source.decoder.codecOf(raw),
  ): Settlement {
    const round = Number(header(raw.properties.headers, "x-retry-round") ?? 0);
    const settlement = new Settlement(this.subscription.inbox.window, this.#on(channel), round);
    settlement.message = new Delivery(body, { raw, codec, settlement });
    return settlement;
  }

  onDecodeError(raw: RawMessage, error: unknown, channel: DeliveryChannel): void {
    const attempts = Math.max(1, this.#traits.poisonGuard.deliveriesOf(raw));
    this.accept(raw, undefined, channel, asSent).park(error, attempts);
  }

  checkForStall(): "idle" | "waiting" | "stalled" {
    const [oldest] = this.undecided;
    const settled = oldest ? this.#settled : -1;
    if (settled !== this.#progress.settled) this.#progress = { settled, at: performance.now() };
    if (!oldest) return "idle";
    const patience = oldest.isInBuffer?.() ? MAX_BUFFERED_TIME : MAX_UNDECIDED_TIME;
    return performance.now() - this.#progress.at < patience ? "waiting" : "stalled";
  }

  /** Waits until the deliveries that were emitted are settled, or `drainTimeout` is over. */
  async waitForSettlement(): Promise<void> {
    const { window, completed } = this.subscription.inbox;
    const over = () => window.state === "closed" || !this.#current || this.#current.channel.lost;
    const passedOn = this.#untilOperatorsLetGo(over);
    // After `limit` or `signal` the pipeline goes on, so only a missing ack() has a deadline.
    if (completed) await passedOn.then(() => window.until(() => over() || window.holds === 0));
    const isSettled = () => over() || window.holds + this.undecided.size === 0;
    await within(this.drainTimeout, passedOn.then(() => window.until(isSettled)));
    // A stall that has lasted long enough to be "stalled" has been reported already.
    if (this.checkForStall() === "waiting") this.subscription.reportStall(STALLS.deliveries);
    else if (window.holds > 0 && !over()) this.subscription.reportStall(OVERDUE);
  }

  /** An operator such as zip() or concatMap() may emit a delivery long after its source has ended. */
  async #untilOperatorsLetGo(over: () => boolean): Promise<void> {
    const { bus, inbox: { window, pipeline } } = this.subscription;
    const ends = pipeline.ends();
    const hasEnded = () => bus.subscriptions.closing || ends.every((end) => end.closed);
    const watching = ends.map((end) => end.onClose(() => window.check()));
    await window.until(() => over() || hasEnded() || this.undecided.size === 0);
    for (const stop of watching) stop();
    // What is still in a buffer now will never reach a handler.
    for (const delivery of [...this.undecided]) if (delivery.isInBuffer?.()) delivery.requeue();
  }

  get undecided(): Set<Settlement> {
    return this.#current?.channel.lost === false ? this.#current.source.undecided : new Set();
  }

  #on(channel: DeliveryChannel): DeliverySource {
    if (this.#current?.channel === channel) return this.#current.source;
    const source: DeliverySource = {
      get lost() {
        return channel.lost;
      },
      undecided: new Set(),
      settle: (settlement, outcome) => this.#settle(channel, settlement, outcome),
      warnOfLateUse: () => {
        if (!this.#warnedOfLateUse) this.subscription.reportStall(LATE_USE);
        this.#warnedOfLateUse = true;
      },
    };
    this.#current = { channel, source };
    return source;
  }

  #settle(channel: DeliveryChannel, settlement: Settlement, outcome: Outcome): void {
    const { raw } = envelopeOf(settlement.message)!;
    const { counts, inbox } = this.subscription;
    this.#settled++;
    if (outcome.type === "acked") {
      counts.acknowledged++;
      channel.settle(raw.fields.deliveryTag, "ack");
      inbox.finished();
    } else if (outcome.type === "requeued") {
      counts.requeued++;
      // A single active consumer that has stopped hands everything over at once, by closing.
      if (this.#traits.singleActive && inbox.remaining === 0) return;
      channel.settle(raw.fields.deliveryTag, settlement.requeuedByHand ? "reject" : "nack");
    } else {
      settlement.retain();
      this.#parkOrRetry(channel, raw, settlement).finally(() => settlement.release());
    }
  }

  /** Parks or postpones a failed delivery, and acknowledges it once its copy is confirmed. */
  async #parkOrRetry(channel: DeliveryChannel, raw: RawMessage, failed: Settlement): Promise<void> {
    const { counts, inbox, inbox: { window } } = this.subscription;
    for (let failures = 1; !channel.lost; failures++) {
      try {
        const countedAs = await this.source.parkOrRetry(raw, failed);
        counts[countedAs]++;
        channel.settle(raw.fields.deliveryTag, "ack");
        return inbox.finished();
      } catch (error) {
        const cause = `a message can't be parked, so it stays unacknowledged: ${messageOf(error)}`;
        if (failures % 10 === 1) this.subscription.reportStall(cause);
        if (window.state !== "open") return;
        const interrupted = new AbortController();
        const watching = window.interrupted.subscribe(() => interrupted.abort());
        await sleep(backoffDelay(failures, 200, 30_000), interrupted.signal);
        watching.unsubscribe();
      }
    }
  }
}
