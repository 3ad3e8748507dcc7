import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { handle } from "@warren/rx";
import { open, unique } from "../../support/broker.ts";
import { fail, observe, queueOf } from "../../support/fates.ts";
import { fill, gate, numbers, until } from "../../support/helpers.ts";

Deno.test("with pauseAfter: 5, an outage of 60 s parks at most 25 of 500 messages", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(500), {});
  const endsAt = Date.now() + 60_000;
  const save = (m) => Date.now() < endsAt ? fail("the database is down") : m.body;
  using run = observe(queue.consume().pipe(handle(save, { concurrency: 10, pauseAfter: 5 })));
  await until(() => run.values.length + bus.stats().parked === 500, 120_000);
  const [{ parked }, late] = [bus.stats(), Date.now() - endsAt];
  console.log(`${parked} were parked, and the rest were done ${late} ms after the outage`);
  assert.ok(parked <= 25 && late <= 30_000);
  assert.deepEqual(bus.saw("stalled"), []);
});

Deno.test("a listener that keeps falling behind raises a warning that names maxLength", async () => {
  await using bus = await open({ heartbeat: 1000 });
  const [news, freed] = [bus.fanout(unique("news")), gate()];
  using _free = { [Symbol.dispose]: freed.open };
  for (const options of [{}, { maxLength: 1_000_000 }]) {
    news.listen(options).pipe(handle(() => freed)).subscribe();
  }
  await until(async () => {
    await Promise.all([fill(news, numbers(20)), sleep(100)]);
    return bus.saw("warning").length > 0;
  });
  await sleep(1000);
  assert.equal(bus.saw("warning").length, 1);
  assert.match(bus.saw("warning")[0].message, /keeps falling behind.*maxLength/);
});
