import type { Blow } from "./bursts.ts";
import type { Pipeline } from "./pipeline.ts";
import type { Tally } from "./tally.ts";

const count = (n: number): string => n.toLocaleString("en-US");
const seconds = (ms: number): string => `${(ms / 1000).toFixed(1)} s`;
const mebibytes = (bytes: number): string => `${Math.round(bytes / 2 ** 20)} MiB`;

/** How many names there are, and how many of each. */
function breakdown(names: string[]): string {
  const each = [...Map.groupBy(names.toSorted(), (name) => name)]
    .map(([name, all]) => `${name}: ${all.length}`);
  return `${names.length} (${each.join(", ") || "none"})`;
}

/** Progress goes to stderr, which leaves stdout to the result. */
export function printProgress({ arrived, total, startedAt }: Tally, note = ""): void {
  const time = seconds(performance.now() - startedAt).padStart(8);
  const share = `${count(arrived).padStart(count(total).length)} of ${count(total)}`;
  console.error(`${time}  ${share}  ${note}`.trimEnd());
}

export function printResult(pipeline: Pipeline, struck: Blow[], checkedDeploys: number): void {
  const { tally, order, relay, peakMemory, troublesome, parkedInnocents } = pipeline;
  const kinds = struck.map(({ kind }) => kind);
  const troubles = [...troublesome.values()].map((item) => (item.relay ?? item.subscriber)!);
  const first = tally.missing > 0 ? ` (the first is number ${tally.firstMissing()})` : "";
  const rows = {
    "sent": `${count(tally.offered)} in ${seconds(performance.now() - tally.startedAt)}`,
    "faults": breakdown(kinds),
    "overlapping": `${struck.filter(({ overlapped }) => overlapped).length} struck during another`,
    "handlers": breakdown(troubles),
    "relay crashes": count(relay.crashes),
    "parked": `${
      count(tally.parked.size)
    } (${parkedInnocents.length} that could have been handled)`,
    "lost": count(tally.missing) + first,
    "out of order": `${count(order.outOfOrder.length)} of ${count(order.checked)} between faults`,
    "repeated": `${count(order.repeated.length)} of those, through ${checkedDeploys} deploys`,
    "duplicates": count(tally.duplicates),
    "longest pause": seconds(tally.longestPause),
    "peak memory": `${mebibytes(relay.peakMemory)} relay, ` +
      `${mebibytes(peakMemory)} publisher, subscriber and proxies together`,
  };
  for (const [name, value] of Object.entries(rows)) console.log(`${name.padEnd(15)}${value}`);
}
