/**
 * Sends numbered messages through publisher → durable relay → durable subscriber on a three-node
 * cluster, breaks things all the while, and fails unless every number arrives or is parked.
 * Between faults, the numbers must also arrive in order and once, and a graceful deploy of the relay
 * must repeat none. Only a message that can never succeed may be parked.
 * Faults strike in bursts of up to three, and some messages make a handler slow, hang, throw or
 * crash.
 *
 *     deno task soak
 *     deno task soak --messages 50000 --faults 10 --seed 7 --handlers slow,throws
 *
 * The seed fixes which faults strike, in what order and at which message, and which messages make
 * trouble. What is in flight at that moment is up to the machine, so duplicates and pauses vary.
 *
 * @module
 */
import { startCluster } from "../broker/mod.ts";
import { type Blow, planBursts, strikeTogether } from "./bursts.ts";
import { planFaults } from "./faults.ts";
import { planTroubles } from "./handlers.ts";
import { type Options, readOptions } from "./options.ts";
import { Pipeline } from "./pipeline.ts";
import { Random } from "./random.ts";
import { printProgress, printResult } from "./report.ts";

const PROGRESS_MS = 10_000;
/** Each kind of troublesome message comes once for this many faults. */
const FAULTS_PER_TROUBLE = 10;

async function soak({ messages, faults, seed, troubles }: Options): Promise<boolean> {
  console.error("Starting a cluster of three nodes.");
  await using cluster = await startCluster(3);
  const { version } = cluster.nodes[0];
  console.log(`RabbitMQ ${version}: ${messages} messages, ${faults} faults, seed ${seed}`);

  const random = new Random(seed);
  const bursts = planBursts(planFaults(faults, random), random);
  const times = Math.max(1, Math.round(faults / FAULTS_PER_TROUBLE));
  const troublesome = planTroubles(troubles, times, messages, random);

  // Each burst has its own stretch of messages, so it strikes a busy pipeline on any machine. The
  // publisher's lead is short of the earliest strike, so the last burst must have been overcome.
  const stretch = Math.floor(messages / Math.max(bursts.length, 1));
  const lead = Math.ceil(stretch / 4);
  await using pipeline = await Pipeline.start(cluster.nodes, messages, lead, troublesome);
  const { tally, order } = pipeline;
  const struck: Blow[] = [];
  const progress = setInterval(() => printProgress(tally), PROGRESS_MS);
  let checkedDeploys = 0;
  let failure: unknown;
  try {
    for (const [index, burst] of bursts.entries()) {
      const strikes = [];
      for (const { kind, aim } of burst) strikes.push({ kind, ...await aim(pipeline, random) });
      const mark = Math.floor((index + random.between(0.3, 0.7)) * stretch);
      pipeline.release((index + 1) * stretch);
      await pipeline.until(() => tally.offered >= mark);
      const what = burst[0].isDeploy ? "deploy" : "fault";
      if (what === "deploy" && order.hasRecovered) checkedDeploys++;
      order.began(what);
      await strikeTogether(strikes, random, (blow, description) => {
        struck.push(blow);
        const also = blow.overlapped ? "meanwhile " : "";
        printProgress(tally, `fault ${struck.length}/${faults}: ${also}${description}`);
      });
      order.ended(what);
    }
    pipeline.release(messages);
    await pipeline.finish();
  } catch (error) {
    failure = error;
  }
  clearInterval(progress);
  printResult(pipeline, struck, checkedDeploys);
  if (failure) console.error("The soak failed:", failure);
  const wrong = [...order.outOfOrder, ...order.repeated, ...pipeline.parkedInnocents];
  return !failure && tally.missing === 0 && wrong.length === 0;
}

Deno.exit(await soak(readOptions(Deno.args)) ? 0 : 1);
