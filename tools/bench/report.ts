import { bestPrefetch, type Samples, type Sweep } from "./runner.ts";
import { type Metric, PEERS } from "./workloads.ts";

const TITLES: Record<string, string> = {
  warren: "Warren",
  amqplib: "amqplib",
  cloudamqp: "@cloudamqp",
  rabbitmq_client: "rabbitmq-client",
};

/** A line of the table: what it shows, and from which workload. */
const LINES: [label: string, workload: string, metric: Metric][] = [
  ["consume + handle, msg/s", "consume", "rate"],
  ["consume + handle, CPU µs/msg", "consume", "cpu"],
  ["publish, msg/s", "publish", "rate"],
  ["durable relay, msg/s", "relay", "rate"],
  ["fanout to 1, deliveries/s", "fanout1", "rate"],
  ["fanout to 10, deliveries/s", "fanout10", "rate"],
  ["consume 64 KiB, msg/s", "consume-large", "rate"],
  ["publish 64 KiB, msg/s", "publish-large", "rate"],
  ["slow jobs on 4 workers, jobs/s", "jobs", "rate"],
  ["consume 20 ms away, msg/s", "distant", "rate"],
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
  /** Warren's median over the best peer's, if both ran. */
  ratio?: number;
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
    const peers = PEERS.filter((peer) => samples[peer]).map((peer) =>
      median(samples, peer, metric)
    );
    if (!samples.warren || peers.length === 0) return { label, metric, samples };
    const best = metric === "rate" ? Math.max(...peers) : Math.min(...peers);
    return { label, metric, samples, ratio: median(samples, "warren", metric) / best };
  });
}

export function comparisonTable(comparisons: Comparison[]): string {
  const clients = Object.keys(TITLES)
    .filter((client) => comparisons.some(({ samples }) => samples[client]));
  return table([
    ["work", ...clients.map((client) => TITLES[client]), "ratio"],
    ...comparisons.map(({ label, metric, samples, ratio }) => [
      label,
      ...clients.map((client) => cell(samples, client, metric)),
      ratio === undefined ? "" : `${ratio.toFixed(2)}×`,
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
