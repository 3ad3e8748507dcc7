// What needs a broker of its own: a list of all that was declared, a new password, and kill -9.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { z } from "zod";
import { handle, json } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { all, bodies, collect, fill, gate, numbers } from "../support/helpers.ts";
import { rejects, sorted, takeFrom, until } from "../support/helpers.ts";
import { arrivals, offsets, serve } from "../support/patterns.ts";
import { privateBroker } from "../support/private_broker.ts";

const DAY = 86_400_000;
const broker = await privateBroker({ users: [{ name: "rotated", password: "first" }] });

/** The names of the broker's queues and exchanges. */
async function declared() {
  const list = (what) => broker.ctl(`list_${what}`, "name", "--silent");
  const [queues, exchanges] = await Promise.all([list("queues"), list("exchanges")]);
  const names = (text, kind) => text.split("\n").filter(Boolean).map((name) => `${kind} ${name}`);
  return new Set([...names(queues, "queue"), ...names(exchanges, "exchange")]);
}

/** RabbitMQ itself loses a quorum queue whose node is killed within a second of creating it. */
function queuesMature() {
  const declaredAt = Date.now();
  return until(() => Date.now() > declaredAt + 2000);
}

async function restart(bus, whileDown = () => {}) {
  await broker.kill();
  await until(() => bus.state === "reconnecting");
  await whileDown();
  await broker.start();
  await until(() => bus.state === "connected");
}

Deno.test("the patterns declare nothing until they are used, and replies nothing at all", async () => {
  const before = await declared();
  await using bus = await open({}, broker.url);
  const prices = bus.queue(unique("prices"), { type: "classic" });
  bus.stream(unique("history")).read({ from: "first" });
  bus.fanout(unique("later")).publisher({ delay: 1000 }).unsubscribe();
  await serve(bus, prices.consume(), () => "answer", { retryLater: [1000] });
  await prices.request("quote");
  {
    await using other = await otherClient(broker.url);
    other.sendToQueue(prices.name, Buffer.from("quote"), { replyTo: unique("gone") });
    await other.waitForConfirms();
  }
  await until(() => bus.stats().acknowledged === 2);
  await bus.close();
  assert.deepEqual([...(await declared()).difference(before)], [`queue ${prices.name}`]);
});

Deno.test("a hundred different delays, up to 30 days, need no more queues than a few", async () => {
  await using bus = await open({}, broker.url);
  const reminders = bus.topic(unique("reminders"));
  const got = arrivals(reminders.consume(unique("q"), { keys: "#" }));
  await bus.ready();
  const before = await declared();
  await reminders.publish("in a month", { key: "due", delay: 30 * DAY });
  const few = await declared();
  for (const name of few.difference(before)) assert.match(name, /^\w+ warren\.delay\./);

  await Promise.all(
    numbers(100, 1).map((n) => {
      return reminders.publish("much later", { key: `due.${n}`, delay: 600_000 + n * 25_000_001 });
    }),
  );
  await reminders.publish("soon", { key: "due", delay: 2000 });
  await until(() => got.length > 0);
  const queues = (names) => [...names].filter((name) => name.startsWith("queue ")).sort();
  assert.deepEqual(queues(await declared()), queues(few));
  assert.deepEqual(bodies(got), ["soon"]);
});

Deno.test("a waiting queue that was deleted comes back, so that delays aren't cut short", async () => {
  await using bus = await open({}, broker.url), other = await otherClient(broker.url);
  const [jobs, others] = [bus.queue(unique("jobs")), bus.queue(unique("others"))];
  await jobs.publish("before", { delay: 1000 });
  await takeFrom(jobs, 1);
  await other.deleteQueue("warren.delay.2");
  await until(async () => {
    await others.publish("in use", { delay: 1000 });
    return await bus.queue("warren.delay.2").exists();
  });

  const start = Date.now();
  await jobs.publish("after", { delay: 2000 });
  assert.deepEqual(bodies(await takeFrom(jobs, 1)), ["after"]);
  assert.ok(Date.now() - start >= 2000);
});

Deno.test("delayed messages, and deliveries that wait for a retry, outlive kill -9", async () => {
  await using bus = await open({}, broker.url);
  const [reminders, emails] = [bus.topic(unique("reminders")), bus.queue(unique("emails"))];
  const got = arrivals(reminders.consume(unique("q"), { keys: "due.*" }));
  const failFirst = () => assert.ok(tries.length > 1);
  const tries = arrivals(emails.consume(), failFirst, { retryLater: [8000] });
  await emails.publish("hello");
  await until(() => tries.length === 1 && bus.health().subscriptions.every((s) => !s.unfinished));
  // The first is due while the broker is down, and the second after it is back.
  const delays = [1000, 10_000];
  for (const delay of delays) {
    await reminders.publish("makes the queues", { key: "unheard", delay });
  }
  await queuesMature();

  const start = Date.now();
  {
    await using publisher = await open({}, broker.url);
    for (const delay of delays) {
      await publisher.topic(reminders.name).publish(delay, { key: `due.${delay}`, delay });
    }
  }
  await restart(bus);

  await until(() => new Set(bodies(got)).size === 2 && tries.at(-1).at - tries[0].at >= 8000);
  for (const { body: delay, key, at } of got) {
    assert.equal(key, `due.${delay}`);
    assert.ok(at - start >= delay, `A delay of ${delay} ms ended after ${at - start}`);
  }
  assert.deepEqual([tries.at(-1).body, await emails.parked()], ["hello", []]);
});

