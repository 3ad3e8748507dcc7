import assert from "node:assert/strict";
import { delay, filter, from, map, merge, mergeMap, of, range, share, throwError } from "rxjs";
import { handle, handleBatch, handleLatest, mapBody, pull, where } from "@warren/rx";
import { open, unique } from "../support/broker.ts";
import { all, bodies, collect, depthBecomes, fill, gate, numbers } from "../support/helpers.ts";
import { rejects, sorted, takeFrom, until } from "../support/helpers.ts";

async function filledQueue(bus, values) {
  const queue = bus.queue(unique("work"));
  await fill(queue, values);
  return queue;
}

/** Closes the bus, which returns all that is unacknowledged, and checks what is left. */
async function leaves(bus, queue, expected) {
  await bus.close();
  await using next = await open();
  await depthBecomes(next.queue(queue.name), expected.length);
  assert.deepEqual(
    sorted(bodies(await takeFrom(next.queue(queue.name), expected.length))),
    expected,
  );
}

Deno.test("a slow, a failing and a stopped subscriber delay none of the others", async () => {
  await using bus = await open();
  const users = bus.topic(unique("users"));
  const keys = "user.registered";
  const names = ["email", "crm", "slow", "failing", "stopped"].map(unique);
  const run = (name, fn) =>
    collect(users.consume(name, { keys, prefetch: 8 }).pipe(handle(fn, { backoff: 0 })));
  const slowly = gate();
  const [email, crm] = [run(names[0], (m) => m.body), run(names[1], (m) => m.body)];
  const slow = run(names[2], (m) => slowly.then(() => m.body));
  run(names[3], () => Promise.reject(new Error("down")));
  await users.bind(names[4], { keys });

  await fill(users, numbers(50), { key: keys });
  await until(() => email.length === 50 && crm.length === 50);
  assert.deepEqual(slow, []);
  slowly.open();
  const stopped = run(names[4], (m) => m.body);
  await until(() => slow.length === 50 && stopped.length === 50 && bus.stats().parked === 50);
  for (const got of [email, crm, slow, stopped]) assert.deepEqual(got, numbers(50));
  assert.deepEqual(bodies(await bus.queue(names[3]).parked()), numbers(50));
});

Deno.test("behind a slow handle, a durable backlog stays in the broker", async () => {
  await using bus = await open();
  const queue = await filledQueue(bus, numbers(1000));
  const slowly = gate();
  const got = collect(queue.consume().pipe(handle((m) => slowly.then(() => m.body))));
  await until(() => bus.stats().received === 1);
  await depthBecomes(queue, 999);
  slowly.open();
  await until(() => got.length === 1000);
  assert.deepEqual(got, numbers(1000));
});

Deno.test("behind stock merge, filter and map, a slow handle still slows listen", async () => {
  await using bus = await open();
  const [a, b] = [bus.fanout(unique("a")), bus.fanout(unique("b"))];
  const slowly = gate();
  let [done, mostHeld] = [0, 0];
  merge(a.listen({ prefetch: 10 }), b.listen({ prefetch: 10 })).pipe(
    filter((m) => m.body >= 0),
    map((m) => m.body),
    handle(async () => {
      await slowly;
      mostHeld = Math.max(mostHeld, bus.stats().received - done++);
    }),
  ).subscribe();
  await Promise.all([fill(a, numbers(500)), fill(b, numbers(500))]);
  await until(() => bus.stats().received === 20);
  slowly.open();
  await until(() => done === 1000);
  assert.equal(mostHeld, 20);
});

Deno.test("where that drops 99% of a long queue leaves it empty", async () => {
  const bus = await open();
  const queue = await filledQueue(bus, numbers(5000));
  const got = all(
    queue.consume({ limit: 5000 }).pipe(where((m) => m.body % 100 === 0), handle((m) => m.body)),
  );
  assert.deepEqual(await got, numbers(50).map((n) => n * 100));
  await leaves(bus, queue, []);
  assert.deepEqual(bus.seen, []);
});

