import type { ConnectOptions } from "../../mod.ts";

/** The exchange that each consumer subscribes to, and its durable queue. */
export const RELAY = { exchange: "numbers", queue: "relay" };
export const SUBSCRIBER = { exchange: "relayed", queue: "subscriber" };

/** A message that crashes the relay is parked at this limit. The default would take 1,000 restarts. */
export const QUEUE_SETTINGS = { deliveryLimit: 20 };

/** A short heartbeat, so that a freeze of a few seconds may or may not be noticed. */
export const CONNECT_OPTIONS: ConnectOptions = { heartbeat: 1000, connectTimeout: 30_000 };
