import type { Body } from "./client.ts";

export type Metric = "rate" | "cpu" | "p50" | "p99" | "seconds" | "memory";
export type Figures = Partial<Record<Metric, number>>;

export interface Workload {
  kind: "consume" | "publish" | "relay" | "fanout" | "latency" | "jobs" | "request" | "requests";
  count: number;
  /** Of a body, in bytes. */
  size: number;
  subscribers?: number;
  /** How many values `by` gives. */
  keys?: number;
  /** For `jobs`: how many workers share them, and how many milliseconds each job takes. */
  jobs?: { workers: number; duration: number };
  /** Milliseconds that a proxy adds to a round trip between the client and the broker. */
  roundTrip?: number;
  /** The prefetches that each peer tries, to be measured with its best. */
  sweep?: number[];
  clients: string[];
}

/** What a worker is told. `name` is that of its queue or exchange. */
export type Run = Workload & { url: string; client: string; name: string; prefetch?: number };

export const PEERS = ["amqplib", "cloudamqp", "rabbitmq_client"];
const clients = ["warren", ...PEERS];
const callers = ["warren", "rabbitmq_client"];

export const COMPARED: Record<string, Workload> = {
  consume: {
    kind: "consume",
    count: 150_000,
    size: 100,
    clients: [...clients, "warren_async", "ceiling"],
  },
  publish: { kind: "publish", count: 60_000, size: 100, clients },
  relay: { kind: "relay", count: 40_000, size: 100, clients },
  fanout1: { kind: "fanout", count: 50_000, size: 100, subscribers: 1, clients },
  fanout10: { kind: "fanout", count: 10_000, size: 100, subscribers: 10, clients },
  "consume-large": { kind: "consume", count: 6000, size: 65_536, clients },
  "publish-large": { kind: "publish", count: 6000, size: 65_536, clients },
  latency: { kind: "latency", count: 4000, size: 100, clients },
  jobs: {
    kind: "jobs",
    count: 60,
    size: 100,
    jobs: { workers: 4, duration: 150 },
    sweep: [1, 2, 8],
    clients,
  },
  distant: {
    kind: "consume",
    count: 60_000,
    size: 100,
    roundTrip: 20,
    sweep: [1000, 4000, 16_000, 64_000],
    clients,
  },
  "request-latency": { kind: "request", count: 2000, size: 100, clients: callers },
  "request-rate": { kind: "requests", count: 15_000, size: 100, clients: callers },
};

/** Each is run as it is, and with ten times the number that it is named after. */
export const GROWN: Record<"count" | "subscribers" | "keys", Workload> = {
  count: { kind: "consume", count: 50_000, size: 100, clients: ["warren"] },
  subscribers: { kind: "fanout", count: 2500, size: 100, subscribers: 10, clients: ["warren"] },
  keys: { kind: "consume", count: 50_000, size: 100, keys: 1000, clients: ["warren_async"] },
};

export function* bodies(count: number, size: number): Generator<Body> {
  const pad = "x".repeat(size - JSON.stringify({ n: count, pad: "" }).length);
  for (let n = 0; n < count; n++) yield { n, pad };
}
