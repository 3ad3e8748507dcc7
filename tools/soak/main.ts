/**
 * Sends numbered messages through publisher → durable relay → durable subscriber on a three-node
 * cluster, breaks things all the while, and fails unless every number arrives.
 *
 *     deno task soak
 *     deno task soak --messages 50000 --faults 10 --seed 7
 *
 * The seed fixes which faults strike, in what order and at which message. What is in flight at that
 * moment is up to the machine, so duplicates and pauses vary from run to run.
 *
 * @module
 */
import { startCluster } from "../broker/mod.ts";
import { planFaults } from "./faults.ts";
import { readOptions } from "./options.ts";
import { Pipeline } from "./pipeline.ts";
import { Random } from "./random.ts";
import { printProgress, printResult } from "./report.ts";

const PROGRESS_MS = 10_000;

async function soak(messages: number, faults: number, seed: number): Promise<boolean> {
  console.error("Starting a cluster of three nodes.");
  await using cluster = await startCluster(3);
  const { version } = cluster.nodes[0];
  console.log(`RabbitMQ ${version}: ${messages} messages, ${faults} faults, seed ${seed}`);

  // Each fault has its own stretch of messages, so it strikes a busy pipeline on any machine. The
  // publisher's lead is short of the earliest strike, so the last fault must have been overcome.
  const stretch = Math.floor(messages / Math.max(faults, 1));
  await using pipeline = await Pipeline.start(cluster.nodes, messages, Math.ceil(stretch / 4));
  const { tally } = pipeline;
  const random = new Random(seed);
  const struck: string[] = [];
  const progress = setInterval(() => printProgress(tally), PROGRESS_MS);
  let failure: unknown;
  try {
    for (const [index, fault] of planFaults(faults, random).entries()) {
      const { description, strike } = await fault.aim(pipeline, random);
      const mark = Math.floor((index + random.between(0.3, 0.7)) * stretch);
      pipeline.release((index + 1) * stretch);
      await pipeline.until(() => tally.offered >= mark);
      printProgress(tally, `fault ${index + 1}/${faults}: ${description}`);
      await strike();
      struck.push(fault.kind);
    }
    pipeline.release(messages);
    await pipeline.finish();
  } catch (error) {
    failure = error;
  }
  clearInterval(progress);
  printResult(pipeline, struck);
  if (failure) console.error("The soak failed:", failure);
  return !failure && tally.missing === 0;
}

const { messages, faults, seed } = readOptions(Deno.args);
Deno.exit(await soak(messages, faults, seed) ? 0 : 1);
