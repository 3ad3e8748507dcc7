import type { Message } from "./message.ts";

/** Where a broker listens. */
export interface Server {
  /** Its host name or IP address. */
  hostname: string;
  /** Its AMQP port. */
  port: number;
}

/** A publish, as a {@link Tracer} sees it. */
export interface TracedPublish {
  /** The broker that the bus is connected to. */
  server: Server;
  /** The name of the exchange or work queue. */
  destination: string;
  /** The exchange; `""` for a work queue, whose name is then the key. */
  exchange: string;
  /** The routing key. */
  key: string;
  /** The correlation id. */
  correlationId: string | undefined;
  /** The message id. */
  id: string;
  /** The size of the body in bytes. */
  size: number;
  /** Headers that the tracer adds to the message, as strings. */
  headers: Record<string, unknown>;
  /** The received message that led to this publish, if Warren knows of one. */
  cause: Message<unknown> | undefined;
}

/** The hooks behind `@warren/rx/otel`. */
export interface Tracer {
  /** A publish begins. Warren calls the returned function when it is confirmed or has failed. */
  publish(publish: TracedPublish): (error?: unknown) => void;
  /** Wraps one attempt of a handler on messages from `source`, and returns what `run` gives. */
  process(
    source: string,
    messages: Message<unknown>[],
    run: () => unknown,
    server: Server,
  ): unknown;
}
