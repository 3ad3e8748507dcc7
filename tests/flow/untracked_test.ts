import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { asyncScheduler, bufferCount, bufferTime, catchError, concatMap, delay } from "rxjs";
import { EMPTY, filter, ignoreElements, map, mergeMap, NEVER, observeOn, retry } from "rxjs";
import { toArray, withLatestFrom, zip } from "rxjs";
import * as warren from "@warren/rx";
import { open } from "../support/broker.ts";
import { assertKept, assertLeft, fail, forever, HASTY, observe } from "../support/fates.ts";
import { plainQueueOf, queueOf } from "../support/fates.ts";
import { all, bodies, numbers, sorted, until } from "../support/helpers.ts";

const { acknowledge, handle } = warren;
const toResult = () => handle((m) => `result of ${m.body}`);
const settledOrEnded = (bus, run) => until(() => run.ended || bus.stats().acknowledged > 0);

const KEEPING = {
  "mergeMap of a promise": [mergeMap(forever)],
  "concatMap of a promise": [concatMap(forever)],
  "bufferTime": [bufferTime(60_000), handle(forever)],
  "delay": [delay(60_000), handle(forever)],
  "observeOn": [observeOn(asyncScheduler), handle(forever)],
  "zip": [(results) => zip(results, NEVER), handle(forever)],
  "withLatestFrom": [withLatestFrom(NEVER), handle(forever)],
  "filter": [filter(() => false)],
  "toArray": [toArray()],
};

for (const [name, operators] of Object.entries(KEEPING)) {
  Deno.test(`${name} after a handler errors with the fix, and the messages stay queued`, async () => {
    await using bus = await open(HASTY);
    const queue = await queueOf(bus, numbers(3));
    using run = observe(queue.consume().pipe(toResult(), ...operators));
    await settledOrEnded(bus, run);
    await assertLeft(bus, queue, { queued: numbers(3) });
    assert.deepEqual([run.error?.name, run.error?.code], ["WarrenError", "UNTRACKED"]);
    const drops = name === "filter" || name === "withLatestFrom";
    assert.match(run.error.message, drops ? /where\(\)/ : /acknowledge\(\)/);
  });
}

Deno.test("a handler that returns nothing ends the work, whatever stock operator follows", async () => {
  for (const operator of [ignoreElements(), toArray(), delay(1)]) {
    await using bus = await open();
    const queue = await queueOf(bus, numbers(3));
    await all(queue.consume({ limit: 3 }).pipe(handle(() => {}), operator));
    await assertLeft(bus, queue, {});
  }
});

Deno.test("a handler that returns nothing doesn't end the work if another handler follows", async () => {
  await using bus = await open(HASTY);
  const queue = await queueOf(bus, numbers(3));
  using run = observe(queue.consume().pipe(handle(() => {}), delay(60_000), handle(forever)));
  await settledOrEnded(bus, run);
  await assertLeft(bus, queue, { queued: numbers(3) });
  assert.equal(run.error?.code, "UNTRACKED");
});

Deno.test("under retry(), a result that is kept doesn't use up its message's deliveries", async () => {
  await using bus = await open(HASTY);
  const queue = await plainQueueOf(bus, numbers(3));
  using run = observe(queue.consume().pipe(toResult(), delay(60_000), retry(40)));
  // Slowing the retries down is as good as ending them, so they get only so long.
  const deadline = sleep(1500, "over");
  await until(() => run.ended || Promise.race([deadline, false]));
  await assertLeft(bus, queue, { queued: numbers(3) });
});

const failOnTwo = () => map((n) => n === 2 ? fail("two is bad") : n);

Deno.test("a map that throws before retry() parks that message, and the rest are handled", async () => {
  await using bus = await open(HASTY);
  const queue = await plainQueueOf(bus, numbers(30));
  using run = observe(queue.consume().pipe(handle((m) => m.body), failOnTwo(), retry()));
  await until(() => new Set(run.values).size === 29);
  await until(() => bus.stats().parked > 0 || bus.stats().acknowledged >= 30);
  assert.deepEqual(bodies(await queue.parked()), [2]);
  assert.match((await queue.parked())[0].reason, /two is bad/);
  await assertLeft(bus, queue, { parked: [2] });
});

Deno.test("a map that throws before catchError parks that message, and the rest stay", async () => {
  await using bus = await open(HASTY);
  const queue = await queueOf(bus, numbers(5));
  const results = queue.consume().pipe(handle((m) => m.body), failOnTwo(), catchError(() => EMPTY));
  assert.deepEqual(await all(results), [0, 1]);
  await until(() => bus.stats().subscriptions === 0);
  const { parked } = await assertKept(bus, queue, [2, 3, 4]);
  assert.deepEqual(parked, [2]);
});

Deno.test("after acknowledge(), a stock operator may keep or drop a handler's results", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(6));
  const even = queue.consume({ limit: 6 })
    .pipe(handle((m) => m.body), acknowledge(), filter((n) => n % 2 === 0), delay(1));
  assert.deepEqual(await all(even), [0, 2, 4]);
  await assertLeft(bus, queue, {});
});

Deno.test("acknowledge() takes deliveries, and arrays of them", async () => {
  for (const operators of [[], [bufferCount(3)]]) {
    await using bus = await open();
    const queue = await queueOf(bus, numbers(6));
    const got = await all(queue.consume({ limit: 6 }).pipe(...operators, acknowledge()));
    assert.deepEqual(sorted(bodies(got.flat())), numbers(6));
    await assertLeft(bus, queue, {});
  }
});

Deno.test("acknowledge() doesn't excuse a stock operator between it and the handler", async () => {
  await using bus = await open(HASTY);
  const queue = await queueOf(bus, numbers(3));
  using run = observe(queue.consume().pipe(toResult(), delay(60_000), acknowledge()));
  await settledOrEnded(bus, run);
  await assertLeft(bus, queue, { queued: numbers(3) });
  assert.equal(run.error?.code, "UNTRACKED");
});
