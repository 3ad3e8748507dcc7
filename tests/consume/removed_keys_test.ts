import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { handle } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { all, bodies, collect, numbers, takeFrom, until } from "../support/helpers.ts";

const OLD_KEYS = ["order.paid", "order.cancelled"];

/** Publishes a message with each key, which is also its body. */
async function publishKeys(exchange, keys) {
  for (const key of keys) await exchange.publish(key, { key });
}

/** Subscribes, and gives the array that the bodies of handled messages go into. */
function work(exchange, queue, keys) {
  return collect(exchange.consume(queue, { keys }).pipe(handle((m) => m.body)));
}

for (const type of ["topic", "direct"]) {
  Deno.test(`a key that a ${type} subscription has dropped is parked, with the unbind to run`, async () => {
    await using bus = await open();
    const orders = bus.exchange(unique("orders"), { type });
    const shipping = bus.queue(unique("shipping"));
    await orders.bind(shipping.name, { keys: OLD_KEYS });
    const shipped = work(orders, shipping.name, "order.paid");
    await publishKeys(orders, ["order.cancelled", "order.paid"]);
    await until(() => shipped.includes("order.paid"));
    assert.deepEqual(shipped, ["order.paid"]);
    await until(() => bus.stats().parked === 1);
    const [parked] = await shipping.parked();
    assert.deepEqual([parked.key, parked.exchange], ["order.cancelled", orders.name]);
    assert.match(parked.reason, /unbind/);
    assert.match(parked.reason, /order\.cancelled/);

    await orders.unbind(shipping.name, { keys: "order.cancelled" });
    assert.equal((await orders.publish("x", { key: "order.cancelled" })).routed, false);
  });
}

Deno.test("a rolling deploy that adds a key loses none of its messages", async () => {
  await using older = await open(), newer = await open();
  const [exchange, queue] = [unique("orders"), unique("shipping")];
  const byOlder = work(older.topic(exchange), queue, "order.paid");
  const byNewer = work(newer.topic(exchange), queue, ["order.paid", "order.returned"]);
  await Promise.all([older.ready(), newer.ready()]);
  for (const n of numbers(20)) await newer.topic(exchange).publish(n, { key: "order.returned" });
  await until(() => byOlder.length + byNewer.length + older.stats().parked === 20);
  assert.deepEqual(byOlder, []);
  await older.close();
  await newer.queue(queue).unpark();
  await until(() => byNewer.length === 20);
  assert.deepEqual(new Set(byNewer), new Set(numbers(20)));
});

Deno.test("a message that is parked for its key doesn't count toward the limit", async () => {
  await using bus = await open();
  const [orders, queue] = [bus.topic(unique("orders")), unique("shipping")];
  await orders.bind(queue, { keys: OLD_KEYS });
  await publishKeys(orders, ["order.cancelled", "order.paid", "order.cancelled", "order.paid"]);
  const source = orders.consume(queue, { keys: "order.paid", limit: 2 });
  assert.deepEqual(await all(source.pipe(handle((m) => m.body))), ["order.paid", "order.paid"]);
});

Deno.test("consuming the queue by name takes every key", async () => {
  await using bus = await open();
  const [orders, shipping] = [bus.topic(unique("orders")), bus.queue(unique("shipping"))];
  await orders.bind(shipping.name, { keys: OLD_KEYS });
  await publishKeys(orders, OLD_KEYS);
  assert.deepEqual(bodies(await takeFrom(shipping, 2)), OLD_KEYS);
  assert.deepEqual(await shipping.parked(), []);
});

Deno.test("what comes from another exchange, straight to the queue or by CC is handled", async () => {
  await using bus = await open(), other = await otherClient();
  const [orders, returns] = [bus.topic(unique("orders")), bus.topic(unique("returns"))];
  const shipping = bus.queue(unique("shipping"));
  await returns.bind(shipping.name, { keys: "#" });
  const shipped = work(orders, shipping.name, "order.paid");
  await bus.ready();
  await returns.publish("returned", { key: "parcel.returned" });
  await shipping.publish("by hand");
  other.publish(orders.name, "invoice.sent", Buffer.from("copied"), { CC: ["order.paid"] });
  await until(() => shipped.length + bus.stats().parked === 3);
  assert.deepEqual(shipped, ["returned", "by hand", "copied"]);
});

Deno.test("a subscription handles exactly the keys that the broker matches to its pattern", async () => {
  await using bus = await open();
  const events = bus.topic(unique("events"));
  const keys = ["", "a", "b", "a.b", "a.", ".b", "a..b", "a.x.b", "a.x.y.b", "ab", "a+", "a\nb"];
  const patterns = ["*", "a.*", "a.#", "#.b", "a.#.b", "*.*", "#.*.#", "a+", "a*", ""];
  const subscriptions = [];
  for (const pattern of patterns) {
    const queue = unique("matcher");
    await events.bind(queue, { keys: "#" });
    const routed = collect(events.listen({ keys: [pattern, "end"] }));
    subscriptions.push({ pattern, routed, handled: work(events, queue, [pattern, "end"]) });
  }
  await publishKeys(events, [...keys, "end"]);
  for (const { pattern, routed, handled } of subscriptions) {
    await until(() => handled.includes("end") && bodies(routed).includes("end"));
    assert.deepEqual({ pattern, keys: handled }, { pattern, keys: bodies(routed) });
  }
});
