import assert from "node:assert/strict";
import { filter, firstValueFrom, map, merge } from "rxjs";
import { handle, json } from "@warren/rx";
import { open, otherClient, port, unique, url } from "../support/broker.ts";
import { all, bodies, collect, depthBecomes, fill, numbers } from "../support/helpers.ts";
import { rejects, sorted, takeFrom, until } from "../support/helpers.ts";
import { program } from "../support/process.ts";
import { startProxy } from "../support/proxy.ts";
import { startWiretap } from "../support/wiretap.ts";

Deno.test("three subscribers each get their own copy", async () => {
  const name = unique("news");
  await using a = await open(), b = await open(), c = await open(), sender = await open();
  const copies = [a, b, c].map((bus) => all(bus.fanout(name).listen({ limit: 2 })));
  await Promise.all([a.ready(), b.ready(), c.ready()]);
  await fill(sender.fanout(name), ["one", "two"]);
  for (const copy of copies) assert.deepEqual(bodies(await copy), ["one", "two"]);
});

Deno.test("a publish right after subscribing is never missed", async () => {
  await using bus = await open();
  const news = bus.fanout(unique("news"));
  for (const n of numbers(20)) {
    const next = firstValueFrom(news.listen());
    await news.publish(n);
    assert.equal((await next).body, n);
  }
});

Deno.test("a temporary queue goes when its subscriber does", async () => {
  await using bus = await open();
  const news = bus.fanout(unique("news"));
  const subscription = news.listen().subscribe();
  assert.equal((await news.publish("heard")).routed, true);
  subscription.unsubscribe();
  await until(async () => !(await news.publish("unheard")).routed);
  await until(() => bus.stats().subscriptions === 0);
});

Deno.test("each topic binding gets exactly its share", async () => {
  await using bus = await open();
  const events = bus.topic("product-events");
  const [created, any, deleted, everything] = ["product.created", "product.#", "product.deleted"]
    .map((key) => ({ keys: [key, "end"] })).concat([{}])
    .map((options) => collect(events.listen(options).pipe(map((m) => m.key))));
  const keys = ["product.created", "product.price.changed", "order.created", "product.deleted"];
  await fill(events, [...keys, "end"], { key: (body) => body });
  await until(() => [created, any, deleted, everything].every((got) => got.includes("end")));
  assert.deepEqual(created, ["product.created", "end"]);
  assert.deepEqual(any, ["product.created", "product.price.changed", "product.deleted", "end"]);
  assert.deepEqual(deleted, ["product.deleted", "end"]);
  assert.deepEqual(everything, [...keys, "end"]);
});

Deno.test("a direct exchange routes by exact key", async () => {
  await using bus = await open();
  const logs = bus.exchange(unique("logs"), { type: "direct" });
  const got = all(logs.listen({ keys: ["error", "warning"], limit: 2 }));
  const totals = await fill(logs, ["info", "error", "error.disk", "warning"], { key: (b) => b });
  assert.deepEqual(totals, { published: 4, unrouted: 2 });
  assert.deepEqual(bodies(await got), ["error", "warning"]);
});

Deno.test("a headers exchange matches all or any, also on names that start with x-", async () => {
  await using bus = await open();
  const files = bus.exchange(unique("files"), { type: "headers" });
  const headers = { format: "pdf", "x-tenant": 7 };
  const both = all(files.listen({ headers, limit: 1 }));
  const either = all(files.listen({ headers, match: "any", limit: 3 }));
  const sent = [{ format: "zip" }, { format: "pdf" }, { "x-tenant": 7 }, headers];
  await fill(files, sent, { headers: (body) => body });
  assert.deepEqual(bodies(await both), [headers]);
  assert.deepEqual(bodies(await either), sent.slice(1));
});

Deno.test("bindings that the broker would ignore are refused", async () => {
  await using bus = await open();
  const name = unique("news");
  assert.throws(() => bus.fanout(name).listen({ keys: "sport.#" }), /fanout exchange, which ign/);
  assert.throws(() => bus.topic(name).consume("q"), /without keys/);
  assert.throws(() => bus.topic(name).listen({ keys: [] }), /empty list/);
  assert.throws(() => bus.topic(name).listen({ headers: { a: 1 } }), /by headers/);
  await bus.fanout(name).publish("creates it");
  await rejects(all(bus.exchange(name).listen({ keys: "sport.#" })), "INVALID_ARGUMENT", /fanout/);
});

