import type { Message } from "./message.ts";

/** A publish, as a {@link Tracer} sees it. */
export interface TracedPublish {
  /** The name of the exchange or work queue. */
  destination: string;
  /** The routing key. */
  key: string;
  /** The message id. */
  id: string;
  /** The size of the body in bytes. */
  size: number;
  /** The outgoing headers, to which the tracer may add strings. */
  headers: Record<string, unknown>;
  /** The received message that led to this publish, if Warren knows of one. */
  cause: Message<unknown> | undefined;
}

/** The hooks behind `@warren/rx/otel`. */
export interface Tracer {
  /** A publish begins. Warren calls the returned function when it is confirmed or has failed. */
  publish(publish: TracedPublish): (error?: unknown) => void;
  /** Wraps one attempt of a handler on messages from `source`, and returns what `run` gives. */
  process(source: string, messages: Message<unknown>[], run: () => unknown): unknown;
}
