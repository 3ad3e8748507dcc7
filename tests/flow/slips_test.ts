// Pipelines that people write without thinking twice.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { catchError, concatMap, defer, EMPTY, map, mergeMap, of, partition } from "rxjs";
import { retry, timeout, timer } from "rxjs";
import { handle, mapBody } from "@warren/rx";
import { open, unique } from "../support/broker.ts";
import { assertLeft, fail, observe, queueOf } from "../support/fates.ts";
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

/** Relays five messages to `target`, and resolves when their subscription has ended. */
async function relay(bus, step, target, options) {
  const queue = await queueOf(bus, numbers(5));
  const publisher = target.publisher(options);
  queue.consume({ limit: 5 }).pipe(step).subscribe(publisher);
  await publisher.done;
  await until(() => bus.stats().subscriptions === 0);
  return queue;
}

const taxing = handle((m) => Promise.resolve({ tax: m.body }));

for (const type of ["topic", "direct"]) {
  Deno.test(`a result with no key that no queue of a ${type} exchange takes parks its input`, async () => {
    await using bus = await open();
    const taxed = bus.exchange(unique("taxed"), { type });
    await taxed.bind(await queueOf(bus, []), { keys: "order.taxed" });
    const parked = await (await relay(bus, taxing, taxed)).parked();
    assert.deepEqual(bodies(parked), numbers(5));
    assert.match(parked[0].reason, /has no key.*publisher\(\{ key \}\)/);
    assert.equal(bus.saw("parked").length, 5);
  });
}

Deno.test("a result may reach no queue if it has a key, needs none, or isn't mandatory", async () => {
  for (
    const [kind, step, options] of [
      ["topic", taxing, { key: "nobody.wants.this" }],
      ["topic", taxing, { mandatory: false }],
      ["topic", mapBody((n) => n + 1), {}],
      ["fanout", taxing, {}],
    ]
  ) {
    await using bus = await open();
    await assertLeft(bus, await relay(bus, step, bus[kind](unique("out")), options), {});
  }
});

Deno.test("a result with no key goes through if a queue takes it", async () => {
  await using bus = await open();
  const [taxed, out] = [bus.topic(unique("taxed")), await queueOf(bus, [])];
  await taxed.bind(out, { keys: "#" });
  const queue = await relay(bus, taxing, taxed);
  assert.equal(await out.depth(), 5);
  await assertLeft(bus, queue, {});
});

const save$ = () => timer(60_000);

const UNDONE = {
  "map() to an Observable": (it) => all(it.pipe(handle((m) => m.body), map(save$))),
  "map() to an Observable, after nothing": (it) => all(it.pipe(handle(() => {}), map(save$))),
  "map() to an object with an Observable": (it) =>
    all(it.pipe(handle((m) => m.body), map(() => ({ saving: save$() })))),
  "a callback that returns an Observable": (it) => it.pipe(handle((m) => m.body)).forEach(save$),
  "a handler that returns a Subscription": (it) => all(it.pipe(handle(() => of(1).subscribe()))),
  "an async handler that returns a Subscription": (it) =>
    all(it.pipe(handle(() => Promise.resolve(of(1).subscribe())))),
};

for (const [name, run] of Object.entries(UNDONE)) {
  Deno.test(`${name} fails with UNTRACKED, and acknowledges nothing`, async () => {
    await using bus = await open();
    const queue = await queueOf(bus, numbers(3));
    await rejects(run(queue.consume({ limit: 3 })), "UNTRACKED", /Return the Observable/);
    await assertLeft(bus, queue, { queued: numbers(3) });
  });
}

Deno.test("after an error, deliveries that waited for ack() come again at once", async () => {
  await using bus = await open({ drainTimeout: 120_000 });
  const [queue, done] = [await queueOf(bus, numbers(10)), new Set()];
  let slipped = false;
  const work = async (m) => {
    await sleep(10);
    if (m.body === 3 && !slipped) fail(slipped = true);
    done.add(m.body);
    m.ack();
  };
  using _run = observe(queue.consume().pipe(mergeMap(work), retry()));
  await until(() => bus.stats().acknowledged === 10);
  assert.deepEqual(sorted(done), numbers(10));
  await assertLeft(bus, queue, {});
});

Deno.test("an error that is caught ahead of the operator which has a delivery doesn't requeue it", async () => {
  await using bus = await open();
  const [queue, silent] = [await queueOf(bus, numbers(3)), gate()];
  const untilSilent = [
    timeout({ first: 30_000, each: 300 }),
    catchError(() => (silent.open(), EMPTY)),
  ];
  const wait = concatMap((m) => silent.then(() => sleep(20, m)));
  assert.deepEqual(
    await all(queue.consume().pipe(...untilSilent, wait, handle((m) => m.body))),
    numbers(3),
  );
  await assertLeft(bus, queue, {});
});

for (const type of ["classic", "quorum"]) {
  Deno.test(`requeueing one message of a ${type} queue again and again gives one warning`, async () => {
    await using bus = await open();
    const queue = await queueOf(bus, ["bad"], { type });
    const work = (m) =>
      defer(() => Promise.reject(new Error("always"))).pipe(catchError(() => (m.requeue(), EMPTY)));
    await all(queue.consume({ limit: 30 }).pipe(mergeMap(work)));
    assert.deepEqual(bus.seen.map(({ type }) => type), ["warning"]);
    assert.match(bus.seen[0].message, /park\(\).*retryLater/);
  });
}

Deno.test("requeueing many messages once each gives no warning", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(20));
  using _run = observe(queue.consume().pipe(handle((m) => m.redelivered || m.requeue())));
  await until(() => bus.stats().acknowledged === 20);
  assert.deepEqual(bus.seen, []);
});

Deno.test("partition() is refused with the safe ways to route, and not with a second consumer", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, []);
  const [even, odd] = partition(queue.consume(), (m) => m.body % 2 === 0);
  using _first = observe(even.pipe(handle(() => {})));
  const { message } = await rejects(
    all(odd),
    "INVALID_ARGUMENT",
    /switch in one handler.*queue of its own/,
  );
  assert.doesNotMatch(message, /consume\(\) again/);
});

Deno.test("a relay's handler may return park() or requeue(), and nothing is sent for that", async () => {
  await using bus = await open();
  const [queue, out] = [await queueOf(bus, ["good", "bad", "later"]), await queueOf(bus, [])];
  const publisher = out.publisher();
  queue.consume({ limit: 4 }).pipe(handle((m) => {
    if (m.body === "bad") return m.park("it is bad");
    return m.body === "later" && !m.redelivered ? m.requeue() : m.body;
  })).subscribe(publisher);
  assert.equal((await publisher.done).published, 2);
  assert.deepEqual(bodies(await takeFrom(out, 2)), ["good", "later"]);
  await assertLeft(bus, queue, { parked: ["bad"] });
});
