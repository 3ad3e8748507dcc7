import { setTimeout as sleep } from "node:timers/promises";
import type { Fault, Strike } from "./faults.ts";
import type { Random } from "./random.ts";

const LARGEST = 3;
/** Shorter than any freeze and any node's restart, so that the next fault meets those at work. */
const LONGEST_GAP_MS = 500;

/** A fault that has struck, and whether another was still at work then. */
export interface Blow {
  kind: string;
  overlapped: boolean;
}

/**
 * Groups faults into bursts that strike together, the lasting ones first. Two of the three nodes
 * may be down at once, which stops every queue until one is back, but never all three.
 */
export function planBursts(faults: Fault[], random: Random): Fault[][] {
  const bursts: Fault[][] = [];
  let room = 0;
  for (const fault of faults) {
    const nodesDown = bursts.at(-1)?.filter(({ killsNode }) => killsNode).length;
    if (room === 0 || fault.isDeploy || (fault.killsNode && nodesDown === 2)) {
      bursts.push([]);
      room = fault.isDeploy ? 1 : Math.floor(random.between(1, LARGEST + 1));
    }
    bursts.at(-1)!.push(fault);
    room--;
  }
  return bursts.map((burst) => burst.toSorted((a, b) => Number(b.lasting) - Number(a.lasting)));
}

/** Strikes in quick succession, and resolves when all that was broken is there again. */
export async function strikeTogether(
  strikes: (Strike & { kind: string })[],
  random: Random,
  onStrike: (blow: Blow, description: string) => void,
): Promise<void> {
  const latest = new Map<object, Promise<void>>();
  let atWork = 0;
  let offset = 0;
  const all = strikes.map(({ kind, description, victim, strike }) => {
    // What is down can't be killed, so a second strike at the same victim waits for the first.
    const done = Promise.all([sleep(offset), latest.get(victim)]).then(async () => {
      onStrike({ kind, overlapped: atWork++ > 0 }, description);
      await strike();
      atWork--;
    });
    latest.set(victim, done);
    offset += random.between(0, LONGEST_GAP_MS);
    return done;
  });
  await Promise.all(all);
}