Deno.test("a durable subscription gets what was published while it was down", async () => {
  const [name, queue] = [unique("orders"), unique("billing")];
  await using sender = await open();
  {
    await using bus = await open();
    bus.topic(name).consume(queue, { keys: "order.*" }).pipe(handle(() => {})).subscribe();
    await bus.ready();
  }
  await fill(sender.topic(name), [1, 2, 3], { key: "order.paid" });
  await using bus = await open();
  const source = bus.topic(name).consume(queue, { keys: "order.*", limit: 3 });
  assert.deepEqual(await all(source.pipe(handle((m) => m.body))), [1, 2, 3]);
});

Deno.test("two workers share a queue, and a killed worker's message goes to the other", async () => {
  await using bus = await open();
  const hello = bus.queue(unique("hello"));
  await using stuck = program("worker", url, hello.name, 600_000, 1);
  await using quick = program("worker", url, hello.name, 0, 1);
  await until(() => stuck.out.includes("ready") && quick.out.includes("ready"));
  await fill(hello, numbers(6));
  const finished = () => [...quick.out.matchAll(/finished (\d)/g)].map(([, n]) => Number(n));
  await until(() => finished().length === 5 && stuck.out.includes("started"));
  await stuck.kill();
  await until(() => finished().length === 6);
  assert.deepEqual(sorted(finished()), numbers(6));
  assert.match(stuck.out, new RegExp(`started ${finished()[5]}`));
});

Deno.test("stock merge, filter and map carry ten times the window into a publisher", async () => {
  await using bus = await open();
  const [a, b, c] = ["a", "b", "c"].map((name) => bus.fanout(unique(name), { codec: json() }));
  const got = all(c.listen({ limit: 2560 }));
  merge(a.listen(), b.listen())
    .pipe(filter((m) => m.body % 2 === 0), map((m) => m.body / 2))
    .subscribe(c.publisher());
  await Promise.all([fill(a, numbers(2560)), fill(b, numbers(2560, 2560))]);
  assert.deepEqual(sorted(bodies(await got)), numbers(2560));
});

Deno.test("maxLength keeps the newest of a temporary subscription's backlog", async () => {
  await using bus = await open();
  const news = bus.fanout(unique("news"));
  const { promise, resolve } = Promise.withResolvers();
  const source = news.listen({ prefetch: 1, maxLength: 2, limit: 3 });
  const got = all(source.pipe(handle((m) => promise.then(() => m.body))));
  await fill(news, numbers(10));
  resolve();
  assert.deepEqual(await got, [0, 8, 9]);
});

Deno.test("bind collects messages, unbind stops that, and delete removes", async () => {
  await using bus = await open();
  const orders = bus.topic(unique("orders"));
  const audit = bus.queue(unique("audit"));
  await orders.bind(audit.name, { keys: ["a", "b"] });
  await orders.unbind(audit.name, { keys: "b" });
  assert.deepEqual(await fill(orders, ["a", "b"], { key: (b) => b }), {
    published: 2,
    unrouted: 1,
  });
  await depthBecomes(audit, 1);
  await orders.delete();
  await rejects(bus.exchange(orders.name).publish("x"), "NOT_FOUND", /no exchange/);
  await audit.delete();
  await rejects(audit.depth(), "NOT_FOUND");
  await rejects(bus.queue(`${audit.name}.parked`).depth(), "NOT_FOUND");
});

Deno.test("looking at a queue never creates it", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("misspelt"));
  await rejects(queue.parked(), "NOT_FOUND", /no queue "misspelt/);
  await rejects(queue.unpark(), "NOT_FOUND");
  await rejects(queue.depth(), "NOT_FOUND");
  await rejects(bus.queue(`${queue.name}.parked`).depth(), "NOT_FOUND");
});

Deno.test("the queues that Warren declares have exactly the documented arguments", async () => {
  await using bus = await open(), other = await otherClient();
  const [name, classic] = [unique("jobs"), unique("classic")];
  await bus.queue(name).publish("x");
  await bus.queue(classic, { type: "classic" }).publish("x");
  await other.assertQueue(classic);
  await other.assertQueue(name, {
    arguments: {
      "x-queue-type": "quorum",
      "x-delivery-limit": 1000,
      "x-dead-letter-exchange": "",
      "x-dead-letter-routing-key": `${name}.parked`,
      "x-dead-letter-strategy": "at-least-once",
      "x-overflow": "reject-publish",
    },
  });
  const unlimited = { "x-queue-type": "quorum", "x-delivery-limit": 2 ** 31 - 1 };
  const parked = { arguments: { ...unlimited, "x-overflow": "reject-publish" } };
  assert.equal((await other.checkQueue(`${name}.parked`)).messageCount, 0);
  await other.assertQueue(`${name}.parked`, parked);
});

