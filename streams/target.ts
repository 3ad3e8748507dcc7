import type { Codec } from "./codec.ts";
import type { Context } from "./context.ts";
import { WarrenError } from "./errors.ts";
import { currentHold, type Hold } from "./hold.ts";
import { checkSendOptions, compose } from "./letter.ts";
import type { Destination, Letter, PublishOptions, Sender } from "./letter.ts";
import { envelopeOf, holdOf, type Message } from "./message.ts";
import { failHold, type Publisher, type PublisherOptions, StreamPublisher } from "./publisher.ts";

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
    const hold = holdOf(body)?.retain();
    const emitting = hold === currentHold();
    return new Promise((resolve, reject) => {
      let letter: Letter;
      const abort = () => this.#context.outbox.finish(letter, this.#aborted(signal));
      const fail = (error: unknown) => {
        if (emitting || hold?.handlers === 0) failHold(hold, error);
        reject(error);
      };
      try {
        if (signal?.aborted) throw this.#aborted(signal);
        checkSendOptions(options);
        letter = this.#post(body, options, hold, {
          finished({ properties, routed }, error) {
            signal?.removeEventListener("abort", abort);
            if (error) fail(error);
            else resolve({ id: properties.messageId, routed });
          },
        });
        signal?.addEventListener("abort", abort);
      } catch (error) {
        fail(error);
      } finally {
        hold?.release();
      }
    });
  }

  /**
   * An Observer that publishes each value, or forwards each message, of one source. It holds each
   * until the confirm, so a slow broker slows a Warren source and a `Delivery` is never lost.
   */
  publisher(options: PublisherOptions<T> = {}): Publisher<T> {
    checkSendOptions(options);
    const { key, headers } = options;
    const optionsFor = (value: T | Message<T>): PublishOptions => {
      if (typeof key !== "function" && typeof headers !== "function") {
        return options as PublishOptions;
      }
      const body = (envelopeOf(value) ? (value as Message<T>).body : value) as T;
      return {
        ...options,
        key: typeof key === "function" ? key(body) : key,
        headers: typeof headers === "function" ? headers(body) : headers,
      };
    };
    return new StreamPublisher<T>(
      this.#context,
      (value, hold, sender) => this.#post(value, optionsFor(value), hold, sender),
    );
  }

  #post(
    value: T | Message<T>,
    options: PublishOptions,
    hold: Hold | undefined,
    sender: Sender,
  ): Letter {
    const { outbox, binding, tracer } = this.#context;
    const letter = compose(this.#destination, this.#codec, value, options, sender);
    letter.hold = hold?.retain();
    letter.endSpan = tracer?.publish({
      destination: this.name,
      key: letter.key,
      id: letter.properties.messageId,
      size: letter.content.length,
      headers: letter.properties.headers ??= {},
      cause: hold?.message ?? (envelopeOf(value) && value as Message<T>),
    });
    try {
      outbox.add(letter, binding.get(letter.to.exchange));
    } catch (error) {
      letter.endSpan?.(error);
      hold?.release();
      throw error;
    }
    return letter;
  }

  #aborted(signal: AbortSignal | undefined): WarrenError {
    const message = `Stopped waiting for ${this.#destination.label} to confirm a message.`;
    return new WarrenError("ABORTED", message, signal?.reason);
  }
}
