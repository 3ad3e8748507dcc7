import { Observable, type Subscriber } from "./rx.ts";
import type { Feed } from "./amqp/feed.ts";
import { decode } from "./codec.ts";
import type { Context } from "./context.ts";
import { invalid, messageOf, quote } from "./errors.ts";
import { emit } from "./hold.ts";
import { Delivery, envelopeOf } from "./message.ts";
import { park } from "./parking.ts";
import type { RawMessage } from "./raw.ts";
import { StallWatch } from "./stall.ts";
import { checkSourceOptions, type Source, Subscription } from "./subscription.ts";
import { type Issuer, type Outcome, Ticket } from "./ticket.ts";
import { backoffDelay, sleep, within } from "./time.ts";

export function consume<T>(context: Context, source: Source): Observable<Delivery<T>> {
  checkSourceOptions(source.options);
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
    new Consumer(context, source, subscriber);
  });
}

/** A durable subscription: each message stays the broker's until its ticket is settled. */
class Consumer extends Subscription {
  #stalls = new StallWatch(this.context, this.window);
  #issuers = new WeakMap<Feed, Issuer>();
  /** Aborts when waiting to try parking again has become pointless. */
  #interruption = new AbortController();

  protected receive(raw: RawMessage, feed: Feed): void {
    const tag = raw.fields.deliveryTag;
    if (this.remaining === 0 || feed.lost) return this.#requeue(feed, tag);
    const { codec } = this.source;
    const ticket = new Ticket(this.window, this.#issuerFor(feed), tag);
    this.context.counts.received++;
    try {
      ticket.message = new Delivery(decode(codec, raw), { raw, codec, ticket });
    } catch (error) {
      ticket.message = new Delivery(undefined, { raw });
      return void ticket.fail(error, 1);
    }
    emit(this.subscriber, ticket.message, ticket);
    this.countEmission();
  }

  #issuerFor(feed: Feed): Issuer {
    let issuer = this.#issuers.get(feed);
    if (issuer) return issuer;
    issuer = {
      get lost() {
        return feed.lost;
      },
      settle: (ticket, outcome) => this.#settle(feed, ticket, outcome),
      undecided: (ticket) => this.#stalls.add(ticket),
      late: () => this.#stalls.report("late"),
    };
    this.#issuers.set(feed, issuer);
    return issuer;
  }

  #settle(feed: Feed, ticket: Ticket, outcome: Outcome): void {
    if (outcome.type === "parked") {
      ticket.retain();
      this.#park(feed, ticket, outcome).finally(() => ticket.release());
    } else if (outcome.type === "acked") {
      this.context.counts.acknowledged++;
      feed.settle(ticket.tag, false);
    } else {
      this.context.counts.requeued++;
      this.#requeue(feed, ticket.tag);
    }
    this.#stalls.settled(ticket);
  }

  #requeue(feed: Feed, tag: number): void {
    if (!this.source.singleActive || this.remaining > 0) feed.settle(tag, true);
  }

  async #park(feed: Feed, ticket: Ticket, outcome: Outcome & { type: "parked" }): Promise<void> {
    const queue = this.source.name;
    for (let failures = 1; !feed.lost; failures++) {
      try {
        await park(this.context, queue, envelopeOf(ticket.message)!.raw, outcome, ticket);
        return feed.settle(ticket.tag, false);
      } catch (error) {
        const message = `Cannot park a message of queue ${quote(queue)}, so it stays ` +
          `unacknowledged: ${messageOf(error)}`;
        if (failures % 10 === 1) this.context.report({ type: "stalled", queue, message });
        if (this.window.draining) return;
        await sleep(backoffDelay(failures, 200, 30_000), this.#interruption.signal);
      }
    }
  }

  override drain(): void {
    super.drain();
    this.#interruption.abort();
  }

  protected override channelLost(): void {
    this.#stalls.reset();
    this.#interruption.abort();
    this.#interruption = new AbortController();
    this.window.interrupted.next();
  }

  /**
   * Cancelling a single active consumer would start the next while this one is at work. So it stays,
   * and keeps what it won't handle, until closing its channel hands over both at once.
   */
  protected wanted(): number {
    return this.source.singleActive ? Infinity : this.remaining;
  }

  /** What was emitted can still be settled, for a while. */
  protected async linger(): Promise<void> {
    const { window } = this;
    const stalls = this.#stalls;
    const over = () => window.closed || !this.feed || this.feed.lost;
    const decided = () => stalls.undecided.size === 0 || (window.draining && stalls.stuck);
    if (this.exhausted) await window.until(() => over() || window.holds === 0);
    const settled = window.until(() => over() || (window.holds === 0 && decided()));
    await within(this.context.drainTimeout, settled);
    if (stalls.undecided.size > 0) stalls.report("dropped");
    else if (window.holds > 0 && !over()) stalls.report("overdue");
    stalls.reset();
  }

  protected isCaughtUp(): Promise<boolean> {
    return Promise.resolve(true);
  }
}
