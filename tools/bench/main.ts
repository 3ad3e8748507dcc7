/**
 * Warren beside amqplib as an expert writes it, and three clients as they are usually used.
 *
 *     deno task bench
 *     deno task bench --own-cores                # the broker and the client get a core each
 *     deno task bench --rounds 5 --clients warren,amqplib jobs distant
 *     deno task bench --rounds 1 --scale 0.01    # only to see that it all runs
 *
 * @module
 */
import { cpus, totalmem } from "node:os";
import { connect } from "../../mod.ts";
import { startBroker } from "../broker/mod.ts";
import { chart } from "./chart.ts";
import { ON_CLIENT_CORE, onBrokerCore } from "./cores.ts";
import { readOptions } from "./options.ts";
import { cell, compare, comparisonTable, sweepTable, table } from "./report.ts";
import { runStartUp, runSweep, runWorkload, type Samples } from "./runner.ts";
import { COMPARED, GROWN, type Metric, type Workload } from "./workloads.ts";

const FEWEST_MESSAGES = 8;

const options = readOptions(Deno.args);
const { rounds, scale } = options;

await using broker = await (options.ownCores ? onBrokerCore(startBroker) : startBroker());
await using bus = await connect(broker.url);
const bench = { broker, bus, launcher: options.ownCores ? ON_CLIENT_CORE : [] };
const results: Record<string, Samples> = {};
/** The tables that follow the comparison. */
const details: string[] = [];

function chosen(clients: string[]): string[] {
  return clients.filter((client) => options.clients.includes(client));
}

function adjusted(workload: Workload): Workload {
  const count = options.count ?? Math.max(FEWEST_MESSAGES, Math.round(workload.count * scale));
  return {
    ...workload,
    count,
    size: options.size ?? workload.size,
    clients: chosen(workload.clients),
  };
}

function cells(samples: Samples, client: string, ...metrics: Metric[]): string[] {
  return metrics.map((metric) => cell(samples, client, metric));
}

async function runGrowth(): Promise<void> {
  const units = { count: "messages", subscribers: "subscriptions", keys: "`by` values" };
  const rows = [];
  for (const field of ["count", "subscribers", "keys"] as const) {
    const workload = adjusted(GROWN[field]);
    if (workload.clients.length === 0) continue;
    for (const value of [workload[field]!, workload[field]! * 10]) {
      // A tenfold step shows through the noise, so fewer rounds will do.
      const samples = await runWorkload(
        bench,
        { ...workload, [field]: value },
        Math.ceil(rounds / 3),
      );
      const figures = cells(samples, workload.clients[0], "seconds", "cpu", "memory");
      rows.push([`${value.toLocaleString("en")} ${units[field]}`, ...figures]);
    }
  }
  if (rows.length === 0) return;
  details.push(table([["Warren with", "seconds", "CPU µs/msg", "peak MiB"], ...rows]));
}

async function runRow(name: string): Promise<void> {
  if (name === "growth") return await runGrowth();
  if (name === "start-up") {
    const clients = chosen(["warren", "amqplib"]);
    if (clients.length > 0) results[name] = await runStartUp(bench, clients, rounds * 5);
    return;
  }
  const workload = adjusted(COMPARED[name]);
  if (workload.clients.length === 0) return;
  const sweep = await runSweep(bench, workload);
  results[name] = await runWorkload(bench, workload, rounds, sweep);
  if (Object.keys(sweep).length > 0) details.push(sweepTable(name, sweep));
}

console.log(
  `RabbitMQ ${broker.version}, Deno ${Deno.version.deno}, ${cpus().length} × ${cpus()[0].model}, ` +
    `${Math.round(totalmem() / 2 ** 30)} GiB, rounds: ${rounds}, scale: ${scale}, ` +
    (options.ownCores ? "a core each" : "shared cores"),
);
for (const name of options.rows) {
  console.error(`${(performance.now() / 1000).toFixed(0).padStart(4)} s  ${name}`);
  // One row's failure shouldn't cost the minutes that the others took.
  await runRow(name).catch((error: Error) => {
    console.error(`The row ${name} failed: ${error.message}`);
    Deno.exitCode = 1;
  });
}

const comparisons = compare(results);
if (comparisons.length > 0) console.log(`\n${comparisonTable(comparisons)}`);
for (const text of details) console.log(`\n${text}`);
if (options.chart) await Deno.writeTextFile(options.chart, chart(comparisons));
