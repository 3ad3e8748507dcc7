// A durable subscription: each message stays in its queue until its outcome has been carried out.
import type { Session } from "../amqp/connection.ts";
import type { Arguments, QueueSpec } from "../amqp/declarations.ts";
import { isStream } from "../amqp/refusals.ts";
import { type Declared, deliveryLimitOf, dropLimitOf, mayBeQuorum } from "../amqp/topology.ts";
import { ROUTING } from "../flow/advice.ts";
import type { Link } from "../flow/link.ts";
import { linkOf } from "../flow/rxjs_internals.ts";
import { type DeliverySource, type Outcome, Settlement } from "../flow/settlement.ts";
import { TrackedObservable } from "../flow/tracked.ts";
import { asSent, type AsyncCodec } from "../message/codec.ts";
import type { Decoder } from "../message/decoder.ts";
import { Delivery, envelopeOf } from "../message/message.ts";
import { type RawMessage, roundOf } from "../message/raw.ts";
import { iterable, type MessageSource } from "../operators/iterate.ts";
import { invalid, messageOf, quote } from "../support/errors.ts";
import type { Subscriber } from "../support/rx.ts";
import { backoffDelay, sleep, within } from "../support/time.ts";
import type { BusContext } from "./context.ts";
import { STALLS } from "./monitor.ts";
import type { ParkOrRetry } from "./parking.ts";
import { PoisonGuard } from "./poison_guard.ts";
import { RepeatGuard } from "./repeats.ts";
import {
  checkSourceOptions,
  DEFAULT_TRAITS,
  type DeliveryChannel,
  type QueueTraits,
} from "./source.ts";
import type { Receiver, ReceiverContext, SourceOptions, SourceTopology } from "./source.ts";
import { BrokerSubscription } from "./subscription.ts";

/** Options for a durable subscription. */
export interface DurableOptions extends SourceOptions {
  /**
   * Rejects a message that has failed for good, in place of parking it. The broker gives it to the
   * queue's dead-letter exchange, and deletes it if the queue has none. Default: false.
   */
  deadLetter?: boolean;
}

