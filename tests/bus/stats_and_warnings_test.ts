import assert from "node:assert/strict";
import { take } from "rxjs";
import { handle, pull } from "@warren/rx";
import { open, port, unique } from "../support/broker.ts";
import { fail, observe, queueOf } from "../support/fates.ts";
import { all, gate, numbers, until } from "../support/helpers.ts";

for (const state of ["idle", "at work"]) {
  Deno.test(`closing a relay that is ${state} warns of nothing`, async () => {
    await using bus = await open();
    const from = await queueOf(bus, numbers(5));
    const publisher = bus.queue(unique("to"), { type: "classic" }).publisher();
    const [started, slowly] = [gate(), gate()];
    const work = (m) => (started.open(), slowly.then(() => m.body));
    from.consume().pipe(handle(work)).subscribe(publisher);
    await started;
    if (state === "idle") {
      slowly.open();
      await until(() => bus.stats().acknowledged === 5);
    }
    const closed = bus.close();
    slowly.open();
    await closed;
    assert.equal((await publisher.done).published, bus.stats().acknowledged);
    assert.deepEqual(bus.seen, []);
  });
}

Deno.test("stats().published leaves out the copies that parking makes", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(3));
  using _run = observe(queue.consume().pipe(handle(() => fail("bad"), { attempts: 1 })));
  await until(() => bus.stats().parked === 3);
  assert.equal(bus.stats().published, 3);
});

Deno.test("a handler's context keeps its signal when it is spread", async () => {
  const started = gate();
  const subscription = pull([1])
    .pipe(handle((_, context) => (started.open({ ...context }), gate())))
    .subscribe();
  const { signal, attempt } = await started;
  assert.deepEqual([signal?.aborted, attempt], [false, 1]);
  subscription.unsubscribe();
  assert.equal(signal.aborted, true);
});

/** An async iterable whose `next()` gives something with `then` that is no Promise. */
function foreign(step) {
  const next = () => ({ then: (resolve, reject) => void step().then(resolve, reject) });
  return { [Symbol.asyncIterator]: () => ({ next }) };
}

Deno.test("pull waits for a next() that returns a foreign thenable", async () => {
  const values = numbers(3).values();
  const source = foreign(() => Promise.resolve(values.next()));
  assert.deepEqual(await all(pull(source).pipe(take(10))), numbers(3));
  const broken = foreign(() => Promise.reject(new Error("cursor lost")));
  await assert.rejects(all(pull(broken).pipe(take(10))), /cursor lost/);
});

Deno.test("a bus, an exchange, a queue and a stream print their name and state", async () => {
  await using bus = await open();
  const shown = () =>
    [bus, bus.topic("orders"), bus.queue("jobs"), bus.stream("audit")].map((it) =>
      Deno.inspect(it)
    );
  assert.deepEqual(shown(), [
    `Bus { server: "127.0.0.1:${port}", state: "connected" }`,
    'Exchange { name: "orders", bus: "connected" }',
    'Queue { name: "jobs", bus: "connected" }',
    'Stream { name: "audit", bus: "connected" }',
  ]);
  await bus.close();
  assert.ok(shown().every((text) => text.includes('"closed"')));
});

Deno.test("a table of messages shows when and where each was published", async () => {
  await using bus = await open();
  const [news, timestamp] = [bus.fanout(unique("news")), new Date("2020-01-31T12:00:00Z")];
  const heard = all(news.listen({ limit: 1 }));
  await news.publish("old", { key: "k", timestamp });
  const { receivedAt, ...columns } = Object.fromEntries(Object.entries((await heard)[0]));
  assert.deepEqual(columns, { timestamp, exchange: news.name, key: "k", body: "old" });
  assert.ok(receivedAt > timestamp);
});
