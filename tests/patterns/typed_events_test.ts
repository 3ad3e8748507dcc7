import assert from "node:assert/strict";
import { z } from "zod";
import { handle, json, text } from "@warren/rx";
import { open, unique } from "../support/broker.ts";
import { all, collect, fill, rejects, until } from "../support/helpers.ts";
import { arrivals, openBehindProxy } from "../support/patterns.ts";

const events = {
  "order.paid": json(z.object({ total: z.number(), at: z.coerce.date() })),
  "order.cancelled": json(z.object({ reason: z.string() })),
  "order.noted": text,
};
const PAID = ["order.paid", { total: 20, at: new Date("2030-01-31T12:00:00Z") }];
const CANCELLED = ["order.cancelled", { reason: "too late" }];
const NOTED = ["order.noted", '{"looks": "like JSON"}'];

const pairs = (messages) => messages.map(({ key, body }) => [key, body]);

async function publishAll(topic, list) {
  for (const [key, body] of list) await topic.publish(body, { key });
}

Deno.test("each event of a topic is encoded and decoded by the codec of its key", async () => {
  await using bus = await open();
  const orders = bus.topic(unique("orders"), { events });
  const heard = all(orders.listen({ limit: 3 }));
  const consumed = arrivals(orders.consume(unique("q"), { keys: ["order.paid", "order.noted"] }));
  await publishAll(orders, [PAID, CANCELLED, NOTED]);
  assert.deepEqual(pairs(await heard), [PAID, CANCELLED, NOTED]);
  await until(() => consumed.length === 2);
  assert.deepEqual(pairs(consumed), [PAID, NOTED]);
  const types = consumed.map((m) => m.properties.contentType);
  assert.deepEqual(types, ["application/json", "text/plain"]);
});

Deno.test("a body of another event, and a key with no codec, are not published", async () => {
  await using bus = await open();
  const orders = bus.topic(unique("orders"), { events });
  const heard = all(bus.topic(orders.name).listen({ limit: 1 }));
  await rejects(orders.publish(CANCELLED[1], { key: "order.paid" }), "UNENCODABLE", /total/);
  for (const key of ["order.lost", "constructor", undefined]) {
    await assert.rejects(orders.publish(CANCELLED[1], { key }), {
      name: "WarrenError",
      code: /^(UNENCODABLE|INVALID_ARGUMENT)$/,
    });
  }
  await publishAll(orders, [NOTED]);
  assert.deepEqual(pairs(await heard), [NOTED]);
});

Deno.test("a publisher's key function, or a forwarded message's key, chooses the codec", async () => {
  await using bus = await open();
  const [orders, audit] = ["orders", "audit"].map((name) => bus.topic(unique(name), { events }));
  const heard = all(audit.listen({ limit: 2 }));
  orders.consume(unique("relay"), { keys: "#" }).subscribe(audit.publisher());
  await bus.ready();
  const key = (body) => typeof body === "string" ? "order.noted" : "order.paid";
  await fill(orders, [PAID[1], NOTED[1]], { key });
  assert.deepEqual(pairs(await heard), [PAID, NOTED]);
});

Deno.test("a key with no codec, or a body that its codec refuses, is parked or skipped", async () => {
  await using bus = await open();
  const orders = bus.topic(unique("orders"), { events });
  const queue = bus.queue(unique("billing"));
  const heard = collect(orders.listen());
  const consumed = arrivals(orders.consume(queue.name, { keys: "#" }));
  await bus.ready();
  const strays = [["order.lost", PAID[1].total], ["toString", 1], ["order.paid", CANCELLED[1]]];
  await publishAll(bus.topic(orders.name), [...strays, CANCELLED]);

  await until(() => heard.length > 0 && consumed.length > 0 && bus.stats().parked === 3);
  assert.deepEqual([pairs(heard), pairs(consumed)], [[CANCELLED], [CANCELLED]]);
  assert.equal(bus.saw("skipped").length, 3);
  const parked = await queue.parked();
  assert.deepEqual(pairs(parked), strays);
  assert.match(parked[0].reason, /order\.lost/);
});

Deno.test("an event that is unparked is decoded by the key it was published with", async () => {
  await using bus = await open();
  const orders = bus.topic(unique("orders"), { events });
  const queue = bus.queue(unique("billing"));
  const failFirst = () => assert.ok(tries.length > 1);
  const tries = arrivals(orders.consume(queue.name, { keys: "#" }), failFirst, { attempts: 1 });
  await publishAll(orders, [PAID]);
  await until(() => bus.stats().parked === 1);
  await queue.unpark();
  await until(() => tries.length === 2);
  assert.deepEqual(pairs(tries), [PAID, PAID]);
});

Deno.test("events are resent and redelivered through cuts, each as its own type", async () => {
  await using bus = await openBehindProxy();
  const orders = bus.topic(unique("orders"), { events });
  const got = new Map();
  orders.consume(unique("q"), { keys: "#" }).pipe(handle((m) => {
    if (got.size === 0) bus.proxy.cut();
    got.set(m.key, m.body);
  })).subscribe();
  await bus.ready();
  const cut = bus.proxy.cutAt("basic.publish");
  await Promise.all([publishAll(orders, [PAID, CANCELLED, NOTED]), cut]);
  await until(() => got.size === 3);
  assert.deepEqual(got, new Map([PAID, CANCELLED, NOTED]));
});
