import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { open, otherClient, unique } from "../support/broker.ts";
import { bodies, fill, numbers, rejects, sorted, takeFrom, until } from "../support/helpers.ts";
import { arrivals, openBehindProxy } from "../support/patterns.ts";

const DAY = 86_400_000;
/** The two seconds that are promised, and one for a busy machine. */
const LATENESS = 3000;

Deno.test("delayed messages outlive their publisher, on time, and short ones overtake", async () => {
  await using bus = await open();
  const name = unique("reminders");
  const got = arrivals(bus.topic(name).consume(unique("q"), { keys: "#" }));
  await bus.ready();

  const sent = new Map();
  {
    await using publisher = await open();
    for (const delay of [3100, 0, 1, 999, 1000, 1001, 1900]) {
      const start = Date.now();
      await publisher.topic(name).publish(delay, { key: "due", delay });
      sent.set(delay, { start, confirmed: Date.now() });
    }
  }

  await until(() => got.length === sent.size);
  assert.deepEqual(sorted(bodies(got)), sorted(sent.keys()));
  for (const { body: delay, at } of got) {
    const { start, confirmed } = sent.get(delay);
    assert.ok(at - start >= delay, `A delay of ${delay} ms ended after ${at - start}`);
    assert.ok(at - confirmed <= delay + LATENESS, `A delay of ${delay} ms took ${at - confirmed}`);
  }
  assert.ok(bodies(got).indexOf(1) < bodies(got).indexOf(3100));
});

Deno.test("a delayed message is routed, and arrives, as if it had just been published", async () => {
  await using bus = await open();
  const [orders, jobs] = [bus.topic(unique("orders")), bus.queue(unique("jobs"))];
  const regions = bus.exchange(unique("regions"), { type: "headers" });
  const keys = ["order.paid", "", "1.0.*.#", "k".repeat(255)];
  const everything = arrivals(orders.listen());
  const paid = arrivals(orders.consume(unique("paid"), { keys: "order.paid" }));
  const work = arrivals(jobs.consume());
  const europe = arrivals(regions.listen({ headers: { region: "eu" } }));
  await bus.ready();

  const options = { delay: 500, correlationId: "c1", headers: { region: "eu" } };
  await regions.publish("elsewhere", { ...options, headers: { region: "us" } });
  await regions.publish("here", options);
  await jobs.publish("job", { ...options, key: "urgent" });
  for (const key of keys) {
    await orders.publish({ key }, { ...options, key, id: `id ${key.length}` });
  }

  await until(() => everything.length === 4 && paid.length && work.length && europe.length);
  assert.deepEqual(everything.map((m) => m.key).sort(), keys.toSorted());
  for (const { body, id, exchange, key, headers, properties } of [...everything, ...paid]) {
    assert.deepEqual([body, id, exchange], [{ key }, `id ${key.length}`, orders.name]);
    assert.deepEqual([headers.region, properties.correlationId], ["eu", "c1"]);
  }
  assert.deepEqual(paid.map((m) => m.key), ["order.paid"]);
  assert.deepEqual(work.map((m) => [m.body, m.key]), [["job", "urgent"]]);
  assert.deepEqual(bodies(europe), ["here"]);
});

Deno.test("a publisher's delay holds back each message, and creates a missing work queue", async () => {
  await using bus = await open();
  const jobs = bus.queue(unique("jobs"));
  const start = Date.now();
  assert.equal((await fill(jobs, [1, 2, 3], { delay: 1000 })).published, 3);
  await until(async () => await jobs.depth() > 0);
  assert.ok(Date.now() - start >= 1000);
  assert.deepEqual(sorted(bodies(await takeFrom(jobs, 3))), [1, 2, 3]);
});

Deno.test("a delayed message can be forwarded with the same delay again", async () => {
  await using bus = await open();
  const jobs = bus.queue(unique("jobs"));
  const got = arrivals(jobs.consume(), (m) => got.length < 2 && jobs.publish(m, { delay: 500 }));
  const { id } = await jobs.publish("again", { delay: 500 });
  await until(() => got.length === 2);
  assert.deepEqual(got.map((m) => [m.id, m.body]), [[id, "again"], [id, "again"]]);
  assert.ok(got[1].at - got[0].at >= 500);
});

Deno.test("a delayed publish survives cuts while it declares and while it sends", async () => {
  await using bus = await open();
  await using publisher = await openBehindProxy();
  const name = unique("reminders");
  const got = arrivals(bus.topic(name).listen());
  await bus.ready();
  const cuts = publisher.proxy.cutAt("queue.declare")
    .then(() => publisher.proxy.cutAt("basic.publish"));
  const start = Date.now();
  await publisher.topic(name).publish("wake up", { key: "due", delay: 1000 });
  await cuts;
  await until(() => got.length > 0);
  assert.deepEqual([got[0].body, got[0].key], ["wake up", "due"]);
  assert.ok(got[0].at - start >= 1000);
});

