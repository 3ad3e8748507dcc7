import { Buffer } from "node:buffer";
import { fileURLToPath } from "node:url";
import { type Bus, pull, type Queue } from "../../mod.ts";
import { startProxy } from "../../tests/support/proxy.ts";
import type { Broker } from "../broker/mod.ts";
import { bodies, type Figures, PEERS, type Run, type Workload } from "./workloads.ts";

/** Each client's figures, one entry for each round. */
export type Samples = Record<string, Figures[]>;

/** Each peer's messages a second, with each prefetch that it tried. */
export type Sweep = Record<string, { prefetch: number; rate: number }[]>;

/** The broker, and the bus that prepares its queues. */
export interface Bench {
  broker: Broker;
  bus: Bus;
  /** What to put before a client's command. */
  launcher: string[];
}

/** Runs a script to its end, with `input` on its stdin, and gives what it wrote to a pipe. */
async function deno(
  { launcher }: Bench,
  script: string,
  args: string[],
  input?: Blob,
): Promise<Buffer> {
  const path = fileURLToPath(import.meta.resolve(script));
  const [program, ...rest] = [...launcher, Deno.execPath(), "run", "-A", path, ...args];
  const child = new Deno.Command(program, {
    args: rest,
    stdin: input ? "piped" : "null",
    stdout: "piped",
    stderr: "piped",
    signal: AbortSignal.timeout(600_000),
  }).spawn();
  input?.stream().pipeTo(child.stdin).catch(() => {});
  const { success, stdout, stderr } = await child.output();
  if (!success) throw new Error(`${script} ${args} failed or hung: ${Buffer.from(stderr)}`);
  return Buffer.from(stdout.buffer, stdout.byteOffset, stdout.length);
}

/** A Blob, because all the lines together may be more than a string can hold. */
function jsonLines(count: number, size: number): Blob {
  const lines = Array.from(bodies(count, size), (body) => Buffer.from(`${JSON.stringify(body)}\n`));
  return new Blob([Buffer.concat(lines)]);
}

/** Times one of Warren's scripts, or the expert's, from its start to its exit. */
async function runScript(
  bench: Bench,
  { kind, client, url, name, count, size, format }: Run,
): Promise<Figures> {
  const sends = kind === "publisher.ts";
  const input = sends ? jsonLines(count, size) : undefined;
  const flags = sends ? [] : ["-n", `${count}`, "--format", format!];
  const startedAt = performance.now();
  const output = client === "warren"
    ? await deno(bench, `../../${kind}`, ["--url", url, "-q", name, ...flags], input)
    : await deno(bench, `./scripts/expert_${kind}`, [url, name, `${count}`, `${format}`], input);
  const seconds = (performance.now() - startedAt) / 1000;
  let lines = 0;
  for (let at = 0; (at = output.indexOf(10, at) + 1) > 0;) lines++;
  if (!sends && lines !== count) throw new Error(`${client} printed ${lines} of ${count} lines.`);
  return { seconds, rate: count / seconds };
}

/** Clients take turns, and each round starts with another, so that drift favours none. */
async function alternate(
  clients: string[],
  rounds: number,
  once: (client: string) => Promise<Figures>,
): Promise<Samples> {
  const samples: Samples = Object.fromEntries(clients.map((client) => [client, []]));
  for (let turn = 0; turn < rounds * clients.length; turn++) {
    const client = clients[(turn + Math.floor(turn / clients.length)) % clients.length];
    samples[client].push(await once(client));
  }
  return samples;
}

/** A quorum queue takes back a closed channel's messages a moment later, so this waits for them. */
async function depthOf(queue: Queue<unknown>, expected: number): Promise<number> {
  const deadline = Date.now() + 10_000;
  let depth = await queue.depth();
  while (depth < expected && Date.now() < deadline) depth = await queue.depth();
  return depth;
}

/** One run, in a process of its own, on a new queue. */
async function runOnce(
  bench: Bench,
  workload: Workload,
  client: string,
  prefetch?: number,
): Promise<Figures> {
  const { bus, broker } = bench;
  const { kind, count, size, roundTrip, from, to, type } = workload;
  const name = `bench.${crypto.randomUUID()}`;
  // Warren declares everything, so that all clients get its default queues.
  const source = type === "stream" ? bus.stream(name) : bus.queue(name, { type });
  const [out, exchange] = [bus.queue(`${name}.out`), bus.fanout(name)];
  if (kind === "fanout") await exchange.publish("");
  else await bus.topic("bench").bind(source, { keys: name });
  if (to === ".out" || workload.task === "retry-later") {
    await bus.topic("bench").bind(out, { keys: out.name });
    // The queues for delays are made once in a vhost's life, so that isn't timed.
    if (to !== ".out") await out.publish("", { delay: 1 });
  }
  if (from !== undefined) {
    const publisher = (from ? bus.queue(name + from) : source).publisher();
    pull(bodies(count, size), { prefetch: size > 1000 ? 64 : 4096 }).subscribe(publisher);
    await publisher.done;
  }

  await using proxy = roundTrip ? await startProxy(broker.port) : undefined;
  proxy?.delay(roundTrip! / 2);
  const run: Run = { ...workload, url: (proxy ?? broker).url, client, name };
  run.prefetch = prefetch ?? workload.prefetch;
  const figures = kind.endsWith(".ts")
    ? await runScript(bench, run)
    : JSON.parse(`${await deno(bench, "./worker.ts", [JSON.stringify(run)])}`);

  // Receivers count their own messages. What was only sent is counted here.
  const arrived = to === undefined ? count : await depthOf(bus.queue(name + to), count);
  if (arrived < count || (arrived > count && client === "warren")) {
    throw new Error(`${client}, ${kind}: ${arrived} of ${count} arrived.`);
  }
  const leftovers = [`${name}.parked`, `warren.delay.queue.${name}`];
  await Promise.all([source, out, exchange].map((it) => it.delete()));
  if (workload.task === "retry-later") await broker.ctl("purge_queue", "warren.delay.64");
  for (const queue of leftovers) await bus.queue(queue).delete();
  return figures;
}

/** Runs each peer once with each of the workload's prefetches, if it has any. */
export async function runSweep(bench: Bench, workload: Workload): Promise<Sweep> {
  const sweep: Sweep = {};
  for (const prefetch of workload.sweep ?? []) {
    for (const peer of workload.clients.filter((client) => PEERS.includes(client))) {
      const { rate } = await runOnce(bench, workload, peer, prefetch);
      (sweep[peer] ??= []).push({ prefetch, rate: rate! });
    }
  }
  return sweep;
}

/** The prefetch with which `client` was fastest, if it took part in the sweep. */
export function bestPrefetch(sweep: Sweep, client: string): number | undefined {
  return sweep[client]?.reduce((best, trial) => trial.rate > best.rate ? trial : best).prefetch;
}

export function runWorkload(
  bench: Bench,
  workload: Workload,
  rounds: number,
  sweep: Sweep = {},
): Promise<Samples> {
  const once = (client: string) => runOnce(bench, workload, client, bestPrefetch(sweep, client));
  return alternate(workload.clients, rounds, once);
}

export function runStartUp(bench: Bench, clients: string[], rounds: number): Promise<Samples> {
  const { url } = bench.broker;
  return alternate(clients, rounds, async (client) => {
    const startedAt = performance.now();
    if (client === "warren") await deno(bench, "../../publisher.ts", ["--url", url, "hello"]);
    else await deno(bench, "./scripts/bare_publisher.ts", [url]);
    return { seconds: (performance.now() - startedAt) / 1000 };
  });
}