Deno.test("kill -9 rejects a waiting request at once, and its worker answers again afterwards", async () => {
  await using worker = await open({}, broker.url);
  await using caller = await open({}, broker.url);
  const name = unique("prices");
  const [asked, restarted] = [[], gate()];
  await serve(worker, worker.queue(name).consume(), (m) => {
    asked.push(m.body);
    return restarted.then(() => m.body);
  });
  await queuesMature();
  const lost = rejects(caller.queue(name).request("first", { timeout: 120_000 }), "UNREACHABLE");
  await until(() => asked.length === 1);

  await restart(caller, () => lost);
  restarted.open();
  await until(() => asked.length === 2);
  assert.equal((await caller.queue(name).request("second")).body, "second");
  assert.deepEqual(asked, ["first", "first", "second"]);
  assert.deepEqual(await caller.queue(name).parked(), []);
});

Deno.test("after kill -9 a stream keeps its messages and binding, and readers their place", async () => {
  await using bus = await open({}, broker.url);
  const [ticks, history] = [bus.topic(unique("ticks")), bus.stream(unique("history"))];
  await ticks.bind(history, { keys: "fx.#" });
  await fill(ticks, numbers(500), { key: "fx.gbp" });
  const restarted = gate();
  const following = collect(history.read({ from: "first" }));
  const waiting = collect(history.read({ from: "next" }));
  const behind = collect(
    history.read({ from: "first", prefetch: 10 })
      .pipe(handle((m) => m.offset < 100 ? m : restarted.then(() => m))),
  );
  await bus.ready();
  await until(() => following.length === 500 && behind.length === 100);
  await queuesMature();

  await restart(bus);
  restarted.open();
  await fill(ticks, numbers(100, 500), { key: "fx.gbp" });
  const kept = await all(history.read({ from: "first", follow: false }));
  // A publish that the recovering stream refuses is sent again, so a body may be there twice.
  assert.deepEqual(sorted(new Set(bodies(kept))), numbers(600));
  const last = kept.at(-1).offset;
  await until(() => [following, waiting, behind].every((got) => got.at(-1)?.offset === last));
  assert.deepEqual(offsets(following), offsets(kept));
  assert.deepEqual(offsets(behind), offsets(kept));
  assert.deepEqual(offsets(waiting), offsets(kept).slice(500));
  assert.deepEqual(bus.saw("gap"), []);
});

Deno.test("after kill -9 a loop goes on with typed events that come through a bound exchange", async () => {
  await using bus = await open({}, broker.url);
  const events = { "order.paid": json(z.object({ n: z.number(), at: z.coerce.date() })) };
  const [orders, eu] = ["orders", "eu"].map((name) => bus.topic(unique(name), { events }));
  const queue = unique("billing");
  await orders.bind(eu, { keys: "order.#" });
  await eu.bind(queue, { keys: "order.paid" });
  const paid = numbers(40).map((n) => ({ n, at: new Date(n) }));
  await fill(orders, paid.slice(0, 20), { key: "order.paid" });
  await queuesMature();

  const got = new Map();
  for await (const delivery of eu.consume(queue, { keys: "order.paid", prefetch: 5 })) {
    if (got.size === 10 && bus.stats().reconnects === 0) {
      await restart(bus);
      await fill(orders, paid.slice(20), { key: "order.paid" });
    }
    delivery.ack();
    if (got.set(delivery.body.n, delivery.body).size === 40) break;
  }
  assert.deepEqual(numbers(40).map((n) => got.get(n)), paid);
});

Deno.test("a password that has changed is used after a closed connection, and after kill -9", async () => {
  let current = "first";
  await using bus = await open({ username: "rotated", password: () => current }, broker.url);
  const queue = bus.queue(unique("work"), { type: "classic" });
  const rotate = (password) => broker.ctl("change_password", "rotated", current = password);

  await rotate("second");
  await broker.ctl("close_all_connections", "rotation");
  await until(() => bus.stats().reconnects > 0 && bus.state === "connected");
  await queue.publish("after the rotation");
  assert.deepEqual(bodies(await takeFrom(queue, 1)), ["after the rotation"]);

  // The broker loads its users again as it starts, with their first passwords.
  await restart(bus, () => current = "first");
  await queue.publish("after the restart");
  await until(async () => (await takeFrom(queue, 1))[0].body === "after the restart");
});
