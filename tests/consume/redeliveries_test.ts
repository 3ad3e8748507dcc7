import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { firstValueFrom } from "rxjs";
import { handle } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { assertLeft, HASTY, observe, plainQueueOf, queueOf } from "../support/fates.ts";
import { all, gate, numbers, sorted, until } from "../support/helpers.ts";
import { openBehindProxy } from "../support/patterns.ts";
import { fillForeign } from "../support/queues.ts";

/** Has another client take a queue's `count` messages and give them back, `times` times over. */
async function redeliver(queue, count, times) {
  await using other = await otherClient();
  for (const _ of numbers(times)) {
    const taken = [];
    while (taken.length < count) taken.push(await until(() => other.get(queue.name)));
    // From RabbitMQ 4.3, a reject counts as a delivery and a nack doesn't.
    for (const message of taken) other.reject(message, true);
  }
  await until(async () => (await other.checkQueue(queue.name)).messageCount === count);
}

Deno.test("firstValueFrom 25 times deletes nothing from a plain quorum queue", async () => {
  await using bus = await open();
  const queue = await plainQueueOf(bus, numbers(60));
  const taken = [];
  for (const _ of numbers(25)) {
    // If the broker has deleted the rest, there is nothing to wait for.
    const signal = AbortSignal.timeout(5000);
    const delivery = await firstValueFrom(queue.consume({ signal }), { defaultValue: undefined });
    if (!delivery) break;
    delivery.ack();
    taken.push(delivery.body);
  }
  await assertLeft(bus, queue, { queued: numbers(60).filter((n) => !taken.includes(n)) });
  assert.equal(new Set(taken).size, 25);
});

Deno.test("messages that have been delivered several times go one at a time", async () => {
  await using bus = await open();
  const queue = await plainQueueOf(bus, numbers(8));
  await redeliver(queue, 8, 5);
  let [running, most] = [0, 0];
  const work = async (m) => {
    most = Math.max(most, ++running);
    await sleep(20);
    running--;
    return m.body;
  };
  using run = observe(queue.consume().pipe(handle(work, { concurrency: 8 })));
  await until(() => run.values.length === 8);
  assert.deepEqual([most, sorted(run.values)], [1, numbers(8)]);
  await assertLeft(bus, queue, {});
});

Deno.test("a message that keeps coming back is parked before the queue's limit drops it", async () => {
  await using bus = await open();
  const queue = await plainQueueOf(bus, numbers(10));
  let returns = 0;
  const work = (m) => m.body === 3 ? void (returns++, m.requeue()) : undefined;
  using _run = observe(queue.consume().pipe(handle(work)));
  await until(() => bus.stats().acknowledged === 9 && (bus.stats().parked > 0 || returns > 20));
  await assertLeft(bus, queue, { parked: [3] });
});

/** Resolves when a handler with 100 slots has filled them all, and then has it finish the queue. */
async function assertFullConcurrency(bus, queue, count) {
  const everyone = gate();
  let started = 0;
  const work = () => (++started === 100 && everyone.open(), everyone);
  using _run = observe(bus.queue(queue.name).consume().pipe(handle(work, { concurrency: 100 })));
  await until(() => bus.stats().acknowledged === count);
}

Deno.test("three peeks cost a handler none of its concurrency", async () => {
  await using bus = await open(HASTY);
  const queue = await queueOf(bus, numbers(500), {});
  for (const _ of numbers(3)) await queue.peek({ limit: 100 });
  await assertFullConcurrency(bus, queue, 500);
});

Deno.test("three lost connections cost a handler none of its concurrency", async () => {
  await using bus = await open(HASTY);
  const queue = await queueOf(bus, numbers(500), {});
  for (const _ of numbers(3)) {
    await using worker = await openBehindProxy(HASTY);
    const untilCut = (_m, { signal }) => new Promise((resolve) => signal.onabort = resolve);
    worker.queue(queue.name).consume().pipe(handle(untilCut, { concurrency: 100 })).subscribe();
    await until(() => worker.stats().received >= 100);
    worker.proxy.down();
    await worker.close();
  }
  await assertFullConcurrency(bus, queue, 500);
});

Deno.test("a dead letter that another quorum queue delivered 21 times is handled", async () => {
  await using bus = await open(), other = await otherClient();
  const [work, dead] = [unique("work"), await plainQueueOf(bus, [])];
  await fillForeign(other, work, ["tired"], {
    arguments: { "x-queue-type": "quorum", "x-delivery-limit": 20 },
    deadLetterExchange: "",
    deadLetterRoutingKey: dead.name,
  });
  for (const _ of numbers(21)) other.reject(await until(() => other.get(work)), true);
  const handled = await all(dead.consume({ limit: 1 }).pipe(handle((m) => m.body)));
  assert.deepEqual(handled, ["tired"]);
  await assertLeft(bus, dead, {});
});
