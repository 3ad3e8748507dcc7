/**
 * `deno task demo`: runs the two scripts, on the broker at localhost or on a private one.
 *
 * @module
 */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { connect } from "../mod.ts";
import { startBroker } from "./broker/mod.ts";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const LOCAL = "amqp://localhost";

interface Script {
  /** Resolves when a subscriber is bound. */
  waiting: Promise<unknown>;
  ended: Promise<void>;
}

function run(url: string, label: string, script: string, ...args: string[]): Script {
  const say = (line: string) => console.log(`%c${label.padEnd(12)} |%c%s`, "color: cyan", "", line);
  say(` $ ${[script, ...args.map((arg) => /[ #*]/.test(arg) ? `"${arg}"` : arg)].join(" ")}`);
  const child = spawn(Deno.execPath(), ["run", "--quiet", "-N", script, "--url", url, ...args], {
    cwd: ROOT,
    stdio: ["ignore", "pipe", "pipe"],
  });
  addEventListener("unload", () => child.kill());
  createInterface(child.stdout).on("line", say);
  const notes = createInterface(child.stderr).on("line", say);
  const ended = once(child, "close").then(([code]) => {
    if (code !== 0) throw new Error(`${label} exited with code ${code}.`);
  });
  return { waiting: Promise.race([once(notes, "line"), ended]), ended };
}

async function showFanout(url: string): Promise<void> {
  console.log("\nFanout: one publish reaches every subscriber.\n");
  const subscribers = [1, 2, 3].map((n) => run(url, `subscriber ${n}`, "subscriber.ts", "-n", "1"));
  await Promise.all(subscribers.map(({ waiting }) => waiting));
  await run(url, "publisher", "publisher.ts", "GBP/USD: 1.2730").ended;
  await Promise.all(subscribers.map(({ ended }) => ended));
}

async function showTopic(url: string): Promise<void> {
  console.log("\nTopic: each subscriber gets only the keys that it asked for.\n");
  const exchange = "warren-demo";
  const subscribers = [["euros", "fx.eur.*", "2"], ["everything", "fx.#", "3"]].map((
    [label, key, count],
  ) => run(url, label, "subscriber.ts", "-e", exchange, "-k", key, "-n", count));
  await Promise.all(subscribers.map(({ waiting }) => waiting));
  const rates = { "fx.eur.usd": "1.0855", "fx.gbp.usd": "1.2730", "fx.eur.jpy": "162.40" };
  for (const [key, rate] of Object.entries(rates)) {
    await run(url, "publisher", "publisher.ts", "-e", exchange, "-k", key, rate).ended;
  }
  await Promise.all(subscribers.map(({ ended }) => ended));
  await using bus = await connect(url);
  await bus.exchange(exchange).delete();
}

async function demonstrate(): Promise<void> {
  const local = await connect(LOCAL, { connectTimeout: 1000 }).catch(() => undefined);
  await local?.close();
  console.log(local ? `Using the broker at ${LOCAL}.` : "Starting a private RabbitMQ…");
  await using broker = local ? undefined : await startBroker();
  await showFanout(broker?.url ?? LOCAL);
  await showTopic(broker?.url ?? LOCAL);
}

try {
  await demonstrate();
} catch (error) {
  console.error((error as Error).message);
  Deno.exit(1);
}
