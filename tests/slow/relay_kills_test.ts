import assert from "node:assert/strict";
import { handle } from "@warren/rx";
import { open, unique, url } from "../support/broker.ts";
import { depthBecomes, fill, numbers, seededRandom, sorted, until } from "../support/helpers.ts";
import { program } from "../support/process.ts";

const COUNT = 50_000;
const KILLS = 12;

for (const [seed, style] of ["mapBody", "handle"].entries()) {
  Deno.test(`a relay with ${style} that is killed at random moments loses nothing`, async () => {
    await using bus = await open();
    const [from, to] = [bus.queue(unique("from")), bus.queue(unique("to"))];
    await fill(from, numbers(COUNT));
    const seen = new Set();
    to.consume({ prefetch: 2000 }).pipe(handle((m) => seen.add(m.body.n))).subscribe();

    // Moments are counted in messages, so that they fall within the work on any machine.
    const random = seededRandom(seed + 1);
    const moments = numbers(KILLS).map((n) => (n + random()) * 0.8 * COUNT / KILLS);
    for (const moment of moments) {
      await using relay = program("relay", url, from.name, to.name, style);
      await until(
        async () => relay.out.includes("ready") && COUNT - await from.depth() >= moment,
        120_000,
      );
    }
    assert.ok(await from.depth() > 0, "the last kill came after the work was done");

    await using relay = program("relay", url, from.name, to.name, style);
    await until(() => seen.size === COUNT, 120_000);
    assert.equal((await relay.kill("SIGTERM")).code, 0);
    await depthBecomes(to, 0);
    assert.deepEqual(sorted(seen), numbers(COUNT));
    assert.deepEqual([await from.depth(), await from.parked()], [0, []]);
    console.log(`${KILLS} kills: lost 0 of ${COUNT}, duplicates ${bus.stats().received - COUNT}`);
  });
}
