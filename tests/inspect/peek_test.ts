import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { setTimeout as sleep } from "node:timers/promises";
import { json } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { bodies, depthBecomes, fill, numbers, rejects } from "../support/helpers.ts";
import { takeFrom, until } from "../support/helpers.ts";
import { drain, fillForeign, fillParked, isOnBroker, QUORUM } from "../support/queues.ts";
import { olderThan } from "../support/version.ts";

const ownQueues = {
  "Warren's quorum queue": {},
  "Warren's classic queue": { type: "classic" },
};

for (const [kind, settings] of Object.entries(ownQueues)) {
  Deno.test(`peeking at ${kind} takes nothing and keeps the order`, async () => {
    await using bus = await open(), onCall = await open();
    const name = unique("work");
    await fill(bus.queue(name, settings), numbers(40));
    // Whoever looks knows the queue's name, and none of its settings.
    const queue = onCall.queue(name);
    assert.deepEqual(bodies(await queue.peek()), numbers(10));
    for (const limit of [3, 35, 1, 100, 10, 2, 40]) {
      assert.deepEqual(bodies(await queue.peek({ limit })), numbers(Math.min(limit, 40)));
    }
    await depthBecomes(queue, 40);
    assert.deepEqual(bodies(await takeFrom(queue, 40)), numbers(40));
    assert.deepEqual(await queue.parked(), []);
  });
}

for (const [kind, settings] of [["classic", {}], ["auto-delete", { autoDelete: true }]]) {
  Deno.test(`peeking 25 times at another team's ${kind} queue leaves it as it was`, async () => {
    await using bus = await open(), owner = await otherClient();
    const queue = bus.queue(unique("theirs"));
    await fillForeign(owner, queue.name, numbers(5), settings);
    for (const _ of numbers(25)) {
      assert.deepEqual(bodies(await queue.peek({ limit: 3 })), [0, 1, 2]);
    }
    await depthBecomes(queue, 5);
    assert.deepEqual(await drain(owner, queue.name), numbers(5));
    assert.equal(await isOnBroker("Queue", `${queue.name}.parked`), false);
  });
}

Deno.test("peeking at another team's quorum queue is refused, and delivers nothing", async () => {
  await using bus = await open(), owner = await otherClient();
  for (const limit of [{}, { "x-delivery-limit": 2 }]) {
    const name = unique("theirs");
    await fillForeign(owner, name, numbers(3), { arguments: { ...QUORUM.arguments, ...limit } });
    await rejects(bus.queue(name).peek(), "REJECTED", /limit/);
    const first = await owner.get(name);
    assert.deepEqual([first.content.toString(), first.fields.redelivered], ["0", false]);
    assert.equal(await isOnBroker("Queue", `${name}.parked`), false);
  }
});

Deno.test("a peeked message has its key, id and headers, and can't be settled", async () => {
  await using bus = await open();
  const [orders, queue] = [bus.topic(unique("orders")), bus.queue(unique("billing"))];
  await orders.bind(queue.name, { keys: "#" });
  assert.deepEqual(await queue.peek(), []);
  const { id } = await orders.publish({ n: 1 }, { key: "order.paid", headers: { shop: "eu" } });
  const describe = (m) => [m.body, m.id, m.exchange, m.key, m.headers.shop];
  const expected = [{ n: 1 }, id, orders.name, "order.paid", "eu"];
  const [peeked] = await queue.peek();
  assert.deepEqual([describe(peeked), peeked.ack], [expected, undefined]);
  assert.deepEqual(describe((await takeFrom(queue, 1))[0]), expected);
});

Deno.test("a body that can't be decoded is shown by peek, and stays where it is", async () => {
  await using bus = await open(), other = await otherClient();
  const queue = bus.queue(unique("work"), { codec: json() });
  await queue.publish(1);
  other.sendToQueue(queue.name, Buffer.from("{"), { contentType: "application/json" });
  await other.waitForConfirms();
  const peeked = await queue.peek();
  assert.deepEqual(peeked.map((m) => Buffer.from(m.bytes).toString()), ["1", "{"]);
  await depthBecomes(queue, 2);
  assert.deepEqual(await queue.parked(), []);
});

Deno.test("peeks that overlap each see the same messages", async () => {
  await using bus = await open();
  const name = unique("work");
  await fill(bus.queue(name), numbers(15));
  const looks = await Promise.all(numbers(3).map(() => bus.queue(name).peek()));
  assert.deepEqual(looks.map(bodies), Array(3).fill(numbers(10)));
});

Deno.test("info counts the messages that wait, the consumers and the parked", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fillParked(bus, queue, numbers(2));
  await fill(queue, numbers(5));
  assert.deepEqual(await queue.info(), { messages: 5, consumers: 0, parked: 2 });
  await using worker = await otherClient();
  await worker.prefetch(1);
  await new Promise((delivered) => worker.consume(queue.name, delivered));
  assert.deepEqual(await queue.info(), { messages: 4, consumers: 1, parked: 2 });
});