Deno.test("handle keeps the order of each key under concurrency", async () => {
  await using bus = await open();
  const queue = await filledQueue(bus, numbers(600));
  const running = new Set();
  let most = 0;
  const got = await all(
    queue.consume({ limit: 600 }).pipe(handle(async ({ body }) => {
      assert.ok(!running.has(body % 7));
      most = Math.max(most, running.add(body % 7).size);
      await new Promise((resolve) => setTimeout(resolve, body % 3));
      running.delete(body % 7);
      return body;
    }, { concurrency: 4, by: (m) => m.body % 7, attempts: 1 })),
  );
  assert.equal(most, 4);
  for (const key of numbers(7)) {
    assert.deepEqual(got.filter((n) => n % 7 === key), numbers(600).filter((n) => n % 7 === key));
  }
});

Deno.test("a stuck message neither holds up the others nor is acknowledged with them", async () => {
  const bus = await open({ drainTimeout: 500 });
  const queue = await filledQueue(bus, numbers(500));
  const got = collect(
    queue.consume({ prefetch: 8 })
      .pipe(handle((m) => m.body === 3 ? gate() : m.body, { concurrency: 2 })),
  );
  await until(() => got.length === 499);
  await leaves(bus, queue, [3]);
});

Deno.test("a handler may return an Observable, and its completion acknowledges", async () => {
  const bus = await open();
  const queue = await filledQueue(bus, numbers(4));
  const got = await all(
    queue.consume({ limit: 4 }).pipe(handle((m) =>
      of(m).pipe(
        filter(({ body }) => body > 0),
        delay(1),
        mergeMap(({ body }) => body === 2 ? throwError(() => new Error("two")) : of(body, -body)),
      ), { attempts: 1 })),
  );
  assert.deepEqual(got, [1, -1, 3, -3]);
  await until(() => bus.stats().parked === 1);
  assert.deepEqual(bodies(await queue.parked()), [2]);
  await leaves(bus, queue, []);
});

Deno.test("attempts can wait out an outage, and give up on other errors", async () => {
  await using bus = await open();
  const queue = await filledQueue(bus, ["outage", "invalid"]);
  const got = await all(
    queue.consume({ limit: 2 }).pipe(handle((m, { attempt }) => {
      if (m.body === "invalid" || attempt < 8) throw new Error(m.body);
      return attempt;
    }, { attempts: (error) => error.message === "outage" ? Infinity : 1, backoff: () => 0 })),
  );
  assert.deepEqual(got, [8]);
  await until(() => bus.stats().parked === 1);
  assert.equal((await queue.parked())[0].headers["x-failure-attempts"], 1);
});

Deno.test("after share(), a delivery waits for both branches, and a failure wins", async () => {
  await using bus = await open();
  const queue = await filledQueue(bus, numbers(3));
  const shared = queue.consume({ prefetch: 3 }).pipe(share());
  const slowly = gate();
  const quick = collect(shared.pipe(handle((m) => m.body)));
  shared.pipe(handle(async (m) => {
    await slowly;
    if (m.body === 1) throw new Error("one");
  }, { attempts: 1 })).subscribe();
  await until(() => quick.length === 3);
  assert.equal(bus.stats().acknowledged, 0);
  slowly.open();
  await until(() => bus.stats().acknowledged === 2 && bus.stats().parked === 1);
  assert.deepEqual(bodies(await queue.parked()), [1]);
});

Deno.test("a second subscriber to one consume() is told that they would compete", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  const source = queue.consume();
  const first = source.subscribe();
  await rejects(all(source), "INVALID_ARGUMENT", /share\(\)/);
  first.unsubscribe();
  const again = collect(source.pipe(handle((m) => m.body)));
  await queue.publish("for the new subscriber");
  await until(() => again.length > 0);
  assert.deepEqual(again, ["for the new subscriber"]);
});

Deno.test("where and mapBody refuse a promise, and park nothing for it", async () => {
  const bus = await open();
  const queue = await filledQueue(bus, [1]);
  for (const operator of [where, mapBody]) {
    const stream = queue.consume().pipe(operator(() => Promise.resolve(true)));
    await rejects(all(stream), "INVALID_ARGUMENT", /synchronous/);
  }
  await leaves(bus, queue, [1]);
});

