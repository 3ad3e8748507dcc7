import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { concatMap, timer } from "rxjs";
import { handle, handleBatch, mapBody } from "@warren/rx";
import { open } from "../support/broker.ts";
import { assertLeft, fail, forever, observe, queueOf } from "../support/fates.ts";
import { all, gate, takeFrom, until } from "../support/helpers.ts";

function noting(name, log) {
  return {
    publish: () => (log.push(`${name} sends`), () => log.push(`${name} sent`)),
    async process(_source, _messages, run) {
      log.push(`${name} begins`);
      await run();
      log.push(`${name} ends`);
    },
  };
}

Deno.test("tracers nest, the first outermost, and each may leave out a hook", async () => {
  const log = [];
  const tracer = [noting("outer", log), {}, { publish() {} }, noting("inner", log)];
  await using bus = await open({ tracer });
  const queue = await queueOf(bus, [1]);
  const results = await all(
    queue.consume({ limit: 1 }).pipe(handle(() => log.push("handler") && "result")),
  );
  assert.deepEqual(results, ["result"]);
  assert.equal(
    log.join(),
    "outer sends,inner sends,inner sent,outer sent," +
      "outer begins,inner begins,handler,inner ends,outer ends",
  );
});

/** Each kind of handler, which does `work` after a wait. */
const HANDLERS = {
  "an async function": (work) => () => sleep(20).then(work),
  "a generator": (work) =>
    function* () {
      yield sleep(20);
      yield work();
    },
  "an async generator": (work) =>
    async function* () {
      yield await sleep(20);
      yield work();
    },
  "an Observable": (work) => () => timer(20).pipe(concatMap(() => Promise.resolve().then(work))),
  "a promise of an Observable": (work) => () => sleep(1, timer(20).pipe(concatMap(() => [work()]))),
};

for (const [kind, handlerFor] of Object.entries(HANDLERS)) {
  Deno.test(`run() settles when the attempt of ${kind} has, which runs in the hook's context`, async () => {
    const [tenant, log] = [new AsyncLocalStorage(), []];
    const process = (_source, [message], run) =>
      tenant.run(message.body, run).then(
        () => log.push("resolved"),
        (error) => log.push(error.message),
      );
    await using bus = await open({ tracer: { process } });
    const queue = await queueOf(bus, ["acme", "bad"]);
    const work = () =>
      log.push(tenant.getStore()) && tenant.getStore() === "bad" && fail("rejected");
    await all(queue.consume({ limit: 2 }).pipe(handle(handlerFor(work), { attempts: 1 })));
    await until(() => bus.stats().parked === 1);
    assert.deepEqual(log, ["acme", "resolved", "bad", "rejected"]);
    // The hook caught the error, which doesn't make the attempt a success.
    await assertLeft(bus, queue, { parked: ["bad"] });
  });
}

Deno.test("run() rejects when the attempt times out", async () => {
  const errors = [];
  const process = (_source, _messages, run) => run().catch((error) => errors.push(error.code));
  await using bus = await open({ tracer: { process } });
  const queue = await queueOf(bus, ["hangs"]);
  await all(queue.consume({ limit: 1 }).pipe(handle(forever, { timeout: 20, attempts: 1 })));
  await until(() => errors.length > 0 && bus.stats().parked === 1);
  assert.deepEqual(errors, ["TIMEOUT"]);
});

const SLIPS = {
  "never calls run()": [() => {}, /without calling run/],
  "throws before run()": [() => fail("no tenant"), /no tenant/],
  "throws after run()": [(_source, _all, run) => run().then(() => fail("no commit")), /no commit/],
};

for (const [name, [process, reason]] of Object.entries(SLIPS)) {
  Deno.test(`a hook that ${name} fails the attempt, and nothing is emitted`, async () => {
    await using bus = await open({ tracer: { process } });
    const queue = await queueOf(bus, [1]);
    assert.deepEqual(
      await all(queue.consume({ limit: 1 }).pipe(handle(() => 1, { attempts: 1 }))),
      [],
    );
    await until(() => bus.stats().parked === 1);
    assert.match((await queue.parked())[0].reason, reason);
  });
}

Deno.test("a hook that forgets to await run() acknowledges nothing early", async () => {
  await using bus = await open({
    drainTimeout: 300,
    tracer: { process: (_s, _m, run) => void run() },
  });
  const [queue, started] = [await queueOf(bus, [1]), gate()];
  using _run = observe(queue.consume().pipe(handle(() => (started.open(), forever()))));
  await started;
  await assertLeft(bus, queue, { queued: [1] });
});

Deno.test("a hook that throws at a confirm is reported, and the publish succeeds", async () => {
  await using bus = await open({ tracer: { publish: () => () => fail("a bug") } });
  assert.equal(await (await queueOf(bus, [1])).depth(), 1);
  assert.match(bus.saw("warning")[0].message, /tracer threw.*a bug/);
});

Deno.test("key, id and headers get the message that a value was made from", async () => {
  await using bus = await open();
  const carrying = {
    key: (_body, m) => `for.${m?.headers.tenant}`,
    id: (_body, m) => `from ${m?.id}`,
    headers: (_body, m) => ({ tenant: m?.headers.tenant }),
  };
  const STEPS = [
    [handle(() => Promise.resolve("new")), ["for.acme", "from a", "acme"]],
    [mapBody(() => "new"), ["for.acme", "from a", "acme"]],
    [handleBatch(() => "of two", { size: 2 }), ["for.undefined", "from undefined", undefined]],
  ];
  for (const [step, expected] of STEPS) {
    const [from, to] = [await queueOf(bus, []), await queueOf(bus, [])];
    for (const id of ["a", "b"]) await from.publish("old", { id, headers: { tenant: "acme" } });
    from.consume({ limit: 2 }).pipe(step).subscribe(to.publisher(carrying));
    const [{ key, id, headers }] = await takeFrom(to, 1);
    assert.deepEqual([key, id, headers.tenant], expected);
  }
});
