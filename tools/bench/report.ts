import { bestPrefetch, type Samples, type Sweep } from "./runner.ts";
import { type Metric, PEERS } from "./workloads.ts";

const TITLES: Record<string, string> = {
  warren: "Warren",
  expert: "expert amqplib",
  amqplib: "amqplib",
  cloudamqp: "@cloudamqp",
  rabbitmq_client: "rabbitmq-client",
};

/** A line of the table: what it shows, and from which workload. */
const LINES: [label: string, workload: string, metric: Metric][] = [
  ["`handle`, 300,000, msg/s", "consume", "rate"],
  ["`handle`, 300,000, CPU µs/msg", "consume", "cpu"],
  ["`handle` with `limit`, msg/s", "handle", "rate"],
  ["async `handle` with `limit`, msg/s", "handle-async", "rate"],
  ["`handleBatch` with `limit`, msg/s", "batch", "rate"],
  ["`for await` with `limit`, msg/s", "for-await", "rate"],
  ["`handle` with a zod schema, msg/s", "zod", "rate"],
  ["`handle` on a classic queue, msg/s", "classic", "rate"],
  ["a stream's `read()`, msg/s", "stream", "rate"],
  ["`handle` 20 ms away, msg/s", "distant", "rate"],
  ["`handle` of 64 KiB, msg/s", "consume-large", "rate"],
  ["slow jobs on 4 workers, jobs/s", "jobs", "rate"],
  ["fanout to 1 `listen()`, deliveries/s", "listen", "rate"],
  ["fanout to 10 `listen()`, deliveries/s", "listen10", "rate"],
  ["`publisher()`, msg/s", "publish", "rate"],
  ["`await publish()` in turn, msg/s", "publish-each", "rate"],
  ["`publisher()` of 64 KiB, msg/s", "publish-large", "rate"],
  ["durable relay, msg/s", "relay", "rate"],
  ["`moveTo`, msg/s", "move", "rate"],
  ["`unpark`, msg/s", "unpark", "rate"],
  ["`parked()`, msg/s", "parked", "rate"],
  ["parking, msg/s", "park", "rate"],
  ["`retryLater`, msg/s", "retry-later", "rate"],
  ["`subscriber.ts --format json`, msg/s", "sub-json", "rate"],
  ["`subscriber.ts --format body`, msg/s", "sub-body", "rate"],
  ["`publisher.ts`, msg/s", "pub", "rate"],
  ["request and reply, requests/s", "request-rate", "rate"],
  ["request round trip p50, ms", "request-latency", "p50"],
  ["request round trip p99, ms", "request-latency", "p99"],
  ["latency p50, ms", "latency", "p50"],
  ["latency p99, ms", "latency", "p99"],
  ["start-up, s", "start-up", "seconds"],
];

export interface Comparison {
  label: string;
  metric: Metric;
  samples: Samples;
  /** Warren's median over the expert's, and over the best of the other peers', if they ran. */
  overExpert?: number;
  overOthers?: number;
}

function rounded(value: number): string {
  return value.toLocaleString("en", { maximumSignificantDigits: 3 });
}

function sorted(samples: Samples, client: string, metric: Metric): number[] {
  return (samples[client] ?? []).map((figures) => figures[metric]!).sort((a, b) => a - b);
}

export function median(samples: Samples, client: string, metric: Metric): number {
  const values = sorted(samples, client, metric);
  return (values[values.length >> 1] + values[(values.length - 1) >> 1]) / 2;
}

/** The median, and half the distance from the lowest to the highest as a share of it. */
export function cell(samples: Samples, client: string, metric: Metric): string {
  const [values, middle] = [sorted(samples, client, metric), median(samples, client, metric)];
  if (values.length === 0) return "";
  if (values.length === 1) return rounded(middle);
  const spread = Math.round((values.at(-1)! - values[0]) / 2 / middle * 100);
  return `${rounded(middle)} ±${spread}%`;
}

export function compare(results: Record<string, Samples>): Comparison[] {
  return LINES.filter(([, workload]) => results[workload]).map(([label, workload, metric]) => {
    const samples = results[workload];
    const over = (clients: string[]) => {
      const medians = clients.filter((it) => samples[it]).map((it) => median(samples, it, metric));
      if (!samples.warren || medians.length === 0) return undefined;
      return median(samples, "warren", metric) /
        Math[metric === "rate" ? "max" : "min"](...medians);
    };
    return { label, metric, samples, overExpert: over(["expert"]), overOthers: over(PEERS) };
  });
}

export function comparisonTable(comparisons: Comparison[]): string {
  const clients = Object.keys(TITLES)
    .filter((client) => comparisons.some(({ samples }) => samples[client]));
  return table([
    ["work", ...clients.map((client) => TITLES[client]), "over expert", "over others"],
    ...comparisons.map(({ label, metric, samples, overExpert, overOthers }) => [
      label,
      ...clients.map((client) => cell(samples, client, metric)),
      ...[overExpert, overOthers].map((ratio) => ratio ? `${ratio.toFixed(2)}×` : ""),
    ]),
  ]);
}

/** Each peer's messages a second with each prefetch, and the one that it was then given. */
export function sweepTable(name: string, sweep: Sweep): string {
  const prefetches = Object.values(sweep)[0].map(({ prefetch }) => prefetch.toLocaleString("en"));
  return table([
    [`${name}, msg/s with a prefetch of`, ...prefetches, "best"],
    ...Object.entries(sweep).map(([peer, trials]) => [
      TITLES[peer],
      ...trials.map(({ rate }) => rounded(rate)),
      bestPrefetch(sweep, peer)!.toLocaleString("en"),
    ]),
  ]);
}

export function table([head, ...body]: string[][]): string {
  const widths = head.map((_, i) => Math.max(...[head, ...body].map((row) => row[i].length)));
  return [head, widths.map((width) => "-".repeat(width)), ...body]
    .map((row) => `| ${row.map((text, i) => text.padEnd(widths[i])).join(" | ")} |`).join("\n");
}
