import assert from "node:assert/strict";
import { handle } from "@warren/rx";
import { open, otherClient, unique } from "../../support/broker.ts";
import { all, bodies, collect, depthBecomes, fill, numbers } from "../../support/helpers.ts";
import { rejects, takeFrom, until } from "../../support/helpers.ts";
import { privateBroker } from "../../support/private_broker.ts";

const NOTHING = "^$";
const broker = await privateBroker({
  users: [
    { name: "reader", configure: NOTHING, write: NOTHING },
    { name: "writer", configure: NOTHING, read: NOTHING },
    { name: "listener", configure: "^amq\\.gen", write: "^amq\\.gen" },
    { name: "partner", write: "^public" },
    { name: "worker", configure: NOTHING, write: NOTHING },
  ],
});

const admin = () => open({}, broker.url);
const login = (username, options) => open({ username, password: "secret", ...options }, broker.url);

Deno.test("a user who may only read consumes an existing queue, and is refused the rest", async () => {
  await using owner = await admin(), bus = await login("reader");
  const [name, news] = [unique("work"), unique("news")];
  await fill(owner.queue(name), numbers(3));
  await owner.fanout(news).publish("makes the exchange");
  assert.deepEqual(bodies(await takeFrom(bus.queue(name), 3)), numbers(3));
  assert.deepEqual(await bus.queue(name).parked(), []);
  await rejects(bus.queue(name).publish("x"), "FORBIDDEN", /reader.*permissions/);
  await rejects(all(bus.fanout(news).listen()), "FORBIDDEN", /temporary queue/);
  await rejects(all(bus.queue(unique("new")).consume()), "FORBIDDEN", /create queue "new/);
  assert.deepEqual(bus.saw("disconnected"), []);
});

Deno.test("a user who may not bind is told so, and can consume the bound queue by name", async () => {
  await using owner = await admin(), bus = await login("reader");
  const [name, news] = [unique("audit"), unique("news")];
  await owner.topic(news).bind(name, { keys: "#" });
  await owner.topic(news).publish("kept", { key: "a" });
  await rejects(all(bus.topic(news).consume(name, { keys: "#" })), "FORBIDDEN", /bind queue/);
  assert.deepEqual(bodies(await takeFrom(bus.queue(name), 1)), ["kept"]);
});

Deno.test("a user who may only write publishes to what exists, and is refused the rest", async () => {
  await using owner = await admin(), bus = await login("writer");
  const [name, news] = [unique("work"), unique("news")];
  await owner.topic(news).bind(name, { keys: "#" });
  await bus.topic(news).publish(0, { key: "a" });
  await bus.exchange(news).publish(1, { key: "a" });
  await bus.queue(name).publish(2);
  await rejects(all(bus.queue(name).consume()), "FORBIDDEN", /consume from queue "work/);
  await rejects(bus.topic(unique("new")).publish("x"), "FORBIDDEN", /create exchange "new/);
  assert.deepEqual(bodies(await takeFrom(owner.queue(name), 3)), numbers(3));
});

Deno.test("listening needs no more than reading the exchange and a temporary queue", async () => {
  await using owner = await admin(), bus = await login("listener");
  const news = owner.fanout(unique("news"));
  await news.publish("makes the exchange");
  const got = all(bus.fanout(news.name).listen({ limit: 1 }));
  await bus.ready();
  await news.publish("heard");
  assert.deepEqual(bodies(await got), ["heard"]);
});

Deno.test("a message for a forbidden exchange fails alone", async () => {
  await using owner = await admin(), bus = await login("partner");
  const [allowed, forbidden] = [bus.fanout(unique("public")), bus.fanout(unique("private"))];
  const got = collect(owner.fanout(allowed.name).listen());
  await owner.ready();
  await allowed.publish(0);
  // Known to the bus, so that the next ones share a channel with their neighbours.
  await rejects(forbidden.publish("first"), "FORBIDDEN");
  await Promise.all(
    numbers(60, 1).flatMap((n) => [
      allowed.publish(n),
      n % 20 === 10 && rejects(forbidden.publish("x"), "FORBIDDEN", /private.*permissions/),
    ]),
  );
  await until(() => new Set(bodies(got)).size === 61);
  assert.deepEqual([...new Set(bodies(got))], numbers(61));
  assert.deepEqual(bus.saw("disconnected"), []);
});

Deno.test("a message that may not be parked goes back to its queue at close", async () => {
  await using owner = await admin();
  const bus = await login("reader");
  const queue = owner.queue(unique("work"));
  await queue.publish("bad");
  bus.queue(queue.name).consume().pipe(handle((m) => m.park("no good"))).subscribe();
  await until(() => bus.saw("stalled").length === 1);
  await bus.close();
  await depthBecomes(queue, 1);
  assert.deepEqual(await queue.parked(), []);
});

Deno.test("forbidden parking is reported, holds up nothing, and succeeds once allowed", async () => {
  await using owner = await admin(), other = await otherClient(broker.url);
  await using bus = await login("worker");
  // The first has a parked queue that the user may not write to; the second has none yet.
  const queues = [owner.queue(unique("own")), owner.queue(unique("adopted"))];
  await other.assertQueue(queues[1].name);
  for (const queue of queues) {
    await fill(queue, ["bad", "good"]);
    bus.queue(queue.name).consume()
      .pipe(handle((m) => assert.equal(m.body, "good"), { attempts: 1 })).subscribe();
  }
  await until(() => bus.saw("stalled").length === 2 && bus.stats().acknowledged === 2);
  for (const { message } of bus.saw("stalled")) {
    assert.match(message, /can't be parked.*stays unacknowledged.*permissions/);
  }
  assert.equal(bus.stats().parked, 0);

  await broker.ctl("set_permissions", "worker", ".*", ".*", ".*");
  await until(() => bus.stats().parked === 2);
  assert.equal(bus.stats().received, 4);
  await bus.close();
  for (const queue of queues) {
    assert.deepEqual([bodies(await queue.parked()), await queue.depth()], [["bad"], 0]);
  }
});
