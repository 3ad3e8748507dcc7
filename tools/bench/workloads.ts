import type { Body } from "./client.ts";

export type Metric = "rate" | "cpu" | "p50" | "p99" | "seconds" | "memory";
/** The run's queue, its parked queue, or a second queue. */
export type Place = "" | ".parked" | ".out";
export type Figures = Partial<Record<Metric, number>>;

/** Work that only Warren and the expert's amqplib do. See `tasks/`. */
export type TaskName =
  | "handle"
  | "handle-async"
  | "batch"
  | "for-await"
  | "zod"
  | "stream"
  | "publish-each"
  | "move"
  | "unpark"
  | "parked"
  | "park"
  | "retry-later";

/** Does a task, and calls `receive` with each body that it reads. */
export type Task = (receive: (body: Body) => void) => Promise<void>;

export interface Workload {
  kind:
    | "consume"
    | "publish"
    | "relay"
    | "fanout"
    | "latency"
    | "jobs"
    | "request"
    | "requests"
    | "task"
    | "subscriber.ts"
    | "publisher.ts";
  task?: TaskName;
  /** For `subscriber.ts`. */
  format?: "json" | "body";
  /** Where the messages wait at the start, and must be at the end. Default: nowhere. */
  from?: Place;
  to?: Place;
  /** The type of the queue. Default: quorum. */
  type?: "classic" | "stream";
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
  /** The expert's prefetch, if it isn't 2,000. */
  prefetch?: number;
  /** The prefetches that each peer tries, to be measured with its best. */
  sweep?: number[];
  clients: string[];
}

/** What a worker is told. `name` is that of its queue or exchange. */
export type Run = Workload & { url: string; client: string; name: string };

/** The clients that acknowledge each message by itself. */
export const PEERS = ["amqplib", "cloudamqp", "rabbitmq_client"];
const pair = ["warren", "expert"];
const clients = [...pair, ...PEERS];
const callers = ["warren", "rabbitmq_client"];
const sweep = [256, 2000, 8000];
const small = { size: 100, clients };

function task(name: TaskName, count: number, more: Partial<Workload> = {}): Workload {
  return { kind: "task", task: name, count, size: 100, from: "", clients: pair, ...more };
}

const subscriber = { kind: "subscriber.ts", count: 60_000, size: 100, from: "" } as const;

export const COMPARED: Record<string, Workload> = {
  consume: { kind: "consume", count: 300_000, from: "", sweep, ...small },
  handle: task("handle", 60_000),
  "handle-async": task("handle-async", 60_000),
  batch: task("batch", 60_000),
  "for-await": task("for-await", 60_000),
  zod: task("zod", 60_000),
  classic: { kind: "consume", count: 60_000, from: "", type: "classic", sweep, ...small },
  stream: task("stream", 60_000, { type: "stream" }),
  distant: {
    kind: "consume",
    count: 60_000,
    from: "",
    roundTrip: 20,
    prefetch: 4000,
    sweep: [4000, 16_000, 64_000],
    ...small,
  },
  "consume-large": {
    kind: "consume",
    count: 6000,
    size: 65_536,
    from: "",
    sweep: [64, 256, 2000],
    clients,
  },
  jobs: {
    kind: "jobs",
    count: 60,
    size: 100,
    from: "",
    jobs: { workers: 4, duration: 150 },
    sweep: [1, 2, 8],
    clients: ["warren", ...PEERS],
  },
  listen: { kind: "fanout", count: 50_000, subscribers: 1, sweep, ...small },
  listen10: { kind: "fanout", count: 10_000, subscribers: 10, sweep, ...small },
  publish: { kind: "publish", count: 60_000, to: "", ...small },
  "publish-each": task("publish-each", 3000, { from: undefined, to: "" }),
  "publish-large": { kind: "publish", count: 6000, size: 65_536, to: "", clients },
  relay: { kind: "relay", count: 40_000, from: "", to: ".out", sweep, ...small },
  move: task("move", 5000, { to: ".out" }),
  unpark: task("unpark", 5000, { from: ".parked", to: "" }),
  parked: task("parked", 5000, { from: ".parked", to: ".parked" }),
  park: task("park", 5000, { to: ".parked" }),
  "retry-later": task("retry-later", 5000),
  "sub-json": { ...subscriber, format: "json", clients: pair },
  "sub-body": { ...subscriber, format: "body", clients: pair },
  pub: { kind: "publisher.ts", count: 60_000, size: 100, to: "", clients: pair },
  latency: { kind: "latency", count: 4000, ...small },
  "request-latency": { kind: "request", count: 2000, size: 100, clients: callers },
  "request-rate": { kind: "requests", count: 15_000, size: 100, clients: callers },
};

/** Each is run as it is, and with ten times the number that it is named after. */
export const GROWN: Record<"count" | "subscribers" | "keys", Workload> = {
  count: { kind: "consume", from: "", count: 50_000, size: 100, clients: ["warren"] },
  subscribers: { kind: "fanout", count: 2500, size: 100, subscribers: 10, clients: ["warren"] },
  keys: { kind: "consume", from: "", count: 50_000, size: 100, keys: 1000, clients: ["warren"] },
};

export function* bodies(count: number, size: number): Generator<Body> {
  const pad = "x".repeat(size - JSON.stringify({ n: count, pad: "" }).length);
  for (let n = 0; n < count; n++) yield { n, pad };
}
