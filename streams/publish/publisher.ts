import type { Claim } from "../flow/claim.ts";
import { claimAt, claimForPublish } from "../flow/claiming.ts";
import { currentEmission, outsideEmission } from "../flow/emission.ts";
import type { Link } from "../flow/link.ts";
import { stageLink } from "../flow/rxjs_internals.ts";
import type { MessageHeaders } from "../message/headers.ts";
import type { Message } from "../message/message.ts";
import { type Observer, Subscriber } from "../support/rx.ts";
import type { SendOptions } from "./compose.ts";
import type { Receipt } from "./outgoing.ts";
import { type PublishContext, type PublishRequest, send, settleClaim } from "./send.ts";

/**
 * Works something out for each message of a publisher. `cause` is the received message that the body
 * was made from. It is undefined if there is none, or if there are several, as in a batch.
 */
export type PerMessage<T, R> = (body: T, cause: Message<unknown> | undefined) => R;

/** Options for every message of a stream. */
export interface PublisherOptions<T> extends SendOptions {
  /** The routing key, or a function that gives it. Default: a forwarded message's own. */
  key?: string | PerMessage<T, string>;
  /** Headers, or a function that gives them. They are added to a forwarded message's own. */
  headers?: MessageHeaders | PerMessage<T, MessageHeaders>;
  /**
   * Gives each message's id. By default an untouched message keeps its own, and one that was made
   * from another gets an id that is the same each time that the other is handled.
   */
  id?: PerMessage<T, string>;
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

/** Tells what to send for a value, if anything. A throw is that value's failure. */
type Plan<T> = (value: T | Message<T>, claim: Claim) => PublishRequest<T> | undefined;

/** It is a `Subscriber` because a plain Observer has no way to unsubscribe from its source. */
export class StreamPublisher<T> extends Subscriber<T | Message<T>> implements Publisher<T> {
  #done = Promise.withResolvers<PublisherTotals>();
  readonly done: Promise<PublisherTotals> = this.#done.promise;
  #bus: PublishContext;
  #plan: Plan<T>;
  #input: Link = stageLink(this);
  #totals = { published: 0, unrouted: 0 };
  #pending = 0;
  #subscribed = false;
  #completed = false;
  #failure: { error: unknown } | undefined;

  constructor(bus: PublishContext, plan: Plan<T>) {
    super();
    this.#bus = bus;
    this.#plan = plan;
    bus.publishers.add(this);
    super.add(() => {
      bus.publishers.delete(this);
      this.#settleDoneIfIdle();
    });
  }

  /** A source adds its teardown here when it is subscribed to. */
  override add(teardown: Parameters<Subscriber<T>["add"]>[0]): void {
    this.#subscribed = true;
    super.add(teardown);
  }

  override next(value: T | Message<T>): void {
    if (this.#completed) this.#warnOfReuse();
    // Fed by hand, as in tap(publisher), it has no stream that would hear of a failure.
    const inLine = this.#subscribed || currentEmission()?.feeds(this.#input);
    const claim = inLine ? claimAt(this.#input, value) : claimForPublish(value, { parks: true });
    if (this.closed) return claim.requeue();
    this.#pending++;
    const onFinish = (error: unknown, receipt?: Receipt) => {
      this.#pending--;
      if (receipt) {
        this.#totals.published++;
        if (!receipt.routed) this.#totals.unrouted++;
      }
      if (!settleClaim(claim, error)) outsideEmission(() => this.error(error));
      this.#settleDoneIfIdle();
    };
    let request: PublishRequest<T> | undefined;
    try {
      request = this.#plan(value, claim);
    } catch (error) {
      return onFinish(error || new Error(`The key, id or headers function threw ${error}.`));
    }
    if (request) send(this.#bus, request, claim, onFinish);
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

  #settleDoneIfIdle(): void {
    if (!this.closed || this.#pending > 0) return;
    if (this.#failure) this.#done.reject(this.#failure.error);
    else this.#done.resolve(this.#totals);
  }
}
