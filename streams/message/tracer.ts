import { invalid, messageOf } from "../support/errors.ts";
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
  /** Set headers here to add them to the message. */
  headers: Record<string, unknown>;
  /** The received message that led to this publish, if Warren knows of one. */
  cause: Message<unknown> | undefined;
}

/** Middleware: code that runs around every publish and handler of a bus. */
export interface Tracer {
  /** A publish begins. If it returns a function, that is called at the confirm or the failure. */
  publish?(publish: TracedPublish): ((error?: unknown) => void) | void;
  /**
   * Runs around one attempt of a handler on messages from `source`, and must call `run`. That
   * settles when the attempt has ended, and rejects if it failed. The attempt also fails if this
   * hook throws, and catching its error doesn't make it a success.
   */
  process?(
    source: string,
    messages: Message<unknown>[],
    run: () => Promise<unknown>,
    server: Server,
  ): unknown;
}

type Attempt = () => Promise<unknown>;

/** Calls the hooks of a bus's tracers, the outermost first. */
export class Tracers {
  readonly seePublishes: boolean;

  constructor(
    readonly tracers: readonly Tracer[],
    readonly server: () => Server,
    readonly warn: (message: string) => void,
  ) {
    this.seePublishes = tracers.some((tracer) => tracer.publish);
  }

  /** Calls the `publish` hooks. It adds to `ends` as it goes, since a later hook may throw. */
  beginPublish(publish: Omit<TracedPublish, "server">, ends: ((error: unknown) => void)[]): void {
    const traced = { ...publish, server: this.server() };
    for (const tracer of this.tracers) {
      const end = tracer.publish?.(traced);
      if (typeof end === "function") ends.unshift(end);
    }
  }

  /** The message's fate is decided by now, so a hook that throws can't change it. */
  endPublish(ends: ((error: unknown) => void)[], error: unknown): void {
    for (const end of ends) {
      try {
        end(error);
      } catch (thrown) {
        this.warn(`A tracer threw at the end of a publish: ${messageOf(thrown)}`);
      }
    }
  }

  /** What runs the `process` hooks around an attempt on messages from `source`, if there are any. */
  aroundHandlersOf(
    source: string,
  ): ((messages: unknown[], attempt: Attempt) => Promise<unknown>) | undefined {
    const tracers = this.tracers.filter((tracer) => tracer.process);
    if (tracers.length === 0) return undefined;
    return (messages, attempt) => {
      const wrap = (inner: Attempt, tracer: Tracer) => () =>
        around(inner, (run) => tracer.process!(source, messages as never, run, this.server()));
      return tracers.reduceRight(wrap, attempt)();
    };
  }
}

/** Settles as `attempt` does, unless `hook` fails. So no slip in a hook acknowledges undone work. */
async function around(attempt: Attempt, hook: (run: Attempt) => unknown): Promise<unknown> {
  let running: Promise<unknown> | undefined;
  let ended: Promise<unknown> | undefined;
  const run = () => {
    running ??= attempt();
    ended ??= running.catch(() => {});
    return running;
  };
  try {
    await hook(run);
  } finally {
    await ended;
  }
  return running ?? Promise.reject(invalid("A tracer's process hook ended without calling run()."));
}
