import assert from "node:assert/strict";
import { firstValueFrom, fromEvent, NEVER, take, takeUntil } from "rxjs";
import { handle } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { all, bodies, collect, depthBecomes, fill, gate, numbers } from "../support/helpers.ts";
import { sorted, takeFrom, until } from "../support/helpers.ts";

const idle = (bus) => until(() => bus.stats().subscriptions === 0);

Deno.test("take(5) and firstValueFrom, acknowledged afterwards, leave exactly the rest", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fill(queue, numbers(600));
  const taken = [];
  for (const _ of numbers(40)) {
    const six = [
      ...await all(queue.consume().pipe(take(5))),
      await firstValueFrom(queue.consume()),
    ];
    for (const delivery of six) delivery.ack();
    taken.push(...bodies(six));
  }
  await idle(bus);
  await depthBecomes(queue, 360);
  assert.deepEqual(sorted([...taken, ...bodies(await takeFrom(queue, 360))]), numbers(600));
  assert.deepEqual(await queue.parked(), []);
  assert.deepEqual(bus.seen, []);
});

Deno.test("firstValueFrom, acknowledged each time, takes a queue's messages in order", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fill(queue, numbers(600));
  for (const n of numbers(20)) {
    const delivery = await firstValueFrom(queue.consume());
    delivery.ack();
    assert.equal(delivery.body, n);
  }
});

Deno.test("limit fetches no more than it takes, so an adopted queue is undisturbed", async () => {
  await using bus = await open(), other = await otherClient();
  const queue = bus.queue(unique("adopted"));
  await other.assertQueue(queue.name, { arguments: { "x-queue-type": "quorum" } });
  await fill(queue, numbers(1500));
  const got = [];
  for (const limit of [...Array(25).fill(1), 7, 255, 256, 257, 700]) {
    got.push(...await takeFrom(queue, limit));
  }
  assert.deepEqual(bodies(got), numbers(1500));
  assert.deepEqual(got.filter((message) => message.redelivered), []);
});

Deno.test("under a limit, each message is acknowledged without waiting for the rest", async () => {
  await using bus = await open(), other = await otherClient();
  const queue = bus.queue(unique("trickle"));
  const got = collect(queue.consume({ limit: 3 }).pipe(handle((m) => m.body)));
  for (const n of numbers(2)) {
    await queue.publish(n);
    await until(() => got.length === n + 1);
  }
  await fill(queue, [2, 3]);
  await idle(bus);
  const rest = await other.get(queue.name);
  assert.deepEqual([got, `${rest.content}`, rest.fields.redelivered], [[0, 1, 2], "3", false]);
});

Deno.test("work under a limit may take longer than drainTimeout", async () => {
  await using bus = await open({ drainTimeout: 100 });
  const queue = bus.queue(unique("work"));
  await fill(queue, numbers(4));
  const slow = handle((m) => new Promise((resolve) => setTimeout(resolve, 80, m.body)));
  assert.deepEqual(await all(queue.consume({ limit: 4 }).pipe(slow)), numbers(4));
  assert.equal(bus.stats().acknowledged, 4);
});

Deno.test("settling twice sends nothing and touches no other message", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fill(queue, numbers(3));
  const got = collect(queue.consume());
  await until(() => got.length === 3);
  got[1].ack();
  got[1].ack();
  got[1].requeue();
  got[1].park("too late");
  got[0].requeue();
  got[2].park("by hand");
  await until(() => got.length === 4 && bus.stats().parked === 1);
  assert.deepEqual([got[3].body, got[3].redelivered], [0, true]);
  got[3].ack();
  assert.deepEqual((await queue.parked()).map((m) => [m.body, m.reason]), [[2, "by hand"]]);
  assert.deepEqual(bus.seen.map((event) => event.type), ["parked"]);
});

Deno.test("a delivery that is never settled goes back after drainTimeout, and is reported", async () => {
  await using bus = await open({ drainTimeout: 200 });
  const queue = bus.queue(unique("work"));
  await queue.publish("forgotten");
  const forgotten = await firstValueFrom(queue.consume());
  await idle(bus);
  forgotten.ack();
  await depthBecomes(queue, 1);
  assert.match(bus.saw("stalled")[0].message, /have its ack\(\) called/);
});

