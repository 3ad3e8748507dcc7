/**
 * Real, private RabbitMQ brokers for tests, demos and benchmarks.
 *
 * @module
 */
export { condaEnvironment } from "./conda.ts";
export { freePort } from "./ports.ts";
export { startBroker, startCluster } from "./start.ts";
export type { Broker, BrokerOptions, Cluster } from "./types.ts";