Deno.test("a delay that is negative, no number or beyond 30 days is refused", async () => {
  await using bus = await open();
  const jobs = bus.queue(unique("jobs"));
  for (const delay of [-1, NaN, Infinity, "1000", 31 * DAY]) {
    await rejects(jobs.publish("job", { delay }), "INVALID_ARGUMENT", /delay/);
    assert.throws(() => jobs.publisher({ delay }), { code: "INVALID_ARGUMENT" });
  }
});

Deno.test("delays to a queue that was deleted and made anew arrive again", async () => {
  await using bus = await open(), other = await open();
  const jobs = bus.queue(unique("jobs"));
  await jobs.publish("before", { delay: 1000 });
  assert.deepEqual(bodies(await takeFrom(jobs, 1)), ["before"]);
  await other.queue(jobs.name).delete();
  await other.queue(jobs.name).publish("made anew");
  await jobs.publish("after", { delay: 1000 });
  assert.deepEqual(bodies(await takeFrom(jobs, 2)), ["made anew", "after"]);
});

Deno.test("the queues, exchanges and headers for delays are exactly those documented", async () => {
  await using bus = await open(), other = await otherClient();
  const jobs = bus.queue(unique("jobs"));
  await jobs.publish("declares them", { delay: 1 });
  const quorum = async (name, more) => {
    await other.checkQueue(name);
    await other.assertQueue(name, { arguments: { "x-queue-type": "quorum", ...more } });
  };
  await other.assertExchange("warren.delay.due", "headers");
  await quorum("warren.delay.sink", { "x-message-ttl": 0 });
  for (const seconds of numbers(22).map((n) => 2 ** n)) {
    const [name, lower] = [seconds, seconds > 1 ? seconds / 2 : "due"].map((it) =>
      `warren.delay.${it}`
    );
    await other.assertExchange(name, "headers", { alternateExchange: lower });
    await quorum(name, {
      "x-message-ttl": seconds * 1000,
      "x-dead-letter-exchange": lower,
      "x-dead-letter-strategy": "at-least-once",
      "x-overflow": "reject-publish",
    });
  }
  const exit = `warren.delay.queue.${jobs.name}`;
  await quorum(exit, {
    "x-message-ttl": 0,
    "x-dead-letter-exchange": "",
    "x-dead-letter-routing-key": jobs.name,
    "x-dead-letter-strategy": "at-least-once",
    "x-overflow": "reject-publish",
  });
  const headers = { "warren.delay.to": exit, "warren.delay.2": true };
  const sentAt = Date.now();
  other.publish("warren.delay.2097152", jobs.name, Buffer.from("by hand"), { headers });
  assert.deepEqual(bodies(await takeFrom(jobs, 2)).sort(), ["by hand", "declares them"]);
  assert.ok(Date.now() - sentAt >= 2000);
});

Deno.test("delayed messages that fall due for a full queue hold up no other target's", async () => {
  await using bus = await open();
  const full = bus.queue(unique("full"), { arguments: { "x-max-length": 2 } });
  const jobs = bus.queue(unique("jobs"));
  await fill(full, numbers(200), { delay: 1000 });
  await until(async () => await full.depth() >= 2);
  const got = arrivals(jobs.consume());
  const start = Date.now();
  await jobs.publish("on time", { delay: 1000 });
  await until(() => got.length > 0);
  assert.ok(got[0].at - start <= 1000 + LATENESS, `It took ${got[0].at - start} ms`);
  await bus.queue(`warren.delay.queue.${full.name}`).delete();
});

Deno.test("delayed messages reach a queue that was deleted, once its consumer has made it again", async () => {
  await using bus = await open(), worker = await open(), other = await otherClient();
  const name = unique("jobs");
  const got = arrivals(worker.queue(name).consume());
  await fill(bus.queue(name), numbers(5), { delay: 2000 });
  await other.deleteQueue(name);
  await until(() => got.length === 5);
  assert.deepEqual(sorted(bodies(got)), numbers(5));
});

Deno.test("delayed messages reach an exchange that was deleted, once a subscriber has made it again", async () => {
  await using bus = await open(), worker = await open(), other = await otherClient();
  const name = unique("news");
  await fill(bus.fanout(name), numbers(5), { delay: 2000 });
  await other.deleteExchange(name);
  const got = arrivals(worker.fanout(name).listen());
  await until(() => got.length === 5);
  assert.deepEqual(sorted(bodies(got)), numbers(5));
});
