// Stock operators that keep deliveries, ahead of a handler.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { bufferCount, bufferTime, concatMap, groupBy, merge, mergeMap, NEVER, of } from "rxjs";
import { interval, take, takeUntil, toArray, withLatestFrom, zip, zipWith } from "rxjs";
import { handle, handleBatch, mapBody } from "@warren/rx";
import { open, unique } from "../support/broker.ts";
import { assertLeft, fail, forever, HASTY, observe, queueOf } from "../support/fates.ts";
import { healthOf } from "../support/health.ts";
import { all, bodies, numbers, sorted, takeFrom, until } from "../support/helpers.ts";

const KEEPERS = {
  "bufferTime": (it) => it.pipe(bufferTime(20)),
  "bufferCount(500)": (it) => it.pipe(bufferCount(500)),
  "bufferCount(500) after merge(), and before takeUntil": (it) =>
    merge(it, NEVER).pipe(bufferCount(500), takeUntil(NEVER)),
  "groupBy with a buffer": (it) =>
    it.pipe(groupBy((m) => m.body % 10), mergeMap((group) => group.pipe(bufferCount(100)))),
  "withLatestFrom": (it) => it.pipe(withLatestFrom(of("price"))),
};

for (const [name, keep] of Object.entries(KEEPERS)) {
  Deno.test(`${name} ahead of a handler works, with no warning`, async () => {
    await using bus = await open();
    const queue = await queueOf(bus, numbers(2000));
    using run = observe(keep(queue.consume()).pipe(handle(bodies)));
    await until(() => bus.stats().acknowledged === 2000 || run.ended);
    const handled = run.values.flat().filter((body) => body !== undefined);
    assert.deepEqual([sorted(handled), bus.seen], [numbers(2000), []]);
    await assertLeft(bus, queue, {});
  });
}

Deno.test("zip of two queues settles both messages of each pair", async () => {
  await using bus = await open();
  const [a, b] = [await queueOf(bus, numbers(600)), await queueOf(bus, numbers(600))];
  const add = handle(([x, y]) => x.body === 7 ? fail("seven") : x.body + y.body, { attempts: 1 });
  using run = observe(zip(a.consume(), b.consume()).pipe(add));
  await until(() => bus.stats().acknowledged === 1198 && bus.stats().parked === 2);
  assert.deepEqual(run.values, numbers(600).filter((n) => n !== 7).map((n) => 2 * n));
  assert.deepEqual([bodies(await a.parked()), bodies(await b.parked())], [[7], [7]]);
  assert.deepEqual(bus.saw("stalled"), []);
});

Deno.test("what is still in a buffer when its subscriber leaves stays in the queue", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(5));
  const subscription = queue.consume().pipe(bufferCount(3), handle(() => {})).subscribe();
  await until(() => bus.stats().received === 5);
  subscription.unsubscribe();
  await assertLeft(bus, queue, { queued: [3, 4] });
  assert.deepEqual(bus.seen, []);
});

Deno.test("the window doesn't grow for an operator that is only slow", async () => {
  await using bus = await open(HASTY);
  const queue = await queueOf(bus, numbers(1000));
  using _run = observe(queue.consume().pipe(concatMap(forever), handle(() => {})));
  await until(() => bus.stats().received === 257);
  assert.deepEqual([await queue.depth(), healthOf(bus, queue).window], [743, 256]);
});

Deno.test("with a fixed window, handleBatch waits for each key's whole batch", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(6000));
  const options = { by: (m) => m.body % 300, size: 1000, within: 60_000 };
  const source = queue.consume({ prefetch: 10_000, limit: 6000 });
  const sizes = await all(source.pipe(handleBatch((batch) => batch.length, options)));
  assert.deepEqual(sizes, Array(300).fill(20));
});

Deno.test("with a fixed window, handleBatch by key gives one batch a key when its time is up", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(6000));
  const options = { by: (m) => m.body % 300, size: 1000, within: 3000 };
  const batches = handleBatch((batch) => batch.length, options);
  using run = observe(queue.consume({ prefetch: 10_000 }).pipe(batches));
  await until(() => bus.stats().acknowledged === 6000);
  assert.deepEqual(run.values, Array(300).fill(20));
});

Deno.test("a handler's result keeps its input's correlation id, as mapBody does", async () => {
  await using bus = await open();
  const [from, to] = [await queueOf(bus, []), bus.queue(unique("out"), { type: "classic" })];
  const relay = async (operator, ...ids) => {
    for (const correlationId of ids) await from.publish("in", { correlationId });
    from.consume({ limit: ids.length }).pipe(operator).subscribe(to.publisher());
    return (await takeFrom(to, 1))[0].properties.correlationId;
  };
  const batch = handleBatch(() => "out", { size: 2 });
  assert.equal(await relay(mapBody(() => "out"), "a"), "a");
  assert.equal(await relay(handle(() => "out"), "b"), "b");
  assert.equal(await relay(batch, "c", "c"), "c");
  assert.equal(await relay(batch, "d", "e"), undefined);
});

const slowly = concatMap((m) => sleep(60, m));
const OUTLASTING = {
  "toArray after merge()": (it) => merge(it, interval(300).pipe(take(1))).pipe(toArray()),
  "zip with a timer": (it) => it.pipe(zipWith(interval(60))),
  "a slow concatMap": (it) => it.pipe(slowly),
  "a buffer behind a slow concatMap": (it) => it.pipe(slowly, bufferTime(1000)),
};

for (const [name, keep] of Object.entries(OUTLASTING)) {
  Deno.test(`what ${name} emits long after the limit is acknowledged`, async () => {
    await using bus = await open({ drainTimeout: 100 });
    const queue = await queueOf(bus, numbers(5));
    await all(keep(queue.consume({ limit: 5 })).pipe(handle(() => {})));
    await until(() => bus.stats().subscriptions === 0);
    assert.deepEqual([bus.stats().acknowledged, bus.seen, await queue.depth()], [5, [], 0]);
  });
}

Deno.test("after a signal, a running handler has no deadline", async () => {
  await using bus = await open({ drainTimeout: 100 });
  const [queue, stop] = [await queueOf(bus, [1]), new AbortController()];
  const work = () => (stop.abort(), sleep(300));
  await all(queue.consume({ signal: stop.signal }).pipe(handle(work)));
  await until(() => bus.stats().subscriptions === 0);
  assert.deepEqual([bus.stats().acknowledged, bus.seen, await queue.depth()], [1, [], 0]);
});
