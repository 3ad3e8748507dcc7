import assert from "node:assert/strict";
import { finalize, NEVER } from "rxjs";
import { connect, handle, handleBatch, handleLatest, pull } from "@warren/rx";
import { open, port, url } from "../support/broker.ts";
import { assertLeft, fail, forever, HASTY, observe, queueOf } from "../support/fates.ts";
import { all, bodies, gate, numbers, until } from "../support/helpers.ts";
import { startProxy } from "../support/proxy.ts";

Deno.test("at its timeout an attempt's signal aborts, the attempt has failed, and the slot is free", async () => {
  await using bus = await open(HASTY);
  const [queue, signals] = [await queueOf(bus, ["hangs", "works"]), []];
  const work = (m, { signal }) => m.body === "hangs" ? forever(signals.push(signal)) : m.body;
  const options = { timeout: 50, attempts: 2, backoff: 0 };
  using run = observe(queue.consume().pipe(handle(work, options)));
  await until(() => run.values.length > 0 && bus.stats().parked > 0);
  assert.deepEqual(signals.map((signal) => signal.aborted), [true, true]);
  assert.deepEqual(run.values, ["works"]);
  assert.equal(bus.saw("retrying")[0].error.code, "TIMEOUT");
  await assertLeft(bus, queue, { parked: ["hangs"] });
});

Deno.test("what an attempt returns after its timeout is neither emitted nor acknowledged", async () => {
  await using bus = await open(HASTY);
  const [queue, late] = [await queueOf(bus, ["order"]), gate()];
  let calls = 0;
  const work = () => ++calls === 1 ? late : (late.open("late"), forever());
  const options = { timeout: 50, attempts: 2, backoff: 0 };
  using run = observe(queue.consume().pipe(handle(work, options)));
  await until(() => bus.stats().parked > 0);
  assert.deepEqual(run.values, []);
  await assertLeft(bus, queue, { parked: ["order"] });
});

for (const operator of [handle, handleBatch, handleLatest]) {
  Deno.test(`with nowhere to park, ${operator.name}'s timeout unsubscribes the work and errors`, async () => {
    let unsubscribed = false;
    const work = () => NEVER.pipe(finalize(() => unsubscribed = true));
    using run = observe(pull([1]).pipe(operator(work, { timeout: 20 })));
    await until(() => run.ended && unsubscribed);
    assert.deepEqual([run.error?.name, run.error?.code], ["WarrenError", "TIMEOUT"]);
  });
}

Deno.test("a call that never returns holds up its queue after a reconnect only until its timeout", async () => {
  await using proxy = await startProxy(port);
  await using bus = await open(HASTY, proxy.url);
  const queue = await queueOf(bus, numbers(3));
  let calls = 0;
  const work = (m) => ++calls === 1 ? forever(proxy.cut()) : m.body;
  using run = observe(queue.consume().pipe(handle(work, { timeout: 500 })));
  await until(() => new Set(run.values).size === 3);
  await assertLeft(bus, queue, {});
});

Deno.test("rate allows so many calls a second, and leaves the backlog in the broker", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(300));
  const now = () => performance.now();
  using run = observe(queue.consume().pipe(handle(now, { rate: 20, concurrency: 4 })));
  await until(() => run.values.length >= 30);
  const spans = run.values.slice(20).map((time, i) => time - run.values[i]);
  assert.ok(Math.min(...spans) > 900, `21 calls came within ${Math.min(...spans)} ms`);
  const waitingHere = 300 - await queue.depth() - run.values.length;
  assert.ok(waitingHere <= 40, `${waitingHere} messages wait outside the broker`);
});

Deno.test("a rate may be fractional, and counts further attempts too", async () => {
  const times = [];
  const work = (_, { attempt }) => (times.push(performance.now()), attempt > 1 || fail("again"));
  await all(pull([1]).pipe(handle(work, { rate: 2.5, attempts: 2, backoff: 0 })));
  assert.ok(times[1] - times[0] > 360, `The calls were ${times[1] - times[0]} ms apart`);
});

Deno.test("backoff is given the error, so that Retry-After can be obeyed", async () => {
  const [times, asked] = [[], []];
  const errors = [150, 10].map((retryAfter) => Object.assign(new Error("429"), { retryAfter }));
  const work = (_, { attempt }) => {
    times.push(performance.now());
    if (attempt <= errors.length) throw errors[attempt - 1];
  };
  const backoff = (attempt, error) => (asked.push([attempt, error]), error?.retryAfter ?? 0);
  await all(pull([1]).pipe(handle(work, { attempts: 3, backoff })));
  assert.deepEqual(asked, [[1, errors[0]], [2, errors[1]]]);
  assert.ok(times[1] - times[0] > 140);
});

Deno.test("each failure that will be tried again is a retrying event", async () => {
  await using bus = await open();
  const [queue, error] = [await queueOf(bus, ["order"]), new Error("no stock")];
  let id;
  const work = (m) => (id = m.id, Promise.reject(error));
  using _run = observe(queue.consume().pipe(handle(work, { attempts: 3, backoff: 0 })));
  await until(() => bus.stats().parked > 0);
  assert.deepEqual(
    bus.saw("retrying").map((event) => [event.source, event.id, event.attempt, event.error]),
    [[queue.name, id, 1, error], [queue.name, id, 2, error]],
  );
  assert.match(bus.saw("retrying")[0].message, /no stock/);
});

Deno.test("127 failures in a row leave a trace in the log, but don't flood it", async () => {
  const [{ warn }, lines] = [console, []];
  using _restore = { [Symbol.dispose]: () => console.warn = warn };
  console.warn = (...parts) => lines.push(parts.join(" "));
  await using bus = await connect(url);
  const queue = await queueOf(bus, ["order"]);
  const work = (m, { attempt }) => attempt <= 127 ? fail("the database is down") : m;
  const patiently = handle(work, { attempts: Infinity, backoff: () => 0 });
  assert.deepEqual(bodies(await all(queue.consume({ limit: 1 }).pipe(patiently))), ["order"]);
  assert.ok(lines.length >= 1 && lines.length <= 10, `${lines.length} lines were logged`);
  assert.match(lines[0], /the database is down/);
});

Deno.test("a parked message says when it failed, and where", async () => {
  await using bus = await open();
  const [queue, startedAt] = [await queueOf(bus, ["order"]), Date.now()];
  function chargeTheCard() {
    throw new Error("declined");
  }
  using _run = observe(queue.consume().pipe(handle(chargeTheCard, { attempts: 1 })));
  await until(() => bus.stats().parked > 0);
  const [{ failedAt, stack, headers }] = await queue.parked();
  // An AMQP timestamp has whole seconds.
  assert.ok(
    failedAt instanceof Date && failedAt > startedAt - 1000 && failedAt <= Date.now() + 1000,
  );
  assert.match(stack, /chargeTheCard/);
  assert.deepEqual([headers["x-failure-time"], headers["x-failure-stack"]], [failedAt, stack]);
});