Deno.test("a result that has lost its subscriber is not acknowledged", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fill(queue, numbers(3));
  const slowly = gate();
  const signals = [];
  const subscription = queue.consume({ prefetch: 3 }).pipe(handle((m, context) => {
    if (m.body === 1) signals.push(context.signal);
    return slowly.then(() => m.body === 0 ? undefined : "result");
  }, { concurrency: 2 })).subscribe();
  await until(() => bus.stats().received === 3);
  subscription.unsubscribe();
  assert.deepEqual(signals.map((signal) => signal.aborted), [true]);
  slowly.open();
  await idle(bus);
  await depthBecomes(queue, 2);
  assert.deepEqual(sorted(bodies(await takeFrom(queue, 2))), [1, 2]);
});

Deno.test("a signal completes the stream after the running handler", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fill(queue, numbers(5));
  const [stop, slowly] = [new AbortController(), gate()];
  const source = queue.consume({ signal: stop.signal, prefetch: 5 });
  const got = all(source.pipe(handle((m) => slowly.then(() => m.body))));
  await until(() => bus.stats().received === 5);
  stop.abort();
  await depthBecomes(queue, 4);
  slowly.open();
  assert.deepEqual(await got, [0]);
  assert.deepEqual(await all(queue.consume({ signal: stop.signal })), []);
});

Deno.test("singleActive gives every message to one consumer, and then to the next", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("ordered"), { singleActive: true });
  const stop = new AbortController();
  const first = collect(queue.consume({ signal: stop.signal }).pipe(handle((m) => m.body)));
  await bus.ready();
  const second = collect(queue.consume().pipe(handle((m) => m.body)));
  await bus.ready();
  await fill(queue, numbers(10));
  await until(() => first.length === 10);
  stop.abort();
  await until(() => bus.stats().subscriptions === 1);
  await queue.publish(10);
  await until(() => second.length === 1);
  assert.deepEqual([first, second], [numbers(10), [10]]);
});

Deno.test("work that outlasts drainTimeout after take() goes back, and is reported", async () => {
  await using bus = await open({ drainTimeout: 100 });
  const queue = bus.queue(unique("work"));
  await fill(queue, numbers(2));
  queue.consume().pipe(take(2), handle(() => gate(), { concurrency: 2 })).subscribe();
  await until(() => bus.saw("stalled").length > 0);
  assert.match(bus.saw("stalled")[0].message, /Use the limit option/);
  await depthBecomes(queue, 2);
});

Deno.test("a handler that stops because its signal aborted has not done its work", async () => {
  const handlers = [
    (_m, { signal }) => firstValueFrom(fromEvent(signal, "abort")).then(() => {}),
    (_m, { signal }) => NEVER.pipe(takeUntil(fromEvent(signal, "abort"))),
  ];
  await using watcher = await open();
  for (const handler of handlers) {
    for (const stop of ["unsubscribe", "close"]) {
      await using bus = await open({ drainTimeout: 300 });
      const queue = bus.queue(unique("work"));
      await queue.publish("unfinished");
      const subscription = queue.consume().pipe(handle(handler)).subscribe();
      await until(() => bus.stats().received === 1);
      await (stop === "close" ? bus.close() : subscription.unsubscribe());
      await depthBecomes(watcher.queue(queue.name), 1);
    }
  }
});

Deno.test("singleActive hands over in order when its consumer stops in the middle of work", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("ordered"), { singleActive: true });
  const [stop, slowly, done] = [new AbortController(), gate(), []];
  const work = handle((m) =>
    (m.body === 0 ? slowly : Promise.resolve()).then(() => done.push(m.body))
  );
  for (const options of [{ signal: stop.signal }, { limit: 4 }, {}]) {
    queue.consume({ ...options, prefetch: 10 }).pipe(work).subscribe();
    await bus.ready();
  }
  await fill(queue, numbers(30));
  await until(() => bus.stats().received === 10);
  stop.abort();
  await fill(queue, numbers(10, 30));
  slowly.open();
  await until(() => done.length === 40);
  assert.deepEqual(done, numbers(40));
});
