import { dockerRunner } from "./docker.ts";
import { ManagedBroker, requireFree } from "./managed_broker.ts";
import { nativeRunner } from "./native.ts";
import { obtainRabbitMQ } from "./obtain.ts";
import { freePort } from "./ports.ts";
import { Sandbox } from "./sandbox.ts";
import type { Broker, BrokerOptions, Cluster } from "./types.ts";

/**
 * Starts an empty RabbitMQ on loopback, and resolves when it answers.
 *
 * It runs the one in the folder `RABBITMQ_BIN`, or else the installed one. Failing that it gets one
 * from conda-forge, Docker, apt or Homebrew, in that order, and says so on stderr.
 */
export async function startBroker(options: BrokerOptions = {}): Promise<Broker> {
  const { port = freePort(), managementPort } = options;
  requireFree(port);
  if (managementPort !== undefined) requireFree(managementPort);

  const source = await obtainRabbitMQ();
  const runner = source === "docker"
    ? await dockerRunner(port, options)
    : nativeRunner(new Sandbox(source), port, options);
  const broker = new ManagedBroker(runner, port, options.config);
  await startInTurn([broker]);
  return broker;
}

/** Starts `size` clustered nodes on loopback, and resolves when all have joined and answer. */
export async function startCluster(
  size: number,
  { config = "" }: Pick<BrokerOptions, "config"> = {},
): Promise<Cluster> {
  if (!Number.isInteger(size) || size < 1) {
    throw new RangeError(`Cannot start a cluster: its size is a positive integer, not ${size}.`);
  }
  const source = await obtainRabbitMQ();
  if (source === "docker") {
    throw new Error("Cannot start a cluster in Docker: install rabbitmq-server or micromamba.");
  }

  const sandbox = new Sandbox(source);
  const nodes: Broker[] = [];
  while (nodes.length < size) {
    const port = freePort();
    const runner = nativeRunner(sandbox, port, { config: joinConfig(nodes) + config });
    nodes.push(new ManagedBroker(runner, port, config));
  }
  await startInTurn(nodes);
  return { nodes, [Symbol.asyncDispose]: () => stopAll(nodes) };
}

function joinConfig(peers: Broker[]): string {
  if (peers.length === 0) return "";
  return "cluster_formation.peer_discovery_backend = classic_config\n" +
    `cluster_formation.classic_config.nodes.1 = ${peers[0].node}\n`;
}

// Nodes that boot at the same moment can each found a cluster of their own.
async function startInTurn(nodes: Broker[]): Promise<void> {
  try {
    for (const node of nodes) await node.start();
  } catch (error) {
    await stopAll(nodes);
    throw error;
  }
}

async function stopAll(nodes: Broker[]): Promise<void> {
  await Promise.all(nodes.map((node) => node.stop()));
}
