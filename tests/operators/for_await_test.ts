import assert from "node:assert/strict";
import { open, unique } from "../support/broker.ts";
import { all, bodies, fill, gate, numbers, rejects } from "../support/helpers.ts";
import { sorted, takeFrom, until } from "../support/helpers.ts";
import { offsets, openBehindProxy } from "../support/patterns.ts";

async function queueOf(bus, count) {
  const queue = bus.queue(unique("jobs"));
  await fill(queue, numbers(count));
  return queue;
}

/** Takes what a loop gave back, which must be there well before `drainTimeout`. */
async function givenBack(queue, count) {
  await until(async () => await queue.depth() === count, 10_000);
  return sorted(bodies(await takeFrom(queue, count)));
}

/** Loops over `source`, and stays in the first turn until `free` opens. */
function slowLoop(source) {
  const [got, free] = [[], gate()];
  const done = (async () => {
    for await (const message of source) {
      got.push(message.body);
      await free;
      message.ack?.();
    }
    return got;
  })();
  return { started: until(() => got.length > 0), free, done };
}

Deno.test("Array.fromAsync gathers what listen() and read() give", async () => {
  await using bus = await open();
  const [ticks, history] = [bus.fanout(unique("ticks")), bus.stream(unique("history"))];
  await ticks.bind(history);
  const heard = Array.fromAsync(ticks.listen({ limit: 600 }));
  await bus.ready();
  await fill(ticks, numbers(600));
  assert.deepEqual(bodies(await heard), numbers(600));
  const read = await Array.fromAsync(history.read({ from: "first", follow: false }));
  assert.deepEqual([bodies(read), offsets(read)], [numbers(600), numbers(600)]);
});

Deno.test("a loop acknowledges, requeues and parks deliveries by hand", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, 3);
  const got = [];
  for await (const delivery of queue.consume()) {
    got.push(delivery.body);
    if (delivery.body === 0 && !delivery.redelivered) delivery.requeue();
    else if (delivery.body === 1) delivery.park("no good");
    else delivery.ack();
    if (got.length === 4) break;
  }
  await until(() => bus.stats().subscriptions === 0 && bus.stats().parked === 1);
  assert.deepEqual(sorted(got), [0, 0, 1, 2]);
  assert.deepEqual([await queue.depth(), bodies(await queue.parked())], [0, [1]]);
});

Deno.test("leaving a loop gives back the rest, and what it didn't acknowledge", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, 10);
  for await (const delivery of queue.consume()) {
    if (delivery.body !== 1) delivery.ack();
    if (delivery.body === 3) break;
  }
  assert.deepEqual(await givenBack(queue, 7), [1, ...numbers(6, 4)]);
});

Deno.test("a throw in a loop gives back the delivery in hand", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, 5);
  await assert.rejects(async () => {
    for await (const delivery of queue.consume()) {
      if (delivery.body === 2) throw new Error("database is down");
      delivery.ack();
    }
  }, /database is down/);
  assert.deepEqual(await givenBack(queue, 3), [2, 3, 4]);
});

Deno.test("leaving a loop over listen() removes its queue", async () => {
  await using bus = await open();
  const ticks = bus.fanout(unique("ticks"));
  const first = (async () => {
    for await (const message of ticks.listen()) return message.body;
  })();
  await bus.ready();
  await ticks.publish("hello");
  assert.equal(await first, "hello");
  await until(async () => !(await ticks.publish("anyone?")).routed);
});

const SOURCES = {
  "listen()": (_, ticks, options) => ticks.listen(options),
  "consume()": (_, ticks, options) => ticks.consume(unique("q"), options),
  async "read()"(bus, ticks, options) {
    const history = bus.stream(unique("history"));
    await ticks.bind(history);
    return history.read({ from: "first", ...options });
  },
};

for (const [name, sourceOf] of Object.entries(SOURCES)) {
  Deno.test(`a slow loop over ${name} leaves the backlog in the broker`, async () => {
    await using bus = await open();
    await using reader = await open();
    const ticks = bus.fanout(unique("ticks"));
    const options = { prefetch: 5, limit: 100 };
    const loop = slowLoop(await sourceOf(reader, reader.fanout(ticks.name), options));
    const fast = all(ticks.listen({ limit: 100 }));
    await reader.ready();
    // One at a time, since RabbitMQ 3.10 delivers a stream in whole chunks.
    for (const n of numbers(100)) await ticks.publish(n);
    await Promise.all([fast, loop.started]);
    const [{ received }] = reader.health().subscriptions;
    loop.free.open();
    assert.deepEqual(await loop.done, numbers(100));
    assert.ok(received <= 10, `${received} messages were received with a window of 5`);
  });

  Deno.test(`a waiting loop over ${name} ends at its signal, and when the bus closes`, async () => {
    await using bus = await open();
    const [ticks, stop] = [bus.fanout(unique("ticks")), new AbortController()];
    const stopped = Array.fromAsync(await sourceOf(bus, ticks, { signal: stop.signal }));
    const closed = Array.fromAsync(await sourceOf(bus, ticks, {}));
    await bus.ready();
    assert.equal(bus.stats().subscriptions, 2);
    stop.abort();
    assert.deepEqual(await stopped, []);
    await bus.close();
    assert.deepEqual(await closed, []);
  });
}

Deno.test("a subscription's error is thrown in its loop", async () => {
  await using bus = await open();
  await rejects(Array.fromAsync(bus.exchange(unique("missing")).listen()), "NOT_FOUND");
});

Deno.test("a loop over consume() goes on after a cut, and misses nothing", async () => {
  await using bus = await openBehindProxy();
  const queue = await queueOf(bus, 50);
  const done = new Set();
  for await (const delivery of queue.consume({ prefetch: 10 })) {
    if (done.size === 20 && bus.stats().reconnects === 0) {
      bus.proxy.cut();
      await until(() => bus.stats().reconnects > 0);
    }
    delivery.ack();
    if (done.add(delivery.body).size === 50) break;
  }
  assert.deepEqual(sorted(done), numbers(50));
});

Deno.test("a loop over read() goes on after a cut exactly where it was", async () => {
  await using bus = await openBehindProxy();
  const history = bus.stream(unique("history"));
  await fill(history, numbers(200));
  const got = [];
  for await (const message of history.read({ from: "first", follow: false, prefetch: 10 })) {
    if (got.push(message.body) !== 25) continue;
    bus.proxy.cut();
    await until(() => bus.stats().reconnects > 0);
  }
  assert.deepEqual(got, numbers(200));
});

Deno.test("a loop over listen() goes on after a cut, and the gap is reported", async () => {
  await using bus = await openBehindProxy();
  const ticks = bus.fanout(unique("ticks"));
  const loop = slowLoop(ticks.listen({ limit: 2 }));
  await bus.ready();
  await ticks.publish("before");
  await loop.started;
  bus.proxy.cut();
  loop.free.open();
  await until(() => bus.saw("gap").length > 0);
  await ticks.publish("after");
  assert.deepEqual(await loop.done, ["before", "after"]);
});
