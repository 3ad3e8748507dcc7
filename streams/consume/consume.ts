// A durable subscription: each message stays the broker's until its outcome has been carried out.
import type { Session } from "../amqp/connection.ts";
import type { Arguments } from "../amqp/declarations.ts";
import { isStream } from "../amqp/refusals.ts";
import { type Declared, returnsInOrder } from "../amqp/topology.ts";
import { type Mistake, type Outcome, Settlement, type Settler } from "../flow/settlement.ts";
import { asSent, type AsyncCodec } from "../message/codec.ts";
import type { Decoder } from "../message/decoder.ts";
import { header } from "../message/headers.ts";
import { Delivery, envelopeOf } from "../message/message.ts";
import { deliveryCount, type RawMessage } from "../message/raw.ts";
import { invalid, messageOf, quote } from "../support/errors.ts";
import { Observable, type Subscriber } from "../support/rx.ts";
import { backoffDelay, sleep, within } from "../support/time.ts";
import { checkSourceOptions, type Inbox, type Inlet } from "./inbox.ts";
import type { Limits, SourceOptions } from "./inbox.ts";
import type { Removal } from "./parking.ts";
import { StallWatch } from "./stall.ts";
import { type SourceKind, type Subscribing, Subscription, type Wiring } from "./subscription.ts";

/** What a durable subscription needs beside its wiring. */
export interface DurableSource extends Wiring {
  decoder: Decoder;
  singleActive: boolean;
  drainTimeout: number;
  /** Throws if the message isn't one that this subscription asked for. */
  screen?(raw: RawMessage): void;
  /** Copies a failed message to where its outcome says, so that it can be acknowledged. */
  remove: Removal;
}

export function consume<M>(
  bus: Subscribing,
  source: DurableSource,
  options: SourceOptions,
): Observable<M> {
  checkSourceOptions(options);
  let latest: Subscriber<unknown> | undefined;
  return new Observable((subscriber) => {
    if (latest && !latest.closed) {
      throw invalid(
        `This consume() of queue ${quote(source.name)} already has a subscriber, and two would ` +
          "compete for its messages. Use share() to show both every message, or call consume() " +
          "again for a second worker.",
      );
    }
    latest = subscriber;
    new Subscription(
      bus,
      source,
      options,
      subscriber,
      (owner, inbox) => new Consumer(owner, inbox, source),
    );
  });
}

/** A message that has been delivered this often is parked, safely short of RabbitMQ 4's 20. */
const MAX_DELIVERIES = 15;
const SUSPECT_DELIVERIES = 3;

/** Makes deliveries, and carries out their outcomes. */
export class Consumer implements SourceKind {
  readonly durable = true;
  #owner: Pick<Subscription, "counts" | "bus">;
  #inbox: Inbox;
  #source: DurableSource;
  #stalls: StallWatch;
  #settlers = new WeakMap<Inlet, Settler>();
  #inlet: Inlet | undefined;
  #queue: Declared | undefined;
  #singleActive = false;
  /** After how many deliveries a message is parked, because its queue would soon drop it. */
  #maxDeliveries = Infinity;

  constructor(owner: Pick<Subscription, "counts" | "bus">, inbox: Inbox, source: DurableSource) {
    this.#owner = owner;
    this.#inbox = inbox;
    this.#source = source;
    this.#stalls = new StallWatch(inbox.window);
    inbox.undecided = () => this.#stalls.undecided.size;
  }

  open(queue: Declared, { connection }: Session): Limits {
    const settings = queue.settings ?? {};
    if (settings["x-queue-type"] === "stream") throw isStream(queue.name);
    this.#queue = queue;
    this.#stalls.reset();
    this.#singleActive = this.#source.singleActive || settings["x-single-active-consumer"] === true;
    const given = Number(settings["x-delivery-limit"] ?? (connection.isAtLeast(4) ? 20 : -1));
    const limit = given >= 0 ? given : Infinity;
    const drops = settings["x-dead-letter-exchange"] === undefined && limit < Infinity;
    this.#maxDeliveries = drops ? Math.min(MAX_DELIVERIES, limit) : Infinity;
    return {
      singleActive: this.#singleActive,
      autoDelete: !!settings.auto_delete,
      recallable: !!queue.settings && !settings.auto_delete && returnsInOrder(queue, connection),
      suspectAt: Math.max(1, Math.min(SUSPECT_DELIVERIES, limit - 2)),
    };
  }

