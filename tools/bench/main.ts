/**
 * `deno task bench [--rounds 5] [--chart FILE] [WORKLOAD…]`: Warren beside three other clients.
 *
 * @module
 */
import { cpus, totalmem } from "node:os";
import { parseArgs } from "node:util";
import { connect } from "../../mod.ts";
import { startBroker } from "../broker/mod.ts";
import { chart } from "./chart.ts";
import { cell, compare, comparisonTable, table } from "./report.ts";
import { runStartUp, runWorkload, type Samples } from "./runner.ts";
import { COMPARED, GROWN, type Metric } from "./workloads.ts";

const NAMES = [...Object.keys(COMPARED), "start-up", "growth"];
const { values: flags, positionals } = parseArgs({
  args: Deno.args,
  options: { rounds: { type: "string", default: "5" }, chart: { type: "string" } },
  allowPositionals: true,
});
const rounds = Number(flags.rounds);
const chosen = positionals.length > 0 ? positionals : NAMES;
if (chosen.some((name) => !NAMES.includes(name))) {
  throw new Error(`Choose from: ${NAMES.join(" ")}`);
}

await using broker = await startBroker();
await using bus = await connect(broker.url);
console.log(
  `RabbitMQ ${broker.version}, Deno ${Deno.version.deno}, ${cpus().length} × ${cpus()[0].model}, ` +
    `${Math.round(totalmem() / 2 ** 30)} GiB, ${rounds} rounds`,
);

const results: Record<string, Samples> = {};
for (const name of chosen.filter((name) => name !== "growth")) {
  console.error(`Running ${name}…`);
  results[name] = name === "start-up"
    ? await runStartUp(broker.url, rounds * 5)
    : await runWorkload(bus, broker.url, COMPARED[name], rounds);
}
const comparisons = compare(results);
console.log(`\n${comparisonTable(comparisons)}`);
if (flags.chart) await Deno.writeTextFile(flags.chart, chart(comparisons));

const cells = (samples: Samples, client: string, ...metrics: Metric[]) =>
  metrics.map((metric) => cell(samples, client, metric));

if (results.consume) {
  const labels = {
    warren: "Warren, synchronous handler",
    warren_async: "Warren, async handler",
    ceiling: "amqplib, no acknowledgements or decoding",
  };
  const rows = Object.entries(labels)
    .map(([client, label]) => [label, ...cells(results.consume, client, "rate", "cpu")]);
  console.log(`\n${table([["consumer", "msg/s", "CPU µs/msg"], ...rows])}`);
}

if (chosen.includes("growth")) {
  console.error("Running growth…");
  const units = { count: "messages", subscribers: "subscriptions", keys: "`by` values" };
  const rows = [["Warren with", "seconds", "CPU µs/msg", "peak MiB"]];
  for (const field of ["count", "subscribers", "keys"] as const) {
    const workload = GROWN[field];
    for (const value of [workload[field]!, workload[field]! * 10]) {
      const grown = { ...workload, [field]: value };
      const samples = await runWorkload(bus, broker.url, grown, Math.min(rounds, 3));
      const figures = cells(samples, workload.clients[0], "seconds", "cpu", "memory");
      rows.push([`${value.toLocaleString("en")} ${units[field]}`, ...figures]);
    }
  }
  console.log(`\n${table(rows)}`);
}
