import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { handle, handleBatch } from "@warren/rx";
import { open, port, unique } from "../support/broker.ts";
import { forever, HASTY, observe, queueOf } from "../support/fates.ts";
import { healthOf } from "../support/health.ts";
import { bodies, depthBecomes, fill, gate, numbers, until } from "../support/helpers.ts";
import { startProxy } from "../support/proxy.ts";

Deno.test("a handler that is stuck on its first message leaves the backlog to other workers", async () => {
  await using bus = await open(HASTY), other = await open();
  const [queue, started] = [await queueOf(bus, numbers(60)), gate()];
  using _stuck = observe(queue.consume().pipe(handle(() => (started.open(), forever()))));
  await started;
  using helper = observe(other.queue(queue.name).consume().pipe(handle((m) => m.body)));
  await until(() => helper.values.length >= 55);
  assert.ok(healthOf(bus, queue).window <= 5);
});

Deno.test("the window grows until every one of a handler's slots has work", async () => {
  await using bus = await open(HASTY);
  const [queue, together] = [await queueOf(bus, numbers(400)), gate()];
  let calls = 0;
  const work = () => (++calls === 300 && together.open(), together);
  using _run = observe(queue.consume().pipe(handle(work, { concurrency: 300 })));
  await until(() => bus.stats().acknowledged === 400);
  assert.equal(calls, 400);
});

for (const type of ["classic", "quorum"]) {
  Deno.test(`a ${type} queue's order holds, with no repeat, while the window grows`, async () => {
    await using proxy = await startProxy(port);
    await using near = await open(), bus = await open({}, proxy.url);
    const queue = await queueOf(near, numbers(3000), { type });
    proxy.delay(5);
    const windows = new Set();
    const note = (m) => (windows.add(healthOf(bus, queue).window), m);
    using run = observe(bus.queue(queue.name).consume().pipe(handle(note, { attempts: 1 })));
    await until(() => run.values.length >= 3000 || bus.seen.length > 0);
    assert.equal(bus.seen[0]?.message, undefined);
    assert.deepEqual(bodies(run.values), numbers(3000));
    assert.deepEqual(bodies(run.values.filter((m) => m.redelivered)), []);
    const [first, largest] = [[...windows][0], Math.max(...windows)];
    assert.ok(first <= 5 && largest >= 50, `The window was ${[...windows]}`);
  });
}

for (const size of [100, 500]) {
  Deno.test(`batches of ${size} fill with no prefetch`, async () => {
    await using bus = await open();
    const queue = await queueOf(bus, numbers(size * 8));
    using run = observe(queue.consume().pipe(handleBatch((batch) => batch.length, { size })));
    await until(() => run.values.filter((length) => length === size).length >= 5);
  });
}

Deno.test("by finds as many keys as the handler has slots, behind runs of one key", async () => {
  await using bus = await open();
  const [queue, together, keys] = [await queueOf(bus, numbers(160)), gate(), new Set()];
  const by = (m) => Math.floor(m.body / 20);
  const work = async (m) => {
    if (keys.add(by(m)).size === 8) together.open();
    await together;
    return m;
  };
  using run = observe(queue.consume().pipe(handle(work, { by, concurrency: 8 })));
  await until(() => run.values.length === 160);
  assert.deepEqual(bodies(run.values.toSorted((a, b) => by(a) - by(b))), numbers(160));
});

Deno.test("singleActive stays with one consumer through a backlog, and hands over in order", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("ordered"), { singleActive: true });
  const [stop, done] = [new AbortController(), []];
  for (const [worker, options] of [["first", { signal: stop.signal }], ["second", {}]]) {
    queue.consume(options).pipe(handle(async (m) => {
      if (m.body === 700) {
        stop.abort();
        await sleep(20);
      }
      done.push([m.body, worker]);
    })).subscribe();
    await bus.ready();
  }
  await fill(queue, numbers(1000));
  await until(() => done.length >= 1000);
  assert.deepEqual(done, numbers(1000).map((n) => [n, n <= 700 ? "first" : "second"]));
});

Deno.test("a pipeline that acknowledges by hand gets a window of 256", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(300));
  using run = observe(queue.consume());
  // The first message, which showed how the pipeline works, comes on top.
  await until(() => run.values.length >= 257);
  assert.deepEqual([await queue.depth(), bodies(run.values)], [43, numbers(257)]);
  await until(() => (run.values.forEach((m) => m.ack()), run.values.length === 300));
  assert.equal(healthOf(bus, queue).window, 256);
});

Deno.test("an explicit prefetch stays fixed, however hungry or stuck the handler is", async () => {
  await using bus = await open(HASTY);
  const queue = await queueOf(bus, numbers(500));
  let stuck = 0;
  const work = (m) => m.body < 400 ? undefined : forever(stuck++);
  using _run = observe(queue.consume({ prefetch: 7 }).pipe(handle(work, { concurrency: 50 })));
  await until(() => stuck >= 7);
  await depthBecomes(queue, 93);
  const { window, unfinished } = healthOf(bus, queue);
  assert.deepEqual([window, unfinished, stuck], [7, 7, 7]);
});

Deno.test("an urgent message overtakes the backlog of a slow handler", async () => {
  await using bus = await open();
  const settings = { type: "classic", arguments: { "x-max-priority": 5 } };
  const queue = await queueOf(bus, numbers(200), settings);
  using run = observe(queue.consume().pipe(handle((m) => sleep(200, m.body))));
  await until(() => run.values.length >= 3);
  await queue.publish("urgent", { priority: 5 });
  const before = run.values.length;
  await until(() => run.values.includes("urgent") || run.values.length >= before + 6);
  assert.ok(run.values.includes("urgent"), `It is still waiting after ${run.values}`);
});

for (const options of [{}, { prefetch: 256 }]) {
  const window = options.prefetch ? "a fixed window" : "no prefetch";
  Deno.test(`with ${window}, timers run between messages whose work is synchronous`, async () => {
    await using bus = await open();
    const queue = await queueOf(bus, numbers(4));
    let turned = true;
    const work = () => {
      const before = turned;
      turned = false;
      setTimeout(() => turned = true);
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);
      return before;
    };
    using run = observe(queue.consume(options).pipe(handle(work)));
    await until(() => run.values.length === 4);
    assert.deepEqual(run.values, [true, true, true, true]);
  });
}

Deno.test("an async handler goes on to the next message while its results wait", async () => {
  await using bus = await open();
  const [queue, saved] = [await queueOf(bus, numbers(3000)), gate()];
  let results = 0;
  const save = (n) => (results++, n >= 2000 && saved);
  const done = queue.consume({ limit: 3000 }).pipe(handle((m) => Promise.resolve(m.body)))
    .forEach(save);
  await until(() => results > 2010).finally(saved.open);
  await done;
});
