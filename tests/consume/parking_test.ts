import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { handle, handleBatch, json, mapBody, where } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { all, bodies, collect, depthBecomes, fill, numbers } from "../support/helpers.ts";
import { takeFrom, until } from "../support/helpers.ts";

async function parkAll(bus, queue, count) {
  const before = bus.stats().parked;
  await all(queue.consume({ limit: count }).pipe(handle((m) => m.park(`no ${m.body}`))));
  await until(() => bus.stats().parked === before + count && bus.stats().subscriptions === 0);
}

Deno.test("a failing and an undecodable message are parked once, and come back alone", async () => {
  await using bus = await open(), other = await otherClient();
  const orders = bus.topic(unique("orders"), { codec: json() });
  const billing = bus.queue(unique("billing"), { codec: json() });
  const bystander = collect(bus.topic(orders.name).listen());
  const tries = [];
  let broken = true;
  const got = collect(
    orders.consume(billing.name, { keys: "order.#" }).pipe(handle((m) => {
      tries.push(m.body);
      if (broken && m.body === "poison") throw new Error("cannot bill");
      return m;
    }, { backoff: 1 })),
  );
  await bus.ready();

  const properties = { messageId: "p", expiration: 60_000, userId: "guest", CC: ["order.copy"] };
  other.publish(orders.name, "order.paid", Buffer.from('"poison"'), properties);
  other.publish(orders.name, "order.odd", Buffer.from("{"), { messageId: "u" });
  other.publish(orders.name, "order.paid", Buffer.from('"fine"'));
  await until(() => got.length === 1 && bus.stats().parked === 2);
  assert.deepEqual(tries, ["poison", "poison", "poison", "fine"]);

  const parked = await billing.parked();
  const [poison, undecodable] = ["p", "u"].map((id) => parked.find((m) => m.id === id));
  assert.equal(parked.length, 2);
  const { "x-delivery-count": _, ...headers } = poison.headers;
  assert.deepEqual(headers, {
    "x-failure-time": poison.failedAt,
    "x-failure-stack": poison.stack,
    "x-failure-reason": "cannot bill",
    "x-failure-attempts": 3,
    "x-original-exchange": orders.name,
    "x-original-routing-key": "order.paid",
    "x-original-expiration": "60000",
    "x-original-user-id": "guest",
    "x-original-cc": ["order.copy"],
  });
  assert.deepEqual(poison.properties, { deliveryMode: 2 });
  assert.match(undecodable.reason, /Cannot decode/);
  assert.deepEqual(undecodable.body, new Uint8Array([123]));

  broken = false;
  assert.equal(await billing.unpark({ where: (m) => m.id === "p" }), 1);
  await until(() => got.length === 2);
  assert.deepEqual([got[1].body, got[1].key, got[1].exchange], [
    "poison",
    "order.paid",
    orders.name,
  ]);
  assert.equal(got[1].headers["x-failure-reason"], undefined);
  assert.equal(await billing.unpark(), 1);
  await until(() => bus.stats().parked === 3);
  assert.deepEqual((await billing.parked()).map((m) => m.key), ["order.odd"]);

  await orders.publish("end");
  await until(() => bystander.at(-1)?.body === "end");
  assert.equal(bystander.length, 4);
});

Deno.test("one bad row in a batch parks alone", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("rows"));
  await fill(queue, numbers(100));
  const written = await all(
    queue.consume({ limit: 100 }).pipe(handleBatch((batch) => {
      if (bodies(batch).includes(37)) throw new Error("bad row");
      return bodies(batch);
    }, { size: 50, backoff: 1 })),
  );
  assert.deepEqual(written.flat(), numbers(100).filter((n) => n !== 37));
  await until(() => bus.stats().parked === 1);
  assert.deepEqual(bodies(await queue.parked()), [37]);
});

Deno.test("a throw in where, mapBody, by or a later handler parks the original bytes", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fill(queue, numbers(5));
  const unless = (bad, n) => n === bad ? assert.fail(`no ${n}`) : n;
  const got = await all(
    queue.consume({ limit: 5 }).pipe(
      where((m) => unless(0, m.body) >= 0),
      mapBody((n) => unless(1, n) * 10),
      handle((m) => m.body, { by: (m) => unless(20, m.body) }),
      handle((n) => unless(30, n), { attempts: 1 }),
    ),
  );
  assert.deepEqual(got, [40]);
  await until(() => bus.stats().parked === 4);
  assert.deepEqual(bodies(await queue.parked()), [0, 1, 2, 3]);
});

Deno.test("looking at parked messages, however often, takes none and keeps their order", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fill(queue, numbers(5));
  await parkAll(bus, queue, 5);
  for (const i of numbers(25)) {
    assert.deepEqual(bodies(await queue.parked({ limit: 1 + i % 5 })), numbers(1 + i % 5));
  }
  assert.equal(await queue.unpark({ limit: 2, where: (m) => m.body % 2 === 0 }), 2);
  assert.deepEqual(bodies(await queue.parked()), [1, 3, 4]);
  assert.deepEqual(bodies(await takeFrom(queue, 2)), [0, 2]);
});

Deno.test("unpark returns only what was parked when it started", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fill(queue, numbers(300));
  queue.consume().pipe(handle((m) => m.park("again"))).subscribe();
  await until(() => bus.stats().parked === 300);
  assert.equal(await queue.unpark(), 300);
  await until(() => bus.stats().parked === 600);
  assert.equal((await queue.parked()).length, 300);
});

Deno.test("past its delivery limit the broker parks a message, and unpark restores its key", async () => {
  await using bus = await open();
  const orders = bus.topic(unique("orders"));
  const queue = bus.queue(unique("billing"));
  const looping = orders.consume(queue.name, { keys: "#", deliveryLimit: 3 })
    .subscribe((delivery) => delivery.requeue());
  await orders.publish("crashes", { key: "order.paid" });
  await depthBecomes(bus.queue(`${queue.name}.parked`), 1);
  looping.unsubscribe();
  const [parked] = await queue.parked();
  assert.deepEqual([parked.reason, parked.key], ["delivery_limit", "order.paid"]);
  await queue.unpark();
  const [back] = await takeFrom(queue, 1);
  assert.deepEqual([back.key, back.exchange, back.headers["x-death"]], [
    "order.paid",
    orders.name,
    undefined,
  ]);
});

Deno.test("an adopted queue gets a parked queue when it first needs one", async () => {
  await using bus = await open(), other = await otherClient();
  const queue = bus.queue(unique("adopted"));
  await other.assertQueue(queue.name);
  assert.deepEqual(await queue.parked(), []);
  await queue.publish("x".repeat(100_000));
  await parkAll(bus, queue, 1);
  assert.equal((await queue.parked())[0].reason.length, 1000);
  await queue.delete();
  assert.equal((await queue.parked()).length, 1);
});

Deno.test("looks at parked messages that overlap each see them all", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fill(queue, numbers(20));
  queue.consume({ limit: 20 }).subscribe((m) => m.park("by hand"));
  await until(() => bus.stats().parked === 20);
  const [a, b, count] = await Promise.all([queue.parked(), queue.parked(), queue.unpark()]);
  assert.deepEqual([a.length, b.length, count], [20, 20, 20]);
});