Deno.test("with nowhere to park, a throw errors the stream", async () => {
  await using bus = await open();
  const news = bus.fanout(unique("news"));
  for (const operator of [where, mapBody, handle, handleBatch, handleLatest]) {
    const boom = operator(() => assert.fail("boom"), { size: 1 });
    const failed = assert.rejects(all(news.listen().pipe(boom)), /boom/);
    await news.publish(1);
    await failed;
  }
});

Deno.test("a batch goes when it holds the whole window", async () => {
  await using bus = await open();
  const queue = await filledQueue(bus, numbers(30));
  const sizes = collect(
    queue.consume({ prefetch: 10 })
      .pipe(handleBatch((batch) => batch.length, { size: 1000, within: 600_000 })),
  );
  await until(() => sizes.length === 3);
  assert.deepEqual(sizes, [10, 10, 10]);
});

Deno.test("handleLatest with more keys than the window stays fresh", async () => {
  await using bus = await open();
  const ticks = bus.fanout(unique("ticks"));
  const slowly = gate();
  const got = collect(
    ticks.listen({ prefetch: 8 })
      .pipe(handleLatest((m) => slowly.then(() => m.body), { by: (m) => m.body % 100 })),
  );
  await fill(ticks, numbers(2000));
  await until(() => bus.stats().received === 2000);
  slowly.open();
  await until(() => got.length === 101);
  assert.deepEqual(sorted(got), [0, ...numbers(100, 1900)]);
});

Deno.test("handleLatest refuses a delivery, and loses none", async () => {
  const bus = await open();
  const queue = await filledQueue(bus, numbers(3));
  const stream = queue.consume().pipe(handleLatest(() => assert.fail()));
  await rejects(all(stream), "INVALID_ARGUMENT", /refuses a Delivery/);
  await leaves(bus, queue, numbers(3));
});

Deno.test("input that no hold can slow is capped, after the accepted work is done", async () => {
  let handled = 0;
  const slow = handle(() => Promise.resolve(handled++));
  await rejects(all(range(0, 1e9).pipe(slow)), "BUFFER_FULL", /pull\(\)/);
  assert.equal(handled, 100_000);
});

Deno.test("pull reads no further ahead than its window, whatever it reads", async () => {
  const kinds = [(items) => items, (items) => ReadableStream.from(items), async function* (items) {
    yield* items;
  }];
  for (const kind of kinds) {
    let [read, done, ended] = [0, 0, false];
    const endless = function* () {
      try {
        while (true) yield read++;
      } finally {
        ended = true;
      }
    };
    const subscription = pull(kind(endless()), { prefetch: 4 })
      .pipe(handle(() => from(Promise.resolve(assert.ok(read - done++ <= 5))))).subscribe();
    await until(() => done > 100);
    subscription.unsubscribe();
    await until(() => ended);
  }
});

Deno.test("a batch counts places in the window, not values", async () => {
  const sizes = handleBatch((values) => values.length, { size: 40, within: 600_000 });
  const rows = pull(numbers(4), { prefetch: 8 }).pipe(mergeMap(() => numbers(20)), sizes);
  assert.deepEqual(await all(rows), [40, 40]);
  const batches = pull(numbers(16), { prefetch: 8 }).pipe(handleBatch(() => 0, { size: 4 }), sizes);
  assert.deepEqual(await all(batches), [2, 2]);
});

Deno.test("a batch of values that share their places doesn't wait for more than can come", async () => {
  const sizes = handleBatch((values) => values.length, { size: 1000, within: 600_000 });
  const rows = pull(numbers(50), { prefetch: 10 }).pipe(mergeMap(() => numbers(3)), sizes);
  assert.equal((await all(rows)).reduce((sum, size) => sum + size), 150);
});

Deno.test("a handler may be a generator, which runs to its end before the acknowledgement", async () => {
  await using bus = await open();
  const queue = await filledQueue(bus, [1, 10]);
  const twice = handle(async function* (m) {
    yield m.body;
    yield m.body + 1;
  });
  assert.deepEqual(await all(queue.consume({ limit: 2 }).pipe(twice)), [1, 2, 10, 11]);
  assert.equal(bus.stats().acknowledged, 2);
});
