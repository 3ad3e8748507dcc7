import { fileURLToPath } from "node:url";
import { type Bus, pull } from "../../mod.ts";
import { bodies, type Figures, type Workload } from "./workloads.ts";

/** Each client's figures, one entry for each round. */
export type Samples = Record<string, Figures[]>;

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

export function runWorkload(
  bus: Bus,
  url: string,
  workload: Workload,
  rounds: number,
): Promise<Samples> {
  const { kind, count, size } = workload;
  return alternate(workload.clients, rounds, async (client) => {
    const name = `bench.${crypto.randomUUID()}`;
    const [queue, out, exchange] = [bus.queue(name), bus.queue(`${name}.out`), bus.fanout(name)];
    // Warren declares everything, so that all clients get its default queues.
    if (kind === "fanout") await exchange.publish("");
    else await bus.topic("bench").bind(name, { keys: name });
    if (kind === "relay") await bus.topic("bench").bind(out.name, { keys: out.name });
    if (kind === "consume" || kind === "relay") {
      const publisher = queue.publisher();
      pull(bodies(count, size), { prefetch: size > 1000 ? 64 : 4096 }).subscribe(publisher);
      await publisher.done;
    }

    const figures = JSON.parse(
      await deno("./worker.ts", JSON.stringify({ ...workload, url, client, name })),
    );

    // Receivers count their own messages. What was only sent is counted here.
    const arrived = kind === "publish"
      ? await queue.depth()
      : kind === "relay"
      ? await out.depth()
      : count;
    if (arrived !== count) throw new Error(`${client}, ${kind}: ${arrived} of ${count} arrived.`);
    await Promise.all([queue.delete(), out.delete(), exchange.delete()]);
    return figures;
  });
}

export function runStartUp(url: string, rounds: number): Promise<Samples> {
  return alternate(["warren", "amqplib"], rounds, async (client) => {
    const startedAt = performance.now();
    if (client === "warren") await deno("../../publisher.ts", "--url", url, "hello");
    else await deno("./bare_publisher.ts", url);
    return { seconds: (performance.now() - startedAt) / 1000 };
  });
}
