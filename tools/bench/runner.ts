import { fileURLToPath } from "node:url";
import { type Bus, pull } from "../../mod.ts";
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
}

async function deno(script: string, ...args: string[]): Promise<string> {
  const { success, stdout, stderr } = await new Deno.Command(Deno.execPath(), {
    args: ["run", "-A", fileURLToPath(import.meta.resolve(script)), ...args],
    signal: AbortSignal.timeout(300_000),
  }).output();
  const decoder = new TextDecoder();
  if (!success) throw new Error(`${script} ${args} failed or hung: ${decoder.decode(stderr)}`);
  return decoder.decode(stdout);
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

/** One run, in a process of its own, on a new queue. */
async function runOnce(
  { bus, broker }: Bench,
  workload: Workload,
  client: string,
  prefetch?: number,
): Promise<Figures> {
  const { kind, count, size, roundTrip } = workload;
  const name = `bench.${crypto.randomUUID()}`;
  const [queue, out, exchange] = [bus.queue(name), bus.queue(`${name}.out`), bus.fanout(name)];
  // Warren declares everything, so that all clients get its default queues.
  if (kind === "fanout") await exchange.publish("");
  else await bus.topic("bench").bind(name, { keys: name });
  if (kind === "relay") await bus.topic("bench").bind(out.name, { keys: out.name });
  if (kind === "consume" || kind === "relay" || kind === "jobs") {
    const publisher = queue.publisher();
    pull(bodies(count, size), { prefetch: size > 1000 ? 64 : 4096 }).subscribe(publisher);
    await publisher.done;
  }

  await using proxy = roundTrip ? await startProxy(broker.port) : undefined;
  proxy?.delay(roundTrip! / 2);
  const run: Run = { ...workload, url: (proxy ?? broker).url, client, name, prefetch };
  const figures = JSON.parse(await deno("./worker.ts", JSON.stringify(run)));

  // Receivers count their own messages. What was only sent is counted here.
  const arrived = kind === "publish"
    ? await queue.depth()
    : kind === "relay"
    ? await out.depth()
    : count;
  if (arrived !== count) throw new Error(`${client}, ${kind}: ${arrived} of ${count} arrived.`);
  await Promise.all([queue.delete(), out.delete(), exchange.delete()]);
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

export function runStartUp(url: string, clients: string[], rounds: number): Promise<Samples> {
  return alternate(clients, rounds, async (client) => {
    const startedAt = performance.now();
    if (client === "warren") await deno("../../publisher.ts", "--url", url, "hello");
    else await deno("./bare_publisher.ts", url);
    return { seconds: (performance.now() - startedAt) / 1000 };
  });
}
