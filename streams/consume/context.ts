import type { ReconnectingConnection } from "../amqp/reconnecting.ts";
import type { Topology } from "../amqp/topology.ts";
import type { PublishContext } from "../publish/send.ts";
import type { KeyedMutex } from "../support/time.ts";
import type { Registry } from "./registry.ts";

/**
 * What a bus shares with its exchanges, queues and subscriptions.
 * @internal
 */
export interface BusContext extends PublishContext {
  /** The connection for everything but publishing. A broker alarm never blocks it. */
  consuming: ReconnectingConnection;
  publishing: ReconnectingConnection;
  topology: Topology;
  subscriptions: Registry;
  /** One scan of a queue at a time, since each hides from the others what it has fetched. */
  scans: KeyedMutex;
  drainTimeout: number;
  state(): string;
  /** Resolves when the bus's subscriptions to an exchange or queue are bound. */
  bound(name: string): Promise<void>;
  /** Reports a warning, unless the bus has reported the same before. */
  warnOnce(message: string): void;
}
