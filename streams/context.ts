import type { Link } from "./amqp/link.ts";
import type { BusEvent } from "./events.ts";
import type { Outbox } from "./outbox.ts";
import type { Subscription } from "./subscription.ts";
import type { Tracer } from "./tracer.ts";

/**
 * What a bus shares with its exchanges, queues, subscriptions and publishers.
 * @internal
 */
export interface Context {
  /** The consuming connection, which a broker alarm never blocks. */
  link: Link;
  outbox: Outbox;
  report(event: BusEvent): void;
  counts: Record<"received" | "acknowledged" | "requeued" | "parked" | "skipped", number>;
  subscriptions: Set<Subscription>;
  publishers: Set<{ unsubscribe(): void }>;
  /** By exchange: resolves when the subscriptions made so far have had their first bind. */
  binding: Map<string, Promise<unknown>>;
  /** By queue: resolves when the looks at its parked messages so far are over. */
  browsing: Map<string, Promise<unknown>>;
  /** The first broker's URL, safe to show. */
  url: string;
  closing: boolean;
  heartbeat: number;
  drainTimeout: number;
  tracer?: Tracer;
}
