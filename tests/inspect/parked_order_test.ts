import assert from "node:assert/strict";
import { handle } from "@warren/rx";
import { open, port, unique } from "../support/broker.ts";
import { all, bodies, numbers, rejects, sorted, takeFrom, until } from "../support/helpers.ts";
import { startProxy } from "../support/proxy.ts";
import { fillParked, isOnBroker } from "../support/queues.ts";
import { startWiretap } from "../support/wiretap.ts";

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

Deno.test("listing ten parked messages reads the queue with consumers, and keeps its order", async () => {
  await using tap = await startWiretap(port);
  await using bus = await open(), onCall = await open({}, tap.url);
  const name = unique("work");
  await fillParked(bus, bus.queue(name), numbers(500));
  assert.deepEqual(bodies(await onCall.queue(name).parked({ limit: 10 })), numbers(10));
  assert.deepEqual(tap.received.filter(({ method }) => method === "basic.get-ok"), []);
  assert.deepEqual(bodies(await bus.queue(name).parked()), numbers(500));
});

Deno.test("buses that look at the same time each see every parked message, once", async () => {
  await using bus = await open(), second = await open(), third = await open();
  const name = unique("work");
  await fillParked(bus, bus.queue(name), numbers(40));
  const lookOften = async (queue) => {
    for (const limit of [30, 40, 5, 40]) {
      assert.deepEqual(bodies(await queue.parked({ limit })), numbers(limit));
    }
  };
  await Promise.all([bus, second, third].map((it) => lookOften(it.queue(name))));
  assert.deepEqual(bodies(await bus.queue(name).parked()), numbers(40));
  assert.equal(await isOnBroker("Queue", `${name}.#look`), false);
});

for (const [what, earlier] of [["a first look", 0], ["a look after another", 1]]) {
  Deno.test(`${what} that loses its connection loses no parked message`, async () => {
    await using proxy = await startProxy(port);
    await using bus = await open(), cutOff = await open({}, proxy.url);
    const name = unique("work");
    await fillParked(bus, bus.queue(name), numbers(40));
    if (earlier) await bus.queue(name).parked();
    const where = (m) => void (m.body === 20 && proxy.cut());
    await rejects(cutOff.queue(name).discard({ where }), "UNREACHABLE");
    // What was rotated just before the cut may be there twice.
    const listed = () => bus.queue(name).parked().then((it) => sorted(new Set(bodies(it))));
    await until(async () => (await listed()).length === 40);
    assert.deepEqual(await listed(), numbers(40));
  });
}

Deno.test("a look that is cut off by a long outage leaves each parked message once", async () => {
  await using proxy = await startProxy(port);
  await using bus = await open(), cutOff = await open({ connectTimeout: 1000 }, proxy.url);
  const name = unique("work");
  await fillParked(bus, bus.queue(name), numbers(10));
  const where = (m) => void (m.body === 5 && proxy.down());
  await rejects(cutOff.queue(name).discard({ where }), "UNREACHABLE");
  proxy.restore();
  await until(() => cutOff.state === "connected");
  assert.deepEqual(sorted(bodies(await cutOff.queue(name).parked())), numbers(10));
});

Deno.test("parked messages that outweigh bufferBytes are listed, moved and unparked in order", async () => {
  await using bus = await open({ bufferBytes: 100_000 });
  const [queue, other] = [bus.queue(unique("work")), bus.queue(unique("other"))];
  const values = numbers(60).map((n) => `${n}`.padEnd(n > 20 && n < 50 ? 30_000 : 0));
  for (const value of values) await queue.publish(value);
  await all(queue.consume({ limit: 60 }).pipe(handle((m) => m.park("no"))));
  await until(() => bus.stats().parked === 60);
  assert.deepEqual(bodies(await queue.parked()), values);
  assert.equal(await queue.unpark(), 60);
  assert.equal(await queue.moveTo(other), 60);
  assert.deepEqual(bodies(await takeFrom(other, 60)), values);
});

for (const urgent of [5, 90]) {
  Deno.test(`each parked message is seen once, though ${urgent} of 100 have a priority`, async () => {
    await using bus = await open();
    const queue = bus.queue(unique("work"));
    await Promise.all(numbers(100).map((n) => queue.publish(n, { priority: n < urgent ? 9 : 0 })));
    await all(queue.consume({ limit: 100 }).pipe(handle((m) => m.park("no"))));
    await until(() => bus.stats().parked === 100);
    await queue.parked({ limit: 3 });
    assert.deepEqual(sorted(bodies(await queue.parked())), numbers(100));
    assert.equal(await queue.discard({ where: (m) => m.body % 2 === 0 }), 50);
    assert.deepEqual(sorted(bodies(await queue.parked())), numbers(50).map((n) => 2 * n + 1));
  });
}

Deno.test("discarding every other parked message takes a frame a batch, so the broker loses none", async () => {
  await using tap = await startWiretap(port);
  await using filler = await open(), bus = await open({}, tap.url);
  const queue = bus.queue(unique("work"));
  await fillParked(filler, filler.queue(queue.name), numbers(200));
  assert.equal(await queue.discard({ where: (m) => m.body % 2 === 0 }), 100);
  assert.equal(tap.sentOf("basic.ack").length, 2);
  assert.deepEqual(bodies(await queue.parked()), numbers(100).map((n) => 2 * n + 1));
});
