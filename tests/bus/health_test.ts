import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { map } from "rxjs";
import { handle, json } from "@warren/rx";
import { open, port, unique } from "../support/broker.ts";
import { fail, observe, queueOf } from "../support/fates.ts";
import { healthOf } from "../support/health.ts";
import { all, gate, rejects, until } from "../support/helpers.ts";
import { startProxy } from "../support/proxy.ts";

Deno.test("health() counts each subscription's own messages, and survives JSON", async () => {
  await using bus = await open();
  assert.deepEqual(bus.health(), { ok: true, state: "connected", subscriptions: [] });
  const [busy, idle] = [await queueOf(bus, ["good", "bad", "again"]), await queueOf(bus, [])];
  const work = (m) => {
    if (m.body === "bad") fail("bad");
    if (m.body === "again" && !m.redelivered) m.requeue();
  };
  for (const queue of [busy, idle]) queue.consume().pipe(handle(work, { attempts: 1 })).subscribe();
  await bus.ready();
  await until(() => bus.stats().acknowledged === 2 && bus.stats().parked === 1);
  await until(() => healthOf(bus, busy).unfinished === 0);
  const none = { received: 0, acknowledged: 0, requeued: 0, parked: 0, skipped: 0 };
  const some = { ...none, received: 4, acknowledged: 2, requeued: 1, parked: 1 };
  for (const [queue, counts] of [[busy, some], [idle, none]]) {
    const { window, error, ...rest } = healthOf(bus, queue);
    const atRest = { name: queue.name, state: "running", unfinished: 0, oldestUnfinished: 0 };
    assert.deepEqual([rest, error], [{ ...atRest, ...counts }, undefined]);
    assert.ok(Number.isInteger(window) && window >= 1);
  }
  const probed = JSON.parse(JSON.stringify(bus.health()));
  assert.deepEqual([probed.ok, probed.subscriptions.length], [true, 2]);
});

Deno.test("health() counts what listen skipped", async () => {
  await using bus = await open();
  const name = unique("news");
  using _run = observe(bus.fanout(name, { codec: json() }).listen());
  await bus.fanout(name).publish("not JSON");
  await until(() => bus.stats().skipped === 1);
  assert.deepEqual(bus.health().subscriptions.map(({ skipped }) => skipped), [1]);
});

Deno.test("health() gives the age of the oldest unfinished message", async () => {
  await using bus = await open();
  const [queue, started, slowly] = [await queueOf(bus, ["slow"]), gate(), gate()];
  using _finish = { [Symbol.dispose]: slowly.open };
  const subscribedAt = performance.now();
  queue.consume().pipe(handle(() => (started.open(), slowly))).subscribe();
  await started;
  await sleep(100);
  const { unfinished, oldestUnfinished } = healthOf(bus, queue);
  assert.equal(unfinished, 1);
  assert.ok(oldestUnfinished >= 50 && oldestUnfinished <= performance.now() - subscribedAt + 50);
  slowly.open();
  await until(() => healthOf(bus, queue).oldestUnfinished === 0);
});

Deno.test("health() follows a subscription from its start, through an outage, to the close", async () => {
  await using proxy = await startProxy(port);
  await using bus = await open({}, proxy.url);
  const [queue, started, slowly] = [await queueOf(bus, []), gate(), gate()];
  using _finish = { [Symbol.dispose]: slowly.open };
  const state = () => healthOf(bus, queue).state;
  queue.consume().pipe(handle(() => (started.open(), slowly))).subscribe();
  assert.equal(state(), "starting");
  await bus.ready();
  assert.deepEqual([state(), bus.health().ok], ["running", true]);

  proxy.down();
  await until(() => state() === "recovering");
  assert.deepEqual([bus.health().ok, bus.health().state], [false, "reconnecting"]);
  proxy.restore();
  await until(() => state() === "running" && bus.health().ok);

  await queue.publish("last");
  await started;
  const closed = bus.close();
  await until(() => state() === "draining");
  slowly.open();
  await closed;
  assert.deepEqual([bus.health().ok, bus.health().state], [false, "closed"]);
});

Deno.test("a subscription that can't start makes ready() reject, and health() not ok", async () => {
  await using bus = await open();
  const missing = unique("missing");
  using run = observe(bus.exchange(missing).listen());
  assert.equal(await rejects(bus.ready(), "NOT_FOUND"), await until(() => run.error));
  await rejects(bus.ready(), "NOT_FOUND");
  const { ok, state, subscriptions: [subscription] } = bus.health();
  assert.deepEqual([ok, state, subscription.state], [false, "connected", "failed"]);
  assert.ok(subscription.error.includes(missing));
});

const ENDINGS = {
  "a stock operator's throw": [handle((m) => m.body), map(() => fail("a bug"))],
  "a failure with nowhere to park": [handle(() => fail("a bug"))],
};

for (const [cause, operators] of Object.entries(ENDINGS)) {
  Deno.test(`a subscription that ${cause} has ended makes ready() reject, and health() not ok`, async () => {
    await using bus = await open();
    const news = bus.fanout(unique("news"));
    const source = cause.includes("park") ? news.listen() : news.consume(unique("work"));
    using run = observe(source.pipe(...operators));
    await news.publish("news");
    await until(() => run.error && bus.stats().subscriptions === 0);
    await assert.rejects(bus.ready(), /a bug/);
    const { ok, subscriptions: [{ state, error }] } = bus.health();
    assert.deepEqual([ok, state], [false, "failed"]);
    assert.match(error, /a bug/);
  });
}

Deno.test("subscriptions that complete or are unsubscribed leave the bus healthy", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, ["only"]);
  await all(queue.consume({ limit: 1 }).pipe(handle(() => {})));
  const subscription = queue.consume().pipe(handle(() => {})).subscribe();
  await bus.ready();
  subscription.unsubscribe();
  await until(() => bus.health().subscriptions.length === 0);
  await bus.ready();
  assert.equal(bus.health().ok, true);
});

Deno.test("a listener that died of a timed-out fetch stays failed, whatever else listens", async () => {
  await using bus = await open();
  const news = bus.topic(unique("news"));
  const late = new DOMException("Signal timed out.", "TimeoutError");
  const died = news.listen({ keys: "a" }).pipe(handle(() => Promise.reject(late))).forEach(
    () => {},
  );
  await Promise.all([assert.rejects(died), news.publish(1, { key: "a" })]);
  news.listen({ keys: "b" }).subscribe();
  await assert.rejects(bus.ready(), /timed out/);
  assert.equal(bus.health().ok, false);
});
