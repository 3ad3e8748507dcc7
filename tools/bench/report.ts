import type { Samples } from "./runner.ts";
import { type Metric, PEERS } from "./workloads.ts";

/** A line of the table: what it shows, from which workload, and the ratio to aim for. */
const LINES: [label: string, workload: string, metric: Metric, target: number][] = [
  ["consume + handle, msg/s", "consume", "rate", 1.3],
  ["consume + handle, CPU µs/msg", "consume", "cpu", 0.8],
  ["publish, msg/s", "publish", "rate", 1],
  ["durable relay, msg/s", "relay", "rate", 1.3],
  ["fanout to 1, deliveries/s", "fanout1", "rate", 1.2],
  ["fanout to 10, deliveries/s", "fanout10", "rate", 1.2],
  ["consume 64 KiB, msg/s", "consume-large", "rate", 1],
  ["publish 64 KiB, msg/s", "publish-large", "rate", 1],
  ["latency p50, ms", "latency", "p50", 1.1],
  ["latency p99, ms", "latency", "p99", 1.1],
  ["start-up, s", "start-up", "seconds", 1.5],
];

export interface Comparison {
  label: string;
  metric: Metric;
  samples: Samples;
  /** Warren's median over the best peer's. */
  ratio: number;
  target: number;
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
  const spread = Math.round((values.at(-1)! - values[0]) / 2 / middle * 100);
  return `${middle.toLocaleString("en", { maximumSignificantDigits: 3 })} ±${spread}%`;
}

export function compare(results: Record<string, Samples>): Comparison[] {
  return LINES.filter(([, workload]) => results[workload]).map(
    ([label, workload, metric, target]) => {
      const samples = results[workload];
      const peers = PEERS.filter((peer) => samples[peer]).map((peer) =>
        median(samples, peer, metric)
      );
      const best = metric === "rate" ? Math.max(...peers) : Math.min(...peers);
      return { label, metric, samples, target, ratio: median(samples, "warren", metric) / best };
    },
  );
}

export function comparisonTable(comparisons: Comparison[]): string {
  return table([
    ["work", "Warren", "amqplib", "@cloudamqp", "rabbitmq-client", "ratio", "target"],
    ...comparisons.map(({ label, metric, samples, ratio, target }) => {
      const shown = Number(ratio.toFixed(2));
      const met = metric === "rate" ? shown >= target : shown <= target;
      return [
        label,
        ...["warren", ...PEERS].map((client) => cell(samples, client, metric)),
        `${ratio.toFixed(2)}×`,
        `${metric === "rate" ? "≥" : "≤"} ${target.toFixed(1)}${met ? "" : ", missed"}`,
      ];
    }),
  ]);
}

export function table([head, ...body]: string[][]): string {
  const widths = head.map((_, i) => Math.max(...[head, ...body].map((row) => row[i].length)));
  return [head, widths.map((width) => "-".repeat(width)), ...body]
    .map((row) => `| ${row.map((text, i) => text.padEnd(widths[i])).join(" | ")} |`).join("\n");
}
