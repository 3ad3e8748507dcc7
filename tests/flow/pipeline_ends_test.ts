// Warren must tell the program's final observer from one that an operator subscribes with.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import * as rx from "rxjs";
import * as secondRx from "second-rxjs";
import { handle } from "@warren/rx";
import { open, unique } from "../support/broker.ts";
import {
  assertKept,
  assertLeft,
  fail,
  forever,
  HASTY,
  observe,
  queueOf,
} from "../support/fates.ts";
import {
  all,
  bodies,
  gate,
  numbers,
  rejects,
  sorted,
  takeFrom,
  until,
} from "../support/helpers.ts";
import { handWritten } from "../support/operators.ts";

const { concatMap, delay, merge, NEVER, Observable, share, shareReplay } = rx;
const toResult = () => handle((m) => m.body);
const bug = () => fail("a bug");

// An operator that forwards only `next` leaves the error to RxJS.
rx.config.onUnhandledError = (error) => assert.equal(error.code, "UNTRACKED");

const OPERATORS = {
  "a hand-written operator": () => handWritten,
  "one with only `next`": () => (source) =>
    new Observable((out) => source.subscribe({ next: (value) => out.next(value) })),
  "one with braces, and no teardown": () => (source) =>
    new Observable((out) => {
      source.pipe(rx.tap()).subscribe((value) => {
        out.next(value);
      });
    }),
  "one that subscribes later": () => (source) =>
    new Observable((out) => void sleep(1).then(() => source.subscribe((it) => out.next(it)))),
  "share() of a second RxJS": () => secondRx.share(),
  "connect()": () => rx.connect((shared) => shared),
};

/** Each ends a pipeline with work that fails or never ends. */
const ENDINGS = {
  "concatMap(save)": (results) => observe(results.pipe(concatMap(forever)), { complete: false }),
  "a second handler": (results) => observe(results.pipe(handle(bug, { attempts: 1 }))),
  "a publisher": (results, bus) => {
    const publisher = bus.exchange(unique("missing")).publisher();
    results.subscribe(publisher);
    return { [Symbol.dispose]() {} };
  },
};

for (const [name, operator] of Object.entries(OPERATORS)) {
  for (const [ending, end] of Object.entries(ENDINGS)) {
    Deno.test(`behind ${name}, ${ending} that doesn't succeed keeps the message`, async () => {
      await using bus = await open(HASTY);
      const queue = await queueOf(bus, ["order"]);
      using _run = end(queue.consume().pipe(toResult(), operator()), bus);
      const { acknowledged } = await until(() => {
        const stats = bus.stats();
        return stats.acknowledged + stats.parked + stats.requeued > 0 && stats;
      });
      assert.equal(acknowledged, 0);
      await assertKept(bus, queue, ["order"]);
    });
  }

  Deno.test(`behind ${name}, work that succeeds is acknowledged`, async () => {
    await using bus = await open();
    const queue = await queueOf(bus, numbers(3));
    using run = observe(queue.consume().pipe(toResult(), operator(), handle((n) => n + 1)));
    await until(() => bus.stats().acknowledged === 3);
    assert.deepEqual([run.values, run.error, bus.seen], [[1, 2, 3], undefined, []]);
  });
}

const AFTER_MERGE = {
  "a hand-written operator after a handler": (it) =>
    merge(it, NEVER).pipe(toResult(), handWritten, concatMap(forever)),
  "a hand-written operator": (it) =>
    merge(it.pipe(toResult()), NEVER).pipe(handWritten, concatMap(forever)),
  "share()": (it) => merge(it.pipe(toResult()), NEVER).pipe(share(), concatMap(forever)),
};

for (const [name, pipeline] of Object.entries(AFTER_MERGE)) {
  Deno.test(`after merge(), ${name} hides no unfinished work`, async () => {
    await using bus = await open(HASTY);
    const queue = await queueOf(bus, ["order"]);
    await rejects(all(pipeline(queue.consume())), "UNTRACKED");
    await assertLeft(bus, queue, { queued: ["order"] });
  });
}

Deno.test("forEach waits for its callback's promises, and one that rejects parks", async () => {
  for (const handler of [(m) => m.body, () => {}]) {
    await using bus = await open();
    const [queue, saved] = [await queueOf(bus, ["order"]), gate()];
    let called = false;
    const done = queue.consume({ limit: 1 }).pipe(handle(handler))
      .forEach(() => (called = true, saved.then(bug)));
    await until(() => called);
    assert.equal(bus.stats().acknowledged, 0);
    saved.open();
    await assert.rejects(done, /a bug/);
    await until(() => bus.stats().parked === 1);
    await assertLeft(bus, queue, { parked: ["order"] });
  }
});

Deno.test("shareReplay whose last branch has left acknowledges no more", async () => {
  for (const trunk of [[], [toResult()]]) {
    await using bus = await open(HASTY);
    const queue = await queueOf(bus, ["first"]);
    const shared = queue.consume().pipe(...trunk, shareReplay(1));
    await rx.firstValueFrom(shared.pipe(handle(() => "done")));
    await queue.publish("second");
    await until(() => bus.stats().received === 2);
    await assertLeft(bus, queue, { queued: ["second"] });
  }
});

