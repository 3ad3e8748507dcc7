import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { bufferTime, debounceTime, mergeMap } from "rxjs";
import { handle } from "@warren/rx";
import { open, port } from "../../support/broker.ts";
import { assertLeft, observe, queueOf } from "../../support/fates.ts";
import { healthOf } from "../../support/health.ts";
import { fill, gate, numbers, until } from "../../support/helpers.ts";
import { startProxy } from "../../support/proxy.ts";

Deno.test("close() waits for 7 s of work that is acknowledged by hand", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(3));
  queue.consume().pipe(mergeMap((m) => sleep(7000).then(() => m.ack()))).subscribe();
  await until(() => bus.stats().received === 3);
  await bus.close();
  assert.equal(bus.stats().acknowledged, 3);
  await assertLeft(bus, queue, {});
});

Deno.test("a handler that makes no progress is reported as stalled, and an idle one isn't", async () => {
  await using bus = await open();
  const [stuck, idle, freed] = [await queueOf(bus, numbers(3)), await queueOf(bus, []), gate()];
  using _free = { [Symbol.dispose]: freed.open };
  for (const queue of [idle, stuck]) queue.consume().pipe(handle(() => freed)).subscribe();
  await until(() => bus.saw("stalled").length > 0, 40_000);
  assert.deepEqual(bus.saw("stalled").map((event) => event.queue), [stuck.name]);
  const states = () => [stuck, idle].map((queue) => healthOf(bus, queue).state);
  assert.deepEqual(states(), ["stalled", "running"]);
  assert.ok(healthOf(bus, stuck).oldestUnfinished > 10_000);

  freed.open();
  await until(() => bus.stats().acknowledged === 3 && states()[0] === "running");
  assert.equal(bus.health().ok, true);
});

Deno.test("the window shrinks when a quick handler turns slow, and the order holds", async () => {
  await using proxy = await startProxy(port);
  await using near = await open(), bus = await open({}, proxy.url);
  const queue = await queueOf(near, numbers(2000), { type: "quorum" });
  proxy.delay(5);
  const work = (m) => m.body < 2000 ? m.body : sleep(20, m.body);
  using run = observe(bus.queue(queue.name).consume().pipe(handle(work)));
  let grown = 0;
  await until(() => {
    grown = Math.max(grown, healthOf(bus, queue).window);
    return run.values.length === 2000;
  });
  assert.ok(grown >= 50, `The window grew only to ${grown}`);

  // A window changes only while it is full, so the backlog must be larger than it.
  await fill(queue, numbers(2 * grown, 2000));
  await until(() => run.values.length > 2100 && healthOf(bus, queue).window <= 25);
  assert.deepEqual(run.values, numbers(run.values.length));
});

Deno.test("a subscription is stalled for as long as nothing acknowledges its deliveries", async () => {
  await using bus = await open({ drainTimeout: 300 });
  const [byHand, skipping] = [await queueOf(bus, numbers(3)), await queueOf(bus, numbers(3))];
  using run = observe(byHand.consume());
  using _skips = observe(skipping.consume().pipe(debounceTime(10), handle(() => {})));
  const states = () => [byHand, skipping].map((queue) => healthOf(bus, queue).state).join();
  await until(() => states() === "stalled,stalled" && bus.saw("stalled").length === 2);
  await sleep(1000);
  assert.deepEqual([states(), bus.saw("stalled").length], ["stalled,stalled", 2]);
  for (const delivery of run.values) delivery.ack();
  assert.equal(states(), "running,stalled");
});

Deno.test("neither bufferTime(10_000) nor a 20 s job within its timeout is a stall", async () => {
  await using bus = await open();
  const [buffered, long] = [await queueOf(bus, numbers(3)), await queueOf(bus, [1])];
  buffered.consume().pipe(bufferTime(10_000), handle(() => {})).subscribe();
  long.consume().pipe(handle(() => sleep(20_000), { timeout: 60_000 })).subscribe();
  const states = new Set();
  await bus.ready();
  await until(() => {
    for (const { state } of bus.health().subscriptions) states.add(state);
    return bus.stats().acknowledged === 4;
  }, 60_000);
  assert.deepEqual([[...states], bus.seen], [["running"], []]);
});
