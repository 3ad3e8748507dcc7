import type { Pipeline } from "./pipeline.ts";
import type { Tally } from "./tally.ts";

const count = (n: number): string => n.toLocaleString("en-US");
const seconds = (ms: number): string => `${(ms / 1000).toFixed(1)} s`;
const mebibytes = (bytes: number): string => `${Math.round(bytes / 2 ** 20)} MiB`;

/** Progress goes to stderr, which leaves stdout to the result. */
export function printProgress({ arrived, total, startedAt }: Tally, note = ""): void {
  const time = seconds(performance.now() - startedAt).padStart(8);
  const share = `${count(arrived).padStart(count(total).length)} of ${count(total)}`;
  console.error(`${time}  ${share}  ${note}`.trimEnd());
}

export function printResult({ tally, relay, peakMemory }: Pipeline, struck: string[]): void {
  const kinds = [...Map.groupBy(struck.toSorted(), (kind) => kind)]
    .map(([kind, all]) => `${kind}: ${all.length}`);
  const first = tally.missing > 0 ? ` (the first is number ${tally.firstMissing()})` : "";
  const rows = {
    "sent": `${count(tally.offered)} in ${seconds(performance.now() - tally.startedAt)}`,
    "faults": `${struck.length} (${kinds.join(", ") || "none"})`,
    "lost": count(tally.missing) + first,
    "duplicates": count(tally.duplicates),
    "longest pause": seconds(tally.longestPause),
    "peak memory": `${mebibytes(relay.peakMemory)} relay, ` +
      `${mebibytes(peakMemory)} publisher, subscriber and proxies together`,
  };
  for (const [name, value] of Object.entries(rows)) console.log(`${name.padEnd(15)}${value}`);
}
