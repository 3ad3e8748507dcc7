import assert from "node:assert/strict";
import { concatMap, config, delay, map, share, Subject, tap } from "rxjs";
import { handle, handleBatch } from "@warren/rx";
import { open, unique } from "../support/broker.ts";
import {
  assertKept,
  assertLeft,
  decided,
  fail,
  forever,
  HASTY,
  observe,
} from "../support/fates.ts";
import { queueOf } from "../support/fates.ts";
import { gate, until } from "../support/helpers.ts";

const toResult = () => handle((m) => `result of ${m.body}`);
const bug = () => fail("a bug");

const LATER_STAGES = {
  "a handler": [delay(60_000), handle(forever)],
  "work that is acknowledged by hand": [concatMap((m) => forever().then(() => m.ack()))],
};

for (const [name, stage] of Object.entries(LATER_STAGES)) {
  Deno.test(`a copy that tap() publishes ahead of ${name} acknowledges nothing`, async () => {
    await using bus = await open(HASTY);
    const queue = await queueOf(bus, ["order"]);
    const [audit, copied] = [bus.queue(unique("audit"), { type: "classic" }), gate()];
    using _run = observe(queue.consume().pipe(tap((m) => copied.open(audit.publish(m))), ...stage));
    await copied;
    await assertLeft(bus, queue, { queued: ["order"] });
  });
}

Deno.test("a side pipeline that finishes doesn't stand in for a later stage", async () => {
  for (const first of [[], [toResult()]]) {
    await using bus = await open(HASTY);
    const [queue, side] = [await queueOf(bus, ["order"]), new Subject()];
    using aside = observe(side.pipe(handle(() => "noted")));
    using _run = observe(
      queue.consume().pipe(...first, tap((v) => side.next(v)), delay(60_000), handle(forever)),
    );
    await until(() => aside.values.length > 0);
    await assertLeft(bus, queue, { queued: ["order"] });
  }
});

Deno.test("a forEach callback that throws parks the message", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, ["order"]);
  await assert.rejects(queue.consume().pipe(toResult()).forEach(bug), /a bug/);
  await decided(bus);
  await assertLeft(bus, queue, { parked: ["order"] });
});

Deno.test("a subscribe callback that throws parks the message", async () => {
  using restore = new DisposableStack();
  config.onUnhandledError = () => {};
  restore.defer(() => config.onUnhandledError = null);
  await using bus = await open();
  const queue = await queueOf(bus, ["order"]);
  queue.consume().pipe(toResult()).subscribe({ next: bug, error() {} });
  await decided(bus);
  await assertLeft(bus, queue, { parked: ["order"] });
});

const DYING_BRANCHES = {
  "before its handler": [[], [map(bug), handle(() => {})]],
  "after its handler": [[], [toResult(), map(bug)]],
  "between a shared handler and its own": [[toResult()], [map(bug), handle(() => {})]],
  "after a shared handler": [[toResult()], [map(bug)]],
  "with no handler": [[], [map(bug)]],
};

for (const [place, [trunk, branch]] of Object.entries(DYING_BRANCHES)) {
  Deno.test(`a share() branch that dies of a throw ${place} doesn't lose the message`, async () => {
    await using bus = await open(HASTY);
    const queue = await queueOf(bus, ["order"]);
    const shared = queue.consume({ limit: 1 }).pipe(...trunk, share());
    using _healthy = observe(shared.pipe(handle(() => {})));
    using dying = observe(shared.pipe(...branch));
    await until(() => dying.ended && bus.stats().subscriptions === 0);
    await assertKept(bus, queue, ["order"]);
  });
}

Deno.test("a delivery that a timer brings to a handler after it was settled is reported", async () => {
  await using bus = await open(HASTY);
  const [queue, side] = [await queueOf(bus, ["order"]), new Subject()];
  using _late = observe(side.pipe(handle(() => {})));
  using _prompt = observe(queue.consume().pipe(handle((m) => void setTimeout(() => side.next(m)))));
  const event = await until(() => bus.saw("stalled")[0]);
  assert.equal(event.queue, queue.name);
  assert.match(event.message, /after it was settled/);
});

Deno.test("unsubscribing while a void handler works keeps the message for the next handler", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, ["order"]);
  const [started, slowly] = [gate(), gate()];
  const first = handle(() => (started.open(), slowly));
  const subscription = queue.consume().pipe(first, handle(forever)).subscribe();
  await started;
  subscription.unsubscribe();
  slowly.open();
  await until(() => bus.stats().subscriptions === 0);
  await assertLeft(bus, queue, { queued: ["order"] });
});

/** Marks a promise as seen, so that its rejection is Warren's to notice and doesn't end the test. */
const quietly = (promise) => (promise.catch(() => {}), promise);

const UNFINISHED_RESULTS = {
  "a generator from an async handler": (work) => {
    const steps = async function* () {
      yield await work();
    };
    return handle(() => Promise.resolve(steps()), { attempts: 1 });
  },
  "an array of promises from a batch": (work) =>
    handleBatch((ms) => ms.map(() => quietly(Promise.resolve().then(work))), {
      size: 1,
      attempts: 1,
    }),
  "a lazy iterator": (work) => handle((m) => [m].values().map(work), { attempts: 1 }),
};

for (const [name, handler] of Object.entries(UNFINISHED_RESULTS)) {
  // Warren may see such work through or refuse the result. Either way it must not pass for done.
  Deno.test(`${name} isn't acknowledged if its work fails or never ends`, async () => {
    for (const outcome of name.includes("lazy") ? [bug] : [bug, forever]) {
      await using bus = await open(HASTY);
      const queue = await queueOf(bus, ["order"]);
      let started = false;
      const work = () => (started = true, outcome());
      using run = observe(queue.consume().pipe(handler(work)));
      await until(() => started || run.ended || run.values.length > 0);
      if (outcome === bug) await until(() => run.ended || run.values.length || bus.stats().parked);
      await until(() => bus.stats().unconfirmed === 0);
      await assertKept(bus, queue, ["order"]);
    }
  });
}