/** What a durable subscription needs beside its topology. */
export interface DurableSource extends SourceTopology {
  spec: QueueSpec;
  decoder: Decoder;
  /** Whether its failures are left to the queue's dead-letter exchange. */
  deadLetter: boolean;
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
  let latest: Link | undefined;
  const subscribe = (subscriber: Subscriber<M>) => {
    // Behind share(), retry() subscribes again before the pipeline that failed has left.
    if (latest && !latest.closed && !latest.hadError) {
      throw invalid(
        `This consume() of queue ${quote(source.name)} already has a subscriber, and two would ` +
          `compete for its messages. ${ROUTING} To show both every message, use share(). To ` +
          "handle more at once, give the handler a concurrency.",
      );
    }
    latest = linkOf(subscriber);
    const makeReceiver = (context: ReceiverContext) => new Consumer(bus, source, context);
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

/** One channel's deliveries. */
interface ChannelDeliveries extends DeliverySource {
  readonly channel: DeliveryChannel;
  /** Those that have been emitted and not settled, oldest first. */
  readonly unsettled: Set<Settlement>;
}

/** Makes deliveries, and carries out their outcomes. */
export class Consumer implements Receiver {
  readonly durable = true;
  traits: QueueTraits = DEFAULT_TRAITS;
  #settingsKnown = true;
  /** After how many deliveries a message is parked, because its queue would soon drop it. */
  #maxDeliveries = Infinity;
  #repeats: RepeatGuard;
  #current: ChannelDeliveries | undefined;
  /** When a delivery was last settled or, if later, when one was first seen to be undecided. */
  #progress = { settled: -1, at: 0 };
  #settled = 0;
  #warnedOfLateUse = false;

  constructor(
    readonly bus: BusContext,
    readonly source: DurableSource,
    readonly context: ReceiverContext,
  ) {
    this.#repeats = new RepeatGuard(context.reporter);
  }

  open(queue: Declared, { connection }: Session, isResuming: boolean): void {
    const settings = queue.settings ?? this.source.spec.arguments;
    if (settings["x-queue-type"] === "stream") throw isStream(queue.name);
    if (queue.created && isResuming) {
      this.context.reporter.reportGap(`queue ${quote(queue.name)} had expired or been deleted`);
    }
    const dropLimit = this.source.deadLetter ? Infinity : dropLimitOf(queue, connection);
    this.#maxDeliveries = dropLimit < Infinity ? Math.min(MAX_DELIVERIES, dropLimit) : Infinity;
    this.#settingsKnown = !!queue.settings;
    this.traits = {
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
    const count = this.traits.poisonGuard.deliveriesOf(raw);
    if (count > 0 && count >= this.#maxDeliveries) {
      throw new Error(
        `It was delivered ${count} times and never finished. It may crash its consumer.`,
      );
    }
    this.#repeats.check(raw);
    this.source.checkKey?.(raw);
    return this.source.decoder.decode(raw);
  }

  accept(
    raw: RawMessage,
    body: unknown,
    channel: DeliveryChannel,
    codec: AsyncCodec<unknown> | undefined = this.source.decoder.codecOf(raw),
  ): Settlement {
    const deliveries = this.#deliveriesOn(channel);
    const makeDelivery = (settlement: Settlement) => new Delivery(body, { raw, codec, settlement });
    const settlement = new Settlement(this.context.window, deliveries, roundOf(raw), makeDelivery);
    deliveries.unsettled.add(settlement);
    return settlement;
  }

  onDecodeError(raw: RawMessage, error: unknown, channel: DeliveryChannel): void {
    const attempts = Math.max(1, this.traits.poisonGuard.deliveriesOf(raw));
    this.accept(raw, undefined, channel, asSent).park(error, attempts);
  }

  onConsumerTimeout(channel: DeliveryChannel): void {
    this.#repeats.timedOut(this.#deliveriesOn(channel).unsettled);
  }

  checkForStall(): "idle" | "waiting" | "stalled" {
    const [oldest] = this.undecided;
    const settled = oldest ? this.#settled : -1;
    if (settled !== this.#progress.settled) this.#progress = { settled, at: performance.now() };
    if (!oldest) return "idle";
    const patience = oldest.isInBuffer ? MAX_BUFFERED_TIME : MAX_UNDECIDED_TIME;
    return performance.now() - this.#progress.at < patience ? "waiting" : "stalled";
  }

  /** Waits until the deliveries that were emitted are settled, or `drainTimeout` is over. */
  async waitForSettlement(completed: boolean): Promise<void> {
    const { window, reporter } = this.context;
    const over = () => window.state === "closed" || !this.#current || this.#current.lost;
    const passedOn = this.#untilOperatorsLetGo(over);
    // After `limit` or `signal` the pipeline goes on, so only a missing ack() has a deadline.
    if (completed) await passedOn.then(() => window.until(() => over() || window.holds === 0));
    const isSettled = () => over() || window.holds + this.undecided.size === 0;
    await within(this.bus.drainTimeout, passedOn.then(() => window.until(isSettled)));
    // A stall that has lasted long enough to be "stalled" has been reported already.
    if (this.checkForStall() === "waiting") reporter.reportStall(STALLS.deliveries);
    else if (window.holds > 0 && !over()) reporter.reportStall(OVERDUE);
  }

  /** An operator such as zip() or concatMap() may emit a delivery long after its source has ended. */
  async #untilOperatorsLetGo(over: () => boolean): Promise<void> {
    const { window, pipeline } = this.context;
    const ends = pipeline.ends();
    const hasEnded = () => this.bus.subscriptions.closing || ends.every((end) => end.closed);
    const requeueStranded = () => {
      for (const delivery of this.undecided) {
        if (delivery.isStrandedIn(pipeline)) delivery.requeue();
      }
      window.check();
    };
    // The first link has closed already, so this is also called at once.
    const watching = pipeline.downstream().map((link) => link.onClose(requeueStranded));
    await window.until(() => over() || hasEnded() || this.undecided.size === 0);
    for (const stop of watching) stop();
    // What is still in a buffer now will never reach a handler.
    for (const delivery of this.undecided) if (delivery.isInBuffer) delivery.requeue();
  }

  get undecided(): Set<Settlement> {
    return this.#current?.lost === false ? this.#current.undecided : new Set();
  }

  #deliveriesOn(channel: DeliveryChannel): ChannelDeliveries {
    if (this.#current?.channel === channel) return this.#current;
    const unsettled = new Set<Settlement>();
    return this.#current = {
      channel,
      get lost() {
        return channel.lost;
      },
      unsettled,
      undecided: new Set(),
      settle: (settlement, outcome) => {
        unsettled.delete(settlement);
        this.#settle(channel, settlement, outcome);
      },
      warnOfLateUse: () => {
        if (!this.#warnedOfLateUse) this.context.reporter.reportStall(LATE_USE);
        this.#warnedOfLateUse = true;
      },
    };
  }

  #settle(channel: DeliveryChannel, settlement: Settlement, outcome: Outcome): void {
    const { raw } = envelopeOf(settlement.message)!;
    this.#settled++;
    if (outcome.type === "acked") {
      this.context.reporter.count("acknowledged");
      channel.settle(raw.fields.deliveryTag, "ack");
    } else if (outcome.type === "requeued") {
      this.context.reporter.count("requeued");
      channel.settle(raw.fields.deliveryTag, settlement.requeuedByHand ? "reject" : "nack");
      if (settlement.requeuedByHand) this.#repeats.requeuedByHand(raw);
    } else {
      settlement.retain();
      this.#parkOrRetry(channel, raw, settlement).finally(() => settlement.release());
    }
  }

  /** Parks or postpones a failed delivery, and acknowledges it once its copy is confirmed. */
  async #parkOrRetry(channel: DeliveryChannel, raw: RawMessage, failed: Settlement): Promise<void> {
    const { window, reporter } = this.context;
    for (let failures = 1; !channel.lost; failures++) {
      try {
        const { countAs, verb } = await this.source.parkOrRetry(raw, failed);
        reporter.count(countAs);
        return channel.settle(raw.fields.deliveryTag, verb);
      } catch (error) {
        const cause = `a message can't be parked, so it stays unacknowledged: ${messageOf(error)}`;
        if (failures % 10 === 1) reporter.reportStall(cause);
        if (window.state !== "open") return;
        const interrupted = new AbortController();
        const watching = window.interrupted.subscribe(() => interrupted.abort());
        await sleep(backoffDelay(failures, 200, 30_000), interrupted.signal);
        watching.unsubscribe();
      }
    }
  }
}
