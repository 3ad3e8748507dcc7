import type { Session } from "./amqp/connection.ts";
import { type QueueSpec, queueSpec } from "./amqp/declarations.ts";
import { exists } from "./amqp/topology.ts";
import type { BusContext } from "./consume/context.ts";
import { listen } from "./consume/listen.ts";
import { queueDestination } from "./consume/parking.ts";
import type { ReceiverContext } from "./consume/source.ts";
import type { AsyncCodec } from "./message/codec.ts";
import { Decoder } from "./message/decoder.ts";
import type { MessageSource } from "./operators/iterate.ts";
import { checkReadOptions, type ReadOptions } from "./patterns/history.ts";
import { type StreamMessage, StreamReader } from "./patterns/history.ts";
import { checkIntegers, quote, WarrenError } from "./support/errors.ts";
import { Target } from "./target.ts";

/** Options for a stream. The broker drops whole segments, so it keeps somewhat more than is asked. */
export interface StreamOptions<T> {
  /** How many milliseconds of messages to keep. Rounded up to seconds. Default: for ever. */
  maxAge?: number;
  /** How many bytes of messages to keep. Default: all. */
  maxBytes?: number;
  /** Fixes the type of the bodies. Default: by content type. */
  codec?: AsyncCodec<T>;
}

/** One of RabbitMQ's streams: a log that keeps its messages after they are read. */
export class Stream<T> extends Target<T> {
  #bus: BusContext;
  #spec: QueueSpec;
  #decoder: Decoder;

  /** @internal */
  constructor(bus: BusContext, name: string, { maxAge, maxBytes, codec }: StreamOptions<T>) {
    checkIntegers({ maxAge, maxBytes }, 1, Number.MAX_SAFE_INTEGER);
    const spec = queueSpec(name, {
      arguments: {
        "x-queue-type": "stream",
        "x-max-age": maxAge && `${Math.ceil(maxAge / 1000)}s`,
        "x-max-length-bytes": maxBytes,
      },
    });
    // With the broker's own 500 MB, a small stream would never fill a segment, and so drop nothing.
    if (maxAge || maxBytes) {
      spec.arguments["x-stream-max-segment-size-bytes"] = Math.ceil(
        Math.min((maxBytes ?? Infinity) / 4, 2e7),
      );
    }
    const decoder = new Decoder(codec);
    super(bus, queueDestination(bus, spec), decoder);
    this.#bus = bus;
    this.#spec = spec;
    this.#decoder = decoder;
  }

  /**
   * Reads messages in order, and takes none away, so every RxJS operator works. After a lost
   * connection it goes on exactly where it was.
   *
   * ```ts
   * import { connect } from "@warren/rx";
   *
   * await using bus = await connect("amqp://localhost");
   * for await (const m of bus.stream("audit").read({ follow: false })) {
   *   console.log(m.offset, m.body);
   * }
   * ```
   */
  read(options: ReadOptions = {}): MessageSource<StreamMessage<T>> {
    checkReadOptions(options);
    const { name } = this;
    const declare = async (session: Session) => {
      // A reader that won't wait for messages has no use for a new stream.
      if (options.follow === false && !await exists(session, "Queue", name)) {
        throw new WarrenError(
          "NOT_FOUND",
          `There is no stream ${quote(name)}. Check the name and vhost.`,
        );
      }
      return await this.#bus.topology.queue(session, this.#spec);
    };
    const makeReader = (it: ReceiverContext) => new StreamReader(it, this.#decoder, options);
    return listen(this.#bus, { name, declare }, options, makeReader);
  }

  /** Whether the stream is there. It creates nothing. */
  exists(): Promise<boolean> {
    return this.#bus.consuming.run((session) => exists(session, "Queue", this.name));
  }

  /** Deletes the stream with its messages. */
  delete(): Promise<void> {
    return this.#bus.consuming.run((session) =>
      this.#bus.topology.remove(session, "Queue", this.name)
    );
  }
}
