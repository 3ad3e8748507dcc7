import { type Observer, Subscriber } from "./rx.ts";
import type { Context } from "./context.ts";
import { WarrenError } from "./errors.ts";
import type { MessageHeaders } from "./headers.ts";
import { currentHold, type Hold } from "./hold.ts";
import type { Letter, SendOptions } from "./letter.ts";
import { holdOf, type Message, reach } from "./message.ts";

/** Options for every message of a stream. */
export interface PublisherOptions<T> extends SendOptions {
  /** The routing key, or a function that gives it. Default: a forwarded message's own. */
  key?: string | ((body: T) => string);
  /** Headers, or a function that gives them. They are added to a forwarded message's own. */
  headers?: MessageHeaders | ((body: T) => MessageHeaders);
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

/** Tells a hold that its publish failed. Returns false if the caller must raise the error. */
export function failHold(hold: Hold | undefined, error: unknown): boolean {
  const code = error instanceof WarrenError && error.code;
  if (code !== "CLOSED" && code !== "UNCONFIRMED" && code !== "ABORTED") {
    return hold?.fail(error, 1) ?? false;
  }
  // These say nothing against the message.
  hold?.abandon();
  return false;
}

/** Hears how one publish ended. There is no letter if the message couldn't be encoded. */
export type Report = (error: unknown, letter: Letter | undefined, hold: Hold | undefined) => void;

type Post<T> = (value: T | Message<T>, hold: Hold | undefined, report: Report) => void;

/** It extends `Subscriber` because a plain Observer has no way to unsubscribe from its source. */
export class StreamPublisher<T> extends Subscriber<T | Message<T>> implements Publisher<T> {
  #done = Promise.withResolvers<PublisherTotals>();
  readonly done: Promise<PublisherTotals> = this.#done.promise;
  #context: Context;
  #post: Post<T>;
  #totals = { published: 0, unrouted: 0 };
  #pending = 0;
  #completed = false;
  #failure: { error: unknown } | undefined;

  constructor(context: Context, post: Post<T>) {
    super();
    this.#context = context;
    this.#post = post;
    context.publishers.add(this);
    this.add(() => {
      context.publishers.delete(this);
      this.#conclude();
    });
  }

  override next(value: T | Message<T>): void {
    if (this.#completed) this.#warnOfReuse();
    if (this.closed) return holdOf(value)?.abandon();
    this.#pending++;
    this.#post(value, reach(value), this.#report);
  }

  override complete(): void {
    if (this.#completed) this.#warnOfReuse();
    this.#completed = true;
    this.unsubscribe();
  }

  override error(error: unknown): void {
    // If a stock operator threw on the way here, the value being emitted was never published.
    currentHold()?.abandon();
    this.#failure ??= { error };
    this.unsubscribe();
  }

  #report: Report = (error, letter, hold) => {
    this.#pending--;
    if (!error) {
      this.#totals.published++;
      if (!letter!.routed) this.#totals.unrouted++;
    } else if (!failHold(hold, error)) this.error(error);
    this.#conclude();
  };

  #warnOfReuse(): void {
    const message = "A publisher whose source has completed was used again, and sent nothing. " +
      "Call publisher() for each source, or merge() the sources.";
    this.#context.report({ type: "warning", message });
  }

  #conclude(): void {
    if (!this.closed || this.#pending > 0) return;
    if (this.#failure) this.#done.reject(this.#failure.error);
    else this.#done.resolve(this.#totals);
  }
}
