import assert from "node:assert/strict";
import { open, port, unique } from "./support/broker.ts";
import { bodies, numbers, takeFrom } from "./support/helpers.ts";
import { fillParked } from "./support/queues.ts";
import { startWiretap } from "./support/wiretap.ts";

for (const count of [30, 300]) {
  Deno.test(`${count} parked messages are listed and returned oldest first, after any looks`, async () => {
    await using bus = await open();
    const queue = bus.queue(unique("work"));
    await fillParked(bus, queue, numbers(count));
    for (const limit of [count, count, 10, 1, 25, count]) {
      assert.deepEqual(bodies(await queue.parked({ limit })), numbers(limit));
    }
    assert.equal(await queue.unpark(), count);
    assert.deepEqual(bodies(await takeFrom(queue, count)), numbers(count));
  });
}

Deno.test("parked messages stay oldest first when another bus looks, and more are parked", async () => {
  await using bus = await open(), onCall = await open();
  const name = unique("work");
  await fillParked(bus, bus.queue(name), numbers(40));
  assert.deepEqual(bodies(await onCall.queue(name).parked({ limit: 35 })), numbers(35));
  await fillParked(bus, bus.queue(name), numbers(10, 40));
  assert.deepEqual(bodies(await bus.queue(name).parked({ limit: 5 })), numbers(5));
  assert.deepEqual(bodies(await onCall.queue(name).parked()), numbers(50));
});

Deno.test("unpark with a limit returns the oldest, and leaves the rest in order", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fillParked(bus, queue, numbers(60));
  await queue.parked();
  assert.equal(await queue.unpark({ limit: 10 }), 10);
  assert.deepEqual(bodies(await takeFrom(queue, 10)), numbers(10));
  assert.deepEqual(bodies(await queue.parked()), numbers(50, 10));
});

Deno.test("listing ten parked messages doesn't read them all, also after a look at all", async () => {
  await using tap = await startWiretap(port);
  await using bus = await open(), onCall = await open({}, tap.url);
  const name = unique("work");
  await fillParked(bus, bus.queue(name), numbers(500));
  assert.equal((await bus.queue(name).parked()).length, 500);
  const listed = await onCall.queue(name).parked({ limit: 10 });
  assert.ok(tap.deliveries <= 100, `It read ${tap.deliveries} messages.`);
  assert.deepEqual(bodies(listed), numbers(10));
});
