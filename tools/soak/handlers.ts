import { setTimeout as sleep } from "node:timers/promises";
import type { HandlerContext } from "../../mod.ts";
import type { Random } from "./random.ts";

/** How a handler can misbehave. One that doesn't end in `-once` does so at every attempt. */
export const TROUBLES = [
  "slow",
  "throws-once",
  "throws",
  "hangs-once",
  "hangs",
  "crashes-once",
  "crashes",
] as const;
export type Trouble = typeof TROUBLES[number];
export type Stage = "relay" | "subscriber";

/** A message's body: its number, and what it does to the handler of either stage. */
export type Item = { n: number } & { [stage in Stage]?: Trouble };

/** With one slot, a hung handler stops its queue unless the timeout frees that slot. */
export const HANDLE_OPTIONS = { concurrency: 1, attempts: 2, timeout: 1500 };

/** The exit code of a relay that a message has crashed. */
export const CRASHED = 70;

const SLOW_MS = 40;
/** Slow messages come in a row, so that the window has a reason to change. */
const SLOW_RUN = 50;

/** Does what the item asks of this stage, and gives it back if the handler lives to do so. */
export function misbehave(
  stage: Stage,
  { body, redelivered }: { body: Item; redelivered: boolean },
  { attempt }: HandlerContext,
): Item | Promise<Item> {
  const trouble = body[stage];
  if (!trouble) return body;
  if (trouble.endsWith("-once") && (attempt > 1 || redelivered)) return body;
  if (trouble === "slow") return sleep(SLOW_MS, body);
  // It ignores its signal too.
  if (trouble.startsWith("hangs")) return new Promise(() => {});
  if (trouble.startsWith("crashes")) Deno.exit(CRASHED);
  throw new Error(`The ${stage} can't handle number ${body.n}.`);
}

/** Whether no attempt at this item can succeed, so that it has to be parked. */
export function isDoomed({ relay, subscriber }: Item): boolean {
  return [relay, subscriber].some((t) => t === "throws" || t === "hangs" || t === "crashes");
}

/** Picks the troublesome items among `total`: each trouble `times` over, at each stage. */
export function planTroubles(
  troubles: Trouble[],
  times: number,
  total: number,
  random: Random,
): Map<number, Item> {
  const plan = new Map<number, Item>();
  function place(stage: Stage, trouble: Trouble): void {
    let n = Math.floor(random.between(0, total));
    let left = trouble === "slow" ? Math.min(SLOW_RUN, Math.ceil(total / times / 10)) : 1;
    for (; left > 0 && plan.size < total; n = (n + 1) % total) {
      if (plan.has(n)) continue;
      plan.set(n, { n, [stage]: trouble });
      left--;
    }
  }
  for (let time = 0; time < times; time++) {
    for (const trouble of troubles) {
      place("relay", trouble);
      // The subscriber shares its process with the tally.
      if (!trouble.startsWith("crashes")) place("subscriber", trouble);
    }
  }
  return plan;
}
