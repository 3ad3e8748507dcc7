import type { AsyncCodec } from "./message/codec.ts";
import type { Decoder } from "./message/decoder.ts";
import { envelopeOf, type Message } from "./message/message.ts";
import type { BusContext } from "./consume/context.ts";
import { delayed } from "./patterns/delay.ts";
import { type ReplyOptions, type Request, requesterOf } from "./patterns/request.ts";
import type { RequestAllOptions, RequestOptions } from "./patterns/request.ts";
import { checkSendOptions, type PublishOptions } from "./publish/compose.ts";
import type { Destination, Receipt } from "./publish/outgoing.ts";
import { type Publisher, type PublisherOptions, StreamPublisher } from "./publish/publisher.ts";
import { publish, type PublishRequest, soleCauseOf } from "./publish/send.ts";
import { invalid } from "./support/errors.ts";
import type { Observable } from "./support/rx.ts";
import { describe, INSPECT } from "./support/values.ts";

/** The destination of a target, for the code that binds it or moves messages to it. */
export let destinationOf: (target: AnyTarget) => Destination;

/** Any exchange, work queue or stream, whatever its bodies. */
export interface AnyTarget {
  /** The name that the broker knows it by. */
  readonly name: string;
  /** Only Warren's own targets have this. */
  readonly publisher: unknown;
}

/** Something that takes messages: an exchange, a work queue or a stream. */
export class Target<T> {
  #bus: BusContext;
  #destination: Destination;
  #delayed: Destination | undefined;
  #decoder: Decoder;

  static {
    destinationOf = (target) => {
      if (#destination in Object(target)) return (target as Target<unknown>).#destination;
      throw invalid("Expected one of a bus's exchanges, queues or streams.");
    };
  }

  /** @internal */
  constructor(bus: BusContext, destination: Destination, decoder: Decoder) {
    this.#bus = bus;
    this.#destination = destination;
    this.#decoder = decoder;
  }

  /** The name that the broker knows it by. */
  get name(): string {
    return this.#destination.name;
  }

  /**
   * Sends a body, or forwards a message, and resolves when the broker has confirmed it, however
   * many reconnects that takes. It doesn't acknowledge a `Delivery`: `publisher()` does that.
   */
  publish(body: T | Message<T>, options: PublishOptions = {}): Promise<Receipt> {
    return publish(this.#bus, this.#publishRequest(body, options));
  }

  /**
   * An Observer that publishes each value, or forwards each message, of one source. It holds each
   * until the confirm, so a slow broker slows a Warren source and a `Delivery` is never lost.
   */
  publisher(options: PublisherOptions<T> = {}): Publisher<T> {
    checkSendOptions(options);
    const { key, headers, id } = options;
    const fixed = typeof key !== "function" && typeof headers !== "function" && !id;
    return new StreamPublisher<T>(this.#bus, (value, claim) => {
      if (fixed) return this.#publishRequest(value, options as PublishOptions);
      const body = (envelopeOf(value) ? (value as Message<T>).body : value) as T;
      const cause = soleCauseOf(value, claim);
      return this.#publishRequest(value, {
        ...options,
        key: typeof key === "function" ? key(body, cause) : key,
        headers: typeof headers === "function" ? headers(body, cause) : headers,
        id: id?.(body, cause),
      });
    });
  }

  /**
   * Sends a request, and resolves with the first reply. It rejects at the timeout, and at once if
   * no queue takes the request or the connection is lost.
   *
   * ```ts
   * import { connect, handle, json } from "@warren/rx";
   *
   * const bus = await connect("amqp://localhost");
   * const doubler = bus.queue("double", { codec: json<number>() });
   * doubler.consume().pipe(handle((m) => 2 * m.body)).subscribe(bus.replier());
   * const { body } = await doubler.request(21, { codec: json<number>() });
   * ```
   */
  request<R = unknown>(body: T | Message<T>, options: RequestOptions<R> = {}): Promise<Message<R>> {
    return requesterOf(this.#bus).request(this.#request(body, options), options.timeout);
  }

  /** Sends a request for each subscriber, emits the replies that come `within` the time, and completes. */
  requestAll<R = unknown>(
    body: T | Message<T>,
    options: RequestAllOptions<R>,
  ): Observable<Message<R>> {
    return requesterOf(this.#bus).requestAll(this.#request(body, options), options.within);
  }

  /** @internal */
  [INSPECT](): string {
    return describe(this.constructor.name, { name: this.name, bus: this.#bus.state() });
  }

  #publishRequest(value: T | Message<T>, options: PublishOptions): PublishRequest<T> {
    const to = options.delay
      ? this.#delayed ??= delayed(this.#bus, this.#destination)
      : this.#destination;
    return { to, codec: this.#codecFor(value, options), value, options };
  }

  /** A request to a queue that nobody has declared has nobody to answer it, so it creates none. */
  #request<R>(value: T | Message<T>, options: ReplyOptions<R>): Request<T, R> {
    const final = this.#destination;
    const declare = () => this.#bus.bound(final.name);
    const undeclared = { ...final, id: `request ${final.id}`, queue: undefined, final, declare };
    const to = final.queue === undefined ? final : undeclared;
    return { to, codec: this.#codecFor(value, options), value, options };
  }

  #codecFor(value: T | Message<T>, { key }: PublishOptions): AsyncCodec<T> | undefined {
    const { codec, events } = this.#decoder;
    if (!events) return codec as AsyncCodec<T> | undefined;
    try {
      return this.#decoder.codecFor(
        key ?? (value as Message<T>)?.key ?? "",
        "UNENCODABLE",
      ) as AsyncCodec<T>;
    } catch (error) {
      // Refused where any other body would be, so that a delivery is parked and a promise rejects.
      const refuse = () => {
        throw error;
      };
      return { contentType: "", encode: refuse, decode: refuse };
    }
  }
}
