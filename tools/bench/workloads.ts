import type { Body } from "./client.ts";

export type Metric = "rate" | "cpu" | "p50" | "p99" | "seconds" | "memory";
export type Figures = Partial<Record<Metric, number>>;

export interface Workload {
  kind: "consume" | "publish" | "relay" | "fanout" | "latency";
  count: number;
  /** Of a body, in bytes. */
  size: number;
  subscribers?: number;
  /** How many values `by` gives. */
  keys?: number;
  clients: string[];
}

/** What a worker is told. `name` is that of its queue or exchange. */
export type Run = Workload & { url: string; client: string; name: string };

export const PEERS = ["amqplib", "cloudamqp", "rabbitmq_client"];
const clients = ["warren", ...PEERS];

export const COMPARED: Record<string, Workload> = {
  consume: {
    kind: "consume",
    count: 150_000,
    size: 100,
    clients: [...clients, "warren_async", "ceiling"],
  },
  publish: { kind: "publish", count: 80_000, size: 100, clients },
  relay: { kind: "relay", count: 50_000, size: 100, clients },
  fanout1: { kind: "fanout", count: 60_000, size: 100, subscribers: 1, clients },
  fanout10: { kind: "fanout", count: 15_000, size: 100, subscribers: 10, clients },
  "consume-large": { kind: "consume", count: 10_000, size: 65_536, clients },
  "publish-large": { kind: "publish", count: 10_000, size: 65_536, clients },
  latency: { kind: "latency", count: 8000, size: 100, clients },
};

/** Each is run as it is, and with ten times the number that it is named after. */
export const GROWN: Record<"count" | "subscribers" | "keys", Workload> = {
  count: { kind: "consume", count: 100_000, size: 100, clients: ["warren"] },
  subscribers: { kind: "fanout", count: 5000, size: 100, subscribers: 10, clients: ["warren"] },
  keys: { kind: "consume", count: 100_000, size: 100, keys: 1000, clients: ["warren_async"] },
};

export function* bodies(count: number, size: number): Generator<Body> {
  const pad = "x".repeat(size - JSON.stringify({ n: count, pad: "" }).length);
  for (let n = 0; n < count; n++) yield { n, pad };
}
