import assert from "node:assert/strict";
import { handle } from "@warren/rx";
import { open } from "../support/broker.ts";
import { fail, observe, queueOf } from "../support/fates.ts";
import { healthOf } from "../support/health.ts";
import { numbers, until } from "../support/helpers.ts";

Deno.test("pauseAfter takes one message at a time through an outage, and then goes on", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(200));
  let isDown = true;
  const save = (m) => isDown ? fail("the database is down") : m.body;
  const options = { concurrency: 3, attempts: 1, pauseAfter: 5 };
  using run = observe(queue.consume().pipe(handle(save, options)));
  await until(() => bus.saw("paused").length > 0);
  assert.equal(healthOf(bus, queue).state, "paused");
  assert.equal(bus.saw("paused")[0].error.message, "the database is down");

  await until(() => bus.stats().parked === 6);
  isDown = false;
  await until(() => run.values.length + bus.stats().parked === 200);
  assert.ok(bus.stats().parked <= 8, `${bus.stats().parked} were parked`);
  const changes = bus.seen.filter(({ type }) => type !== "parked");
  assert.deepEqual(changes.map(({ type, source }) => [type, source]), [
    ["paused", queue.name],
    ["resumed", queue.name],
  ]);
  assert.equal(healthOf(bus, queue).state, "running");
});

Deno.test("the waits of a pause double with each message, however many attempts it has", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(10));
  const options = { attempts: 6, backoff: 0, pauseAfter: 1 };
  const startedAt = [];
  const work = (m) => fail(startedAt[m.body] ??= performance.now());
  using _run = observe(queue.consume().pipe(handle(work, options)));
  // If each attempt doubled the waits, the second would be 30 s.
  await until(() => bus.stats().parked === 3, 15_000);
  // They are 1 and 2 s, less a quarter at most.
  const waits = [startedAt[1] - startedAt[0], startedAt[2] - startedAt[1]];
  assert.ok(waits[0] >= 750 && waits[1] >= 1500, `The waits were ${waits}`);
});

Deno.test("a success between failures starts pauseAfter's count again", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(30));
  const save = (m) => m.body % 3 ? fail("a bad message") : m.body;
  using _run = observe(queue.consume().pipe(handle(save, { attempts: 1, pauseAfter: 3 })));
  await until(() => bus.stats().parked === 20);
  assert.deepEqual(bus.saw("paused"), []);
});
