import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { bufferCount } from "rxjs";
import { handle, handleBatch } from "@warren/rx";
import { open } from "../support/broker.ts";
import { observe, queueOf } from "../support/fates.ts";
import { healthOf } from "../support/health.ts";
import { all, fill, gate, numbers, sorted, until } from "../support/helpers.ts";

const QUORUM = { type: "quorum" };

/** Starts a worker on a bus of its own, which disposing of it closes. */
async function startWorker(queue, work, options, settings) {
  const bus = await open();
  bus.queue(queue.name, settings).consume().pipe(handle(work, options)).subscribe();
  await bus.ready();
  return bus;
}

for (const options of [{ concurrency: 2 }, { concurrency: 2, by: (m) => m.body }, {}]) {
  Deno.test(`slow jobs after quick ones are shared by workers with {${Object.keys(options)}}`, async () => {
    await using bus = await open(), workers = new AsyncDisposableStack();
    const queue = await queueOf(bus, numbers(10_040), QUORUM);
    const [done, slowOnes] = [[], [0, 0, 0, 0]];
    const workOf = (worker) => async ({ body }) => {
      if (body >= 10_000) await sleep(600, slowOnes[worker]++);
      done.push(body);
    };
    // The first worker has fetched all the slow jobs by the time that the others come.
    workers.use(await startWorker(queue, workOf(0), options));
    await until(() => slowOnes[0] > 0);
    for (const worker of [1, 2, 3]) workers.use(await startWorker(queue, workOf(worker), options));
    await until(() => done.length >= 10_040, 60_000);
    assert.ok(Math.max(...slowOnes) <= 20, `They did ${slowOnes}`);
    assert.deepEqual(sorted(done), numbers(10_040));
  });
}

for (const options of [{ concurrency: 8 }, { concurrency: 8, by: (m) => m.body }]) {
  Deno.test(`with {${Object.keys(options)}}, one long job doesn't hold up those behind it`, async () => {
    await using bus = await open();
    const [queue, others] = [await queueOf(bus, numbers(3401), QUORUM), gate()];
    const done = [];
    const work = async ({ body }) => {
      if (body >= 3000) await (body === 3000 ? others : sleep(50));
      if (done.push(body) === 3400) others.open();
    };
    using _run = observe(queue.consume().pipe(handle(work, options)));
    await until(() => done.length >= 3401).finally(others.open);
    assert.deepEqual(sorted(done), numbers(3401));
  });
}

Deno.test("a lone worker's order holds when its backlog goes back", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(3040), QUORUM);
  const work = (m) => m.body < 3000 ? m : sleep(100, m);
  const handled = await all(queue.consume({ limit: 3040 }).pipe(handle(work)));
  assert.deepEqual(handled.map((m) => m.body), numbers(3040));
  assert.ok(handled.at(-1).redelivered, "The backlog didn't go back");
});

Deno.test("one slow job sends no backlog back", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(3040), QUORUM);
  const work = (m) => m.body === 3000 ? sleep(2000, m) : m;
  const handled = await all(queue.consume({ limit: 3040 }).pipe(handle(work)));
  assert.equal(handled.filter((m) => m.body > 3000 && m.redelivered).length, 0);
});

Deno.test("an urgent message overtakes slow jobs that a quick worker had fetched", async () => {
  await using bus = await open();
  const settings = { type: "classic", arguments: { "x-max-priority": 5 } };
  const [queue, slow] = [await queueOf(bus, numbers(3050), settings), []];
  const work = (m) => m.body < 3000 || sleep(200, slow.push(m.body));
  using _run = observe(queue.consume().pipe(handle(work)));
  await until(() => slow.length > 0);
  await queue.publish("urgent", { priority: 5 });
  await until(() => slow.includes("urgent"));
  assert.ok(slow.length < 20, `It waited behind ${slow.length}`);
});

Deno.test("17 deploys of a single active consumer on a plain queue park and repeat nothing", async () => {
  await using bus = await open();
  const settings = { singleActive: true, plain: true };
  const [queue, done] = [await queueOf(bus, numbers(400), settings), []];
  let jobTime = 100;
  const deploy = () => startWorker(queue, (m) => sleep(jobTime, done.push(m.body)), {}, settings);
  let running = await deploy();
  for (const _ of numbers(17)) {
    const [before, next] = [done.length, await deploy()];
    await until(() => done.length >= before + 3);
    await running.close();
    running = next;
  }
  await using _last = running;
  jobTime = 0;
  await until(async () => done.length + (await queue.info()).parked >= 400);
  assert.deepEqual(done, numbers(400));
});

Deno.test("a single active consumer fetches 16, or what its handlers or a buffer need", async () => {
  await using bus = await open();
  const nothing = () => {};
  for (
    const [operators, prefetch] of [
      [[handle(nothing)], 16],
      [[handle(nothing, { concurrency: 40 })], 40],
      [[handleBatch(nothing, { size: 50 })], 100],
      [[bufferCount(100), handle(nothing)], 256],
    ]
  ) {
    const queue = await queueOf(bus, [], { singleActive: true });
    using _run = observe(queue.consume().pipe(...operators));
    const before = bus.stats().acknowledged;
    await fill(queue, numbers(200));
    await until(() => bus.stats().acknowledged === before + 200);
    assert.equal(healthOf(bus, queue).window, prefetch);
  }
});