Deno.test("what exists is adopted, unless it contradicts what was asked for", async () => {
  await using bus = await open(), other = await otherClient();
  const [exchange, queue, quorum] = [unique("x"), unique("q"), unique("quorum")];
  await other.assertExchange(exchange, "topic", { durable: false, alternateExchange: "spare" });
  await other.assertQueue(queue, { durable: false, messageTtl: 60_000, maxLength: 50 });
  await bus.queue(quorum, { deliveryLimit: 5, singleActive: true }).publish(0);

  await bus.topic(exchange).bind(queue, { keys: "#" });
  await bus.exchange(exchange, { createAs: "fanout" }).publish(1, { key: "k" });
  await bus.queue(queue, { type: "classic", arguments: { "x-max-length": 50 } }).publish(2);
  await bus.queue(quorum, { singleActive: true }).publish(3);
  assert.deepEqual(bodies(await takeFrom(bus.queue(queue), 2)), [1, 2]);
  assert.match(bus.saw("warning")[0].message, /is not durable/);

  await rejects(bus.fanout(exchange).publish(1), "MISMATCH", /current is 'topic'/);
  for (
    const [name, options] of [
      [queue, { type: "quorum" }],
      [queue, { singleActive: true }],
      [queue, { arguments: { "x-max-length": 51 } }],
      [quorum, { deliveryLimit: 6 }],
      [quorum, { type: "classic" }],
      [quorum, { singleActive: false }],
    ]
  ) await rejects(all(bus.queue(name, options).consume()), "MISMATCH", /other settings/);
});

Deno.test("the broker's own amq.* exchanges can be used", async () => {
  await using bus = await open();
  const key = unique("key");
  const got = firstValueFrom(bus.topic("amq.topic").listen({ keys: key }));
  await bus.exchange("amq.topic").publish("hi", { key });
  assert.equal((await got).body, "hi");
  await rejects(bus.topic("amq.mine").publish("hi"), "FORBIDDEN", /reserved/);
});

Deno.test("a subscription that fails makes ready() reject, and holds up no publish", async () => {
  await using bus = await open();
  const name = unique("news");
  await bus.fanout(name).publish("creates it");
  const failed = rejects(all(bus.topic(name).listen()), "MISMATCH");
  await rejects(bus.ready(), "MISMATCH");
  assert.equal((await bus.fanout(name).publish("x")).routed, false);
  await failed;
});

Deno.test("a listener that leaves before it is bound leaves no queue behind", async () => {
  await using bus = await open();
  const exchange = bus.fanout(unique("news"));
  for (const ms of numbers(8)) {
    const subscription = exchange.listen().subscribe();
    await new Promise((resolve) => setTimeout(resolve, ms));
    subscription.unsubscribe();
  }
  await until(() => bus.stats().subscriptions === 0);
  await until(async () => !(await exchange.publish("anyone?")).routed);
  assert.deepEqual(bus.seen, []);
});

for (const method of ["queue.declare", "queue.bind", "basic.qos", "basic.consume"]) {
  Deno.test(`a listener that leaves during ${method} leaves no queue behind`, async () => {
    await using proxy = await startProxy(port);
    await using tap = await startWiretap(Number(new URL(proxy.url).port));
    await using bus = await open({}, tap.url);
    const exchange = bus.fanout(unique("news"));
    proxy.delay(25);
    const subscription = exchange.listen().subscribe();
    await until(() => tap.sentOf(method).length > 0);
    subscription.unsubscribe();
    await until(() => bus.stats().subscriptions === 0);
    await until(async () => !(await exchange.publish("anyone?")).routed, 5000);
    assert.deepEqual(bus.seen, []);
  });
}

Deno.test("a name with a line break, as read from a file, is the same as one without", async () => {
  await using bus = await open();
  const [exchange, queue] = [unique("news"), unique("work")];
  await bus.fanout(`${exchange}\r\n`).bind(`${queue}\r`);
  await bus.fanout(`${exchange}\r`).publish("routed");
  await bus.queue(`${queue}\n`).publish("direct");
  assert.deepEqual(bodies(await takeFrom(bus.queue(queue), 2)), ["routed", "direct"]);
});

Deno.test("limit takes all that it asks for from an auto-delete queue", async () => {
  await using bus = await open(), other = await otherClient();
  const { queue: name } = await other.assertQueue(unique("theirs"), { autoDelete: true });
  for (const n of numbers(50)) await bus.queue(name).publish(n);
  assert.deepEqual(bodies(await takeFrom(bus.queue(name), 50)), numbers(50));
});
