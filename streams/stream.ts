import { type QueueSpec, queueSpec } from "./amqp/declarations.ts";
import { exists } from "./amqp/topology.ts";
import { queueDestination } from "./durable.ts";
import type { AsyncCodec } from "./message/codec.ts";
import { Decoder } from "./message/decoder.ts";
import type { BusContext } from "./consume/context.ts";
import { read, type ReadOptions, type StreamMessage } from "./patterns/history.ts";
import { iterable, type MessageSource } from "./operators/iterate.ts";
import { checkIntegers } from "./support/errors.ts";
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
   * for await (const m of bus.stream("audit").read({ from: "first", follow: false })) {
   *   console.log(m.offset, m.body);
   * }
   * ```
   */
  read(options: ReadOptions = {}): MessageSource<StreamMessage<T>> {
    const { topology } = this.#bus;
    return iterable(read(
      this.#bus,
      {
        name: this.name,
        declare: async (session) => {
          const { name, settings } = await topology.queue(session, this.#spec);
          return { name, settings: settings ?? this.#spec.arguments };
        },
      },
      this.#decoder,
      options,
    ));
  }

  /** Whether the stream is there. It creates nothing. */
  exists(): Promise<boolean> {
    return this.#bus.link.run((session) => exists(session, "Queue", this.name));
  }

  /** Deletes the stream with its messages. */
  delete(): Promise<void> {
    return this.#bus.link.run((session) => this.#bus.topology.remove(session, "Queue", this.name));
  }
}