const SHARED = {
  "share()": (it) => it.pipe(share()),
  "share() after a handler": (it) => it.pipe(toResult(), share()),
  "share() of a second RxJS": (it) => it.pipe(secondRx.share()),
  "share() after merge()": (it) => merge(it, NEVER).pipe(share()),
  "share() behind a buffer": (it) => it.pipe(rx.bufferCount(1), share()),
};

for (const [name, shareOf] of Object.entries(SHARED)) {
  Deno.test(`a branch of ${name} that delays isn't overtaken by one that finishes`, async () => {
    await using bus = await open(HASTY);
    const queue = await queueOf(bus, ["order"]);
    const shared = shareOf(queue.consume());
    using prompt = observe(shared.pipe(handle(() => {})));
    using _late = observe(shared.pipe(delay(60_000), handle(bug)));
    assert.equal((await until(() => prompt.error)).code, "UNTRACKED");
    await assertLeft(bus, queue, { queued: ["order"] });
  });

  Deno.test(`with ${name}, a failure in the second branch parks the message`, async () => {
    await using bus = await open();
    const queue = await queueOf(bus, ["order"]);
    const shared = shareOf(queue.consume());
    using _good = observe(shared.pipe(handle(() => {})));
    using _bad = observe(shared.pipe(handle(bug, { attempts: 1 })));
    await until(() => bus.stats().parked === 1);
    await assertLeft(bus, queue, { parked: ["order"] });
  });
}

Deno.test("publish(m) acknowledges nothing, so work that follows it is waited for", async () => {
  await using bus = await open(HASTY);
  const [queue, audit] = [await queueOf(bus, ["saved", "hangs"]), await queueOf(bus, [])];
  let published = 0;
  queue.consume().subscribe(async (m) => {
    await audit.publish(m);
    published++;
    if (m.body === "hangs") await forever();
    m.ack();
  });
  await until(() => published === 2);
  await assertLeft(bus, queue, { queued: ["hangs"] });
});

const FAN_INS = {
  "merge(a, b).pipe(handle(f))": (a, b) => merge(a, b).pipe(toResult()),
  "merge(a.pipe(handle(f)), b.pipe(handle(g)))": (a, b) =>
    merge(a.pipe(toResult()), b.pipe(toResult())),
};

for (const [name, fanIn] of Object.entries(FAN_INS)) {
  Deno.test(`${name} works with a callback, a publisher or nothing`, async () => {
    await using bus = await open();
    const [out, seen] = [await queueOf(bus, []), []];
    const observers = [[(n) => seen.push(n)], [out.publisher()], []];
    for (const [i, observer] of observers.entries()) {
      const [a, b] = [await queueOf(bus, [0, 1]), await queueOf(bus, [2, 3])];
      fanIn(a.consume(), b.consume()).subscribe(...observer);
      await until(() => bus.stats().acknowledged === 4 * (i + 1));
    }
    assert.deepEqual([sorted(seen), bus.seen], [numbers(4), []]);
    assert.deepEqual(sorted(bodies(await takeFrom(out, 4))), numbers(4));
  });
}

Deno.test("after merge(), a forEach that Warren can't see into is refused with the fix", async () => {
  await using bus = await open(HASTY);
  const queue = await queueOf(bus, ["order"]);
  const results = () => queue.consume({ limit: 1 }).pipe(toResult());
  await rejects(merge(results(), rx.EMPTY).forEach(forever), "UNTRACKED", /mergeWith/);
  assert.deepEqual(await all(results().pipe(rx.mergeWith(rx.EMPTY))), ["order"]);
  await assertLeft(bus, queue, {});
});

Deno.test("a pipeline may feed itself through a Subject", async () => {
  await using bus = await open();
  const [queue, loop] = [await queueOf(bus, [3]), new rx.Subject()];
  const counted = [];
  queue.consume().pipe(
    toResult(),
    rx.mergeWith(loop.pipe(rx.filter((n) => n > 0), rx.map((n) => n - 1))),
    rx.tap((n) => counted.push(n)),
  ).subscribe(loop);
  await until(() => counted.length === 4);
  assert.deepEqual(counted, [3, 2, 1, 0]);
});

Deno.test("with no handler, an async forEach callback that rejects parks its message too", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, ["good", "bad"]);
  const work = async (m) => await m.body === "bad" ? fail("no good") : m.ack();
  await assert.rejects(queue.consume({ limit: 2 }).forEach(work), /no good/);
  await until(() => bus.stats().parked === 1);
  await assertLeft(bus, queue, { parked: ["bad"] });
});

Deno.test("an async callback in a branch of share() is waited for, and its failure parks", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, ["order"]);
  const shared = queue.consume().pipe(share());
  using _handled = observe(shared.pipe(handle(() => {})));
  await assert.rejects(shared.forEach(() => sleep(20).then(() => fail("no good"))), /no good/);
  await until(() => bus.stats().parked + bus.stats().acknowledged > 0);
  await assertLeft(bus, queue, { parked: ["order"] });
});