Deno.test("info on another team's queue creates no parked queue", async () => {
  await using bus = await open(), owner = await otherClient();
  const name = unique("theirs");
  await fillForeign(owner, name, numbers(3), QUORUM);
  assert.deepEqual(await bus.queue(name).info(), { messages: 3, consumers: 0, parked: 0 });
  assert.equal(await isOnBroker("Queue", `${name}.parked`), false);
});

Deno.test("looking at a mistyped name says that it is missing, and creates nothing", async () => {
  await using bus = await open();
  const name = unique("work.dql");
  const [queue, exchange] = [bus.queue(name), bus.topic(name)];
  for (const look of ["peek", "info", "parked", "discard", "unpark"]) {
    await rejects(queue[look](), "NOT_FOUND", /work\.dql/);
  }
  assert.deepEqual([await queue.exists(), await exchange.exists()], [false, false]);
  for (const it of [["Queue", name], ["Queue", `${name}.parked`], ["Exchange", name]]) {
    assert.equal(await isOnBroker(...it), false);
  }
  await exchange.bind(name, { keys: "#" });
  assert.deepEqual([await queue.exists(), await exchange.exists()], [true, true]);
});

// From RabbitMQ 4.3, the nack that ends a peek doesn't count as a delivery.
const peeksCount = olderThan("4.3");

Deno.test("peeking past a queue's delivery limit parks what was looked at, and loses nothing", {
  ignore: !peeksCount,
}, async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"), { deliveryLimit: 100 });
  await fill(queue, numbers(5));
  for (const _ of numbers(101)) assert.deepEqual(bodies(await queue.peek({ limit: 2 })), [0, 1]);
  await depthBecomes(bus.queue(`${queue.name}.parked`), 2);
  assert.deepEqual(bodies(await queue.parked()), [0, 1]);
  assert.deepEqual(bodies(await takeFrom(queue, 3)), [2, 3, 4]);
});

Deno.test("a message that is peeked at again and again still expires", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await queue.publish("short-lived", { ttl: 500 });
  assert.equal((await queue.peek()).length, 1);
  await until(async () => (await sleep(150), (await queue.peek()).length === 0), 5000);
  assert.equal((await until(async () => (await queue.parked())[0])).reason, "expired");
});

Deno.test("force looks at another team's quorum queue, and uses one delivery of what it shows", async () => {
  await using bus = await open(), owner = await otherClient();
  const queue = bus.queue(unique("theirs"));
  await fillForeign(owner, queue.name, numbers(50), QUORUM);
  await rejects(queue.peek(), "REJECTED", /force: true.*--force.*one delivery of each message/);
  assert.deepEqual(bodies(await queue.peek({ limit: 40, force: true })), numbers(40));
  const left = await takeFrom(queue, 50);
  assert.deepEqual(bodies(left), numbers(50));
  const counts = left.map((m) => m.headers["x-delivery-count"] ?? 0);
  assert.deepEqual(counts, numbers(50).map((n) => Number(peeksCount && n < 40)));
});

Deno.test("forced looks past a queue's delivery limit lose no message and no place", async () => {
  await using bus = await open(), owner = await otherClient();
  const queue = bus.queue(unique("theirs"));
  const args = { ...QUORUM.arguments, "x-delivery-limit": 2 };
  await fillForeign(owner, queue.name, numbers(9), { arguments: args });
  for (const _ of numbers(7)) {
    assert.deepEqual(bodies(await queue.peek({ limit: 3, force: true })), [0, 1, 2]);
  }
  assert.deepEqual(await drain(owner, queue.name), numbers(9));
});

Deno.test("peeking at a queue whose delivery limit is small is refused, with the reason", async () => {
  await using bus = await open(), onCall = await open();
  const queue = bus.queue(unique("work"), { deliveryLimit: 3 });
  await queue.publish("untouched");
  await rejects(onCall.queue(queue.name).peek(), "REJECTED", /delivery limit is only 3/);
  assert.equal((await takeFrom(queue, 1))[0].redelivered, false);
});

Deno.test("peeking again and again while messages arrive keeps their order", async () => {
  await using bus = await open(), onCall = await open();
  const queue = bus.queue(unique("work"));
  let [count, looking] = [50, true];
  await fill(queue, numbers(count));
  const publishing = (async () => {
    while (looking) await queue.publish(count++);
  })();
  for (const _ of numbers(5)) await onCall.queue(queue.name).peek();
  looking = false;
  await publishing;
  assert.deepEqual(bodies(await takeFrom(queue, count)), numbers(count));
});

Deno.test("a forced peek doesn't wait for its turn at a single active consumer's queue", async () => {
  await using bus = await open(), other = await otherClient();
  const name = unique("theirs");
  const settings = { "x-queue-type": "quorum", "x-single-active-consumer": true };
  await fillForeign(other, name, numbers(3), { arguments: settings });
  await other.prefetch(1);
  await other.consume(name, () => {});
  await rejects(bus.queue(name).peek({ force: true }), "REJECTED", /single active/);
  assert.deepEqual(bus.saw("disconnected"), []);
});
