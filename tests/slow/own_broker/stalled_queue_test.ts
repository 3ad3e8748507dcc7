// A quorum queue stands still during an election or a slow write. The broker then makes up counts of 0.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { setTimeout as sleep } from "node:timers/promises";
import { handle } from "@warren/rx";
import { open, otherClient, unique } from "../../support/broker.ts";
import { all, bodies, fill, numbers, rejects, takeFrom, until } from "../../support/helpers.ts";
import { privateBroker } from "../../support/private_broker.ts";
import { fillParked } from "../../support/queues.ts";
import { stutter, suspend } from "../../support/stalls.ts";

const broker = await privateBroker({});

Deno.test("order holds across resizes, although a busy queue falls silent now and then", async () => {
  await using bus = await open({}, broker.url), other = await otherClient(broker.url);
  const queue = bus.queue(unique("work"));
  await queue.publish("makes the queue");
  await other.purgeQueue(queue.name);
  await stutter(broker, queue.name, { still: 60, running: 5 });
  for (const _ of numbers(3)) {
    const taken = all(queue.consume({ limit: 3000 }).pipe(handle((m) => m, { concurrency: 1000 })));
    for (const n of numbers(3000)) {
      other.sendToQueue(queue.name, Buffer.from(`${n}`), { contentType: "application/json" });
      if (n % 5 === 0) await sleep(1);
    }
    assert.equal(bodies(await taken).findIndex((body, i) => body !== i), -1);
  }
});

Deno.test("delete with ifEmpty keeps a queue that is suspended, with its messages", async () => {
  await using bus = await open({}, broker.url);
  const queue = bus.queue(unique("work"));
  await fill(queue, numbers(5));
  await suspend(broker, queue.name, 3000);
  await rejects(queue.delete({ ifEmpty: true }), "REJECTED", /5 waiting messages/);
  assert.deepEqual(bodies(await takeFrom(queue, 5)), numbers(5));
});

Deno.test("delete keeps a parked queue that is suspended, with its messages", async () => {
  await using bus = await open({}, broker.url);
  const queue = bus.queue(unique("work"));
  await fillParked(bus, queue, numbers(5));
  await suspend(broker, `${queue.name}.parked`, 3000);
  await queue.delete();
  assert.deepEqual(bodies(await queue.parked()), numbers(5));
});

const CALLS = {
  info: async (queue) => (await queue.info()).parked,
  parked: async (queue) => (await queue.parked()).length,
  unpark: (queue) => queue.unpark(),
  discard: (queue) => queue.discard(),
  depth: (queue, bus) => bus.queue(`${queue.name}.parked`).depth(),
  peek: async (queue, bus) => (await bus.queue(`${queue.name}.parked`).peek()).length,
  moveTo: (queue, bus) => bus.queue(`${queue.name}.parked`).moveTo(queue),
};

for (const [name, count] of Object.entries(CALLS)) {
  Deno.test(`${name}() doesn't take a suspended queue for empty`, async () => {
    await using bus = await open({}, broker.url), other = await otherClient(broker.url);
    const queue = bus.queue(unique("work"));
    await fillParked(bus, queue, numbers(5));
    const parked = `${queue.name}.parked`;
    await suspend(broker, parked, 1500);
    assert.equal((await other.checkQueue(parked)).messageCount, 0, "The count should be made up");
    assert.equal(await count(queue, bus), 5);
  });
}

Deno.test("parked() gives each message once, oldest first, while the queue keeps pausing", async () => {
  await using bus = await open({}, broker.url);
  const queue = bus.queue(unique("work"));
  await fillParked(bus, queue, numbers(300));
  await stutter(broker, `${queue.name}.parked`, { still: 200, running: 20 });
  for (const limit of [undefined, 10, undefined]) {
    assert.deepEqual(bodies(await queue.parked({ limit })), numbers(limit ?? 300));
  }
  await until(async () => (await queue.info()).parked === 300);
});
