import type { Claim } from "../flow/claim.ts";
import { claimAt, claimOutOfLine, currentEmission } from "../flow/emission.ts";
import { during, type End, endOf, Stage } from "../flow/downstream.ts";
import type { MessageHeaders } from "../message/headers.ts";
import { type Message, settlementOf } from "../message/message.ts";
import type { Report } from "../support/events.ts";
import type { Observer } from "../support/rx.ts";
import type { SendOptions } from "./compose.ts";
import type { OutgoingMessage } from "./outgoing.ts";
import { conclude, type PublishRequest, send, type Sending } from "./send.ts";

/** Options for every message of a stream. */
export interface PublisherOptions<T> extends SendOptions {
  /** The routing key, or a function that gives it. Default: a forwarded message's own. */
  key?: string | ((body: T) => string);
  /** Headers, or a function that gives them. They are added to a forwarded message's own. */
  headers?: MessageHeaders | ((body: T) => MessageHeaders);
  /**
   * Gives each message's id. By default an untouched message keeps its own, and one that was made
   * from another gets an id that is the same each time that the other is handled.
   */
  id?: (body: T) => string;
}

/** What a publisher has sent. */
export interface PublisherTotals {
  /** Messages that the broker confirmed. */
  published: number;
  /** Those of them that reached no queue. */
  unrouted: number;
}

/** An Observer that publishes what one source emits. For several sources, `merge` them. */
export interface Publisher<T> extends Observer<T | Message<T>> {
  /**
   * Resolves once the source has ended or been unsubscribed, and all is confirmed. Rejects if the
   * source failed, or a publish that had nowhere to be parked.
   */
  readonly done: Promise<PublisherTotals>;
  /** Detaches it from its source. What it has accepted is still sent. */
  unsubscribe(): void;
}

/** What a publisher needs of a bus. */
export interface Publishing extends Sending {
  report: Report;
  /** Those that `close()` must detach. */
  publishers: Set<{ unsubscribe(): void }>;
}

/** Tells what to send for a value, if anything. A throw is that value's failure. */
type Plan<T> = (value: T | Message<T>, claimed: Claim) => PublishRequest<T> | undefined;

/** It is a `Subscriber` because a plain Observer has no way to unsubscribe from its source. */
export class StreamPublisher<T> extends Stage<T | Message<T>> implements Publisher<T> {
  #done = Promise.withResolvers<PublisherTotals>();
  readonly done: Promise<PublisherTotals> = this.#done.promise;
  #bus: Publishing;
  #plan: Plan<T>;
  #input: End = endOf(this);
  #totals = { published: 0, unrouted: 0 };
  #pending = 0;
  #subscribed = false;
  #completed = false;
  #failure: { error: unknown } | undefined;

  constructor(bus: Publishing, plan: Plan<T>) {
    super();
    this.#bus = bus;
    this.#plan = plan;
    bus.publishers.add(this);
    super.add(() => {
      bus.publishers.delete(this);
      this.#conclude();
    });
  }

  /** A source adds its teardown here when it is subscribed to. */
  override add(teardown: Parameters<Stage<T>["add"]>[0]): void {
    this.#subscribed = true;
    super.add(teardown);
  }

  override next(value: T | Message<T>): void {
    if (this.#completed) this.#warnOfReuse();
    const own = settlementOf(value);
    // Fed by hand, as in tap(publisher), it has no stream that would hear of a failure.
    const inLine = this.#subscribed || currentEmission()?.ends.includes(this.#input);
    const claimed = inLine ? claimAt(this.#input, own) : claimOutOfLine(own, false, true);
    if (this.closed) return claimed.giveBack();
    this.#pending++;
    const onFinish = (error: unknown, message?: OutgoingMessage) => {
      this.#pending--;
      if (!error && message) {
        this.#totals.published++;
        if (!message.routed) this.#totals.unrouted++;
      }
      if (!conclude(claimed, error)) during(undefined, () => this.error(error));
      this.#conclude();
    };
    let order: PublishRequest<T> | undefined;
    try {
      order = this.#plan(value, claimed);
    } catch (error) {
      return onFinish(error || new Error(`The key, id or headers function threw ${error}.`));
    }
    if (order) send(this.#bus, order, claimed, onFinish);
    else onFinish(undefined);
  }

  override complete(): void {
    if (this.#completed) this.#warnOfReuse();
    this.#completed = true;
    this.unsubscribe();
  }

  override error(error: unknown): void {
    this.#failure ??= { error };
    this.unsubscribe();
  }

  #warnOfReuse(): void {
    const message = "A publisher whose source has completed was used again, and sent nothing. " +
      "Call publisher() for each source, or merge() the sources.";
    this.#bus.report({ type: "warning", message });
  }

  #conclude(): void {
    if (!this.closed || this.#pending > 0) return;
    if (this.#failure) this.#done.reject(this.#failure.error);
    else this.#done.resolve(this.#totals);
  }
}