  /** Where a user may not ask what the queue is, this default is one that only a stream refuses. */
  arguments(): Arguments {
    return this.#queue!.settings ? {} : { "x-priority": 0 };
  }

  decode(raw: RawMessage): unknown {
    const count = deliveryCount(raw);
    if (count > 0 && count >= this.#maxDeliveries) {
      throw new Error(
        `It was delivered ${count} times and never finished. It may crash its consumer.`,
      );
    }
    this.#source.screen?.(raw);
    return this.#source.decoder.decode(raw);
  }

  accept(
    raw: RawMessage,
    body: unknown,
    inlet: Inlet,
    codec: AsyncCodec<unknown> | undefined = this.#source.decoder.codecOf(raw),
  ): Settlement {
    const round = Number(header(raw.properties.headers, "x-retry-round") ?? 0);
    const settlement = new Settlement(this.#inbox.window, this.#settlerFor(inlet), round);
    settlement.message = new Delivery(body, { raw, codec, settlement });
    return settlement;
  }

  refuse(raw: RawMessage, error: unknown, inlet: Inlet): void {
    this.accept(raw, undefined, inlet, asSent).park(error, Math.max(1, deliveryCount(raw)));
  }

  /** What was emitted can still be settled, for a while. */
  async linger(): Promise<void> {
    const { window, exhausted } = this.#inbox;
    const stalls = this.#stalls;
    const over = () => window.state === "closed" || !this.#inlet || this.#inlet.lost;
    if (exhausted) await window.until(() => over() || window.holds === 0);
    const settled = window.until(() => over() || window.holds + stalls.undecided.size === 0);
    await within(this.#source.drainTimeout, settled);
    if (stalls.undecided.size > 0 && !this.#inlet?.lost) stalls.report("dropped");
    else if (window.holds > 0 && !over()) stalls.report("overdue");
    stalls.reset();
  }

  #settlerFor(inlet: Inlet): Settler {
    this.#inlet = inlet;
    const known = this.#settlers.get(inlet);
    if (known) return known;
    const settler = {
      get lost() {
        return inlet.lost;
      },
      settle: (settlement: Settlement, outcome: Outcome) =>
        this.#settle(inlet, settlement, outcome),
      undecided: (settlement: Settlement) => this.#stalls.add(settlement),
      notice: (mistake: Mistake) => this.#stalls.report(mistake),
    };
    this.#settlers.set(inlet, settler);
    return settler;
  }

  #settle(inlet: Inlet, settlement: Settlement, outcome: Outcome): void {
    const { raw } = envelopeOf(settlement.message)!;
    const { counts } = this.#owner;
    this.#stalls.settled(settlement);
    if (outcome.type === "acked") {
      counts.acknowledged++;
      inlet.settle(raw.fields.deliveryTag, "ack");
      this.#inbox.finished();
    } else if (outcome.type === "requeued") {
      counts.requeued++;
      // A single active consumer that has stopped hands everything over at once, by closing.
      if (this.#singleActive && this.#inbox.remaining === 0) return;
      inlet.settle(raw.fields.deliveryTag, settlement.requeuedByHand ? "reject" : "return");
    } else {
      settlement.retain();
      this.#remove(inlet, raw, settlement, outcome).finally(() => settlement.release());
    }
  }

  async #remove(
    inlet: Inlet,
    raw: RawMessage,
    settlement: Settlement,
    outcome: Outcome,
  ): Promise<void> {
    const { window } = this.#inbox;
    const queue = this.#source.name;
    for (let failures = 1; !inlet.lost; failures++) {
      try {
        this.#owner.counts[await this.#source.remove(raw, settlement, outcome)]++;
        inlet.settle(raw.fields.deliveryTag, "ack");
        return this.#inbox.finished();
      } catch (error) {
        const message = `Cannot park a message of queue ${quote(queue)}, so it stays ` +
          `unacknowledged: ${messageOf(error)}`;
        if (failures % 10 === 1) this.#owner.bus.report({ type: "stalled", queue, message });
        if (window.state !== "open") return;
        const interrupted = new AbortController();
        const watching = window.interrupted.subscribe(() => interrupted.abort());
        await sleep(backoffDelay(failures, 200, 30_000), interrupted.signal);
        watching.unsubscribe();
      }
    }
  }
}
