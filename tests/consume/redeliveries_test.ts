import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { firstValueFrom } from "rxjs";
import { handle } from "@warren/rx";
import { open, otherClient } from "../support/broker.ts";
import { assertLeft, observe, plainQueueOf } from "../support/fates.ts";
import { numbers, sorted, until } from "../support/helpers.ts";

/** Has another client take a queue's `count` messages and give them back, `times` times over. */
async function redeliver(queue, count, times) {
  await using other = await otherClient();
  for (const _ of numbers(times)) {
    const taken = [];
    while (taken.length < count) taken.push(await until(() => other.get(queue.name)));
    other.nack(taken.at(-1), true, true);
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
