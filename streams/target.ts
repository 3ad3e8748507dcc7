import type { Codec } from "./codec.ts";
import type { Context } from "./context.ts";
import { WarrenError } from "./errors.ts";
import { currentHold, type Hold } from "./hold.ts";
import { checkSendOptions, compose } from "./letter.ts";
import type { Destination, Letter, PublishOptions } from "./letter.ts";
import { envelopeOf, holdOf, type Message, ticketOf } from "./message.ts";
import { failHold, type Publisher, type PublisherOptions, StreamPublisher } from "./publisher.ts";
import type { Report } from "./publisher.ts";
import { ACKED } from "./ticket.ts";

/** The broker's confirm of one message. */
export interface Receipt {
  /** The id that the message was sent with. */
  id: string;
  /** Whether it reached at least one queue. */
  routed: boolean;
}

/** Something that takes messages: an exchange or a work queue. */
export class Target<T> {
  #context: Context;
  #destination: Destination;
  #codec: Codec<T> | undefined;

  /** @internal */
  constructor(context: Context, destination: Destination, codec: Codec<T> | undefined) {
    this.#context = context;
    this.#destination = destination;
    this.#codec = codec;
  }

  /** The name that the broker knows it by. */
  get name(): string {
    return this.#destination.queue ?? this.#destination.exchange;
  }

  /**
   * Sends a body, or forwards a message, and resolves when the broker has confirmed it, however
   * many reconnects that takes. A forwarded `Delivery` is acknowledged then.
   */
  publish(body: T | Message<T>, options: PublishOptions = {}): Promise<Receipt> {
    const { signal } = options;
    const hold = holdOf(body);
    const emitting = hold === currentHold();
    return new Promise((resolve, reject) => {
      const checked = () => {
        if (signal?.aborted) throw this.#aborted(signal);
        checkSendOptions(options);
        return options;
      };
      const abort = () => this.#context.outbox.finish(letter!, this.#aborted(signal));
      signal?.addEventListener("abort", abort);
      const letter = this.#post(body, hold, checked, (error, letter) => {
        signal?.removeEventListener("abort", abort);
        if (!error) return resolve({ id: letter!.properties.messageId, routed: letter!.routed });
        // A handler that awaits this may catch the error or try again, so it has the last word.
        if (emitting || hold?.handlers === 0) failHold(hold, error);
        reject(error);
      });
    });
  }

  /**
   * An Observer that publishes each value, or forwards each message, of one source. It holds each
   * until the confirm, so a slow broker slows a Warren source and a `Delivery` is never lost.
   */
  publisher(options: PublisherOptions<T> = {}): Publisher<T> {
    checkSendOptions(options);
    const { key, headers } = options;
    const fixed = typeof key !== "function" && typeof headers !== "function";
    const optionsFor = fixed ? () => options as PublishOptions : (body: T) => ({
      ...options,
      key: typeof key === "function" ? key(body) : key,
      headers: typeof headers === "function" ? headers(body) : headers,
    });
    return new StreamPublisher<T>(
      this.#context,
      (value, hold, report) => this.#post(value, hold, optionsFor, report),
    );
  }

  /** Holds `hold` until the message is confirmed or has failed. It never throws, but reports. */
  #post(
    value: T | Message<T>,
    hold: Hold | undefined,
    optionsFor: (body: T) => PublishOptions,
    report: Report,
  ): Letter | undefined {
    const { outbox, binding, tracer } = this.#context;
    const message = envelopeOf(value) && value as Message<T>;
    const ticket = ticketOf(value);
    let endSpan: ((error: unknown) => void) | undefined;
    const finish = (error: unknown, letter?: Letter) => {
      endSpan?.(error);
      // Before the release, so that a failure can still decide what becomes of a delivery.
      report(error, letter, hold);
      if (!error) ticket?.decide(ACKED);
      hold?.release();
    };
    hold?.retain();
    try {
      const options = optionsFor(message ? message.body : value as T);
      const letter = compose(this.#destination, this.#codec, value, options, finish);
      endSpan = tracer?.publish({
        destination: this.name,
        key: letter.key,
        id: letter.properties.messageId,
        size: letter.content.length,
        headers: letter.properties.headers ??= {},
        cause: hold?.message ?? message,
      });
      outbox.add(letter, hold, binding.get(letter.to.exchange));
      return letter;
    } catch (error) {
      finish(error || new Error(`The key or headers function threw ${error}.`));
    }
  }

  #aborted(signal: AbortSignal | undefined): WarrenError {
    const message = `Stopped waiting for ${this.#destination.label} to confirm a message.`;
    return new WarrenError("ABORTED", message, signal?.reason);
  }
}
