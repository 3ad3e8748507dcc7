// Every kind of consumer whose order Warren promises.
import { handle, handleBatch } from "@warren/rx";

export const KEYS = 7;

/**
 * Each runs `work` on the messages of `source`, and resolves at its end. `laneOf` gives the number
 * that those messages share whose order is promised.
 */
export const ORDERED = {
  "one worker": {
    laneOf: () => 0,
    run: (source, work) => source.pipe(handle(work)).forEach(() => {}),
  },
  by: {
    laneOf: (n) => n % KEYS,
    run: (source, work, numberOf) =>
      source.pipe(handle(work, { concurrency: 4, by: (m) => numberOf(m) % KEYS }))
        .forEach(() => {}),
  },
  batches: {
    laneOf: () => 0,
    run: (source, work) =>
      source.pipe(handleBatch(async (batch) => {
        for (const m of batch) await work(m);
      }, { size: 50, within: 20 })).forEach(() => {}),
  },
  "for await": {
    laneOf: () => 0,
    async run(source, work) {
      for await (const m of source) {
        await work(m);
        m.ack();
      }
    },
  },
};

/** The numbers that came after a later one of their lane, or came twice. */
export function outOfOrder(seen, laneOf) {
  const last = new Map();
  return seen.filter((n) => {
    if (n <= (last.get(laneOf(n)) ?? -1)) return true;
    last.set(laneOf(n), n);
  });
}
