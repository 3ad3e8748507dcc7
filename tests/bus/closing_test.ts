import assert from "node:assert/strict";
import { interval } from "rxjs";
import { handle, handleBatch, handleLatest } from "@warren/rx";
import { open, port, unique, url } from "../support/broker.ts";
import { all, bodies, collect, depthBecomes, fill, gate, numbers } from "../support/helpers.ts";
import { rejects, sorted, takeFrom, until } from "../support/helpers.ts";
import { program } from "../support/process.ts";
import { startProxy } from "../support/proxy.ts";

Deno.test("close() finishes the running message, hands back the rest, and the process exits", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fill(queue, numbers(10));
  await using worker = program("worker", url, queue.name, 1000, 256);
  await until(() => worker.out.includes("started 0"));
  const { code, out, err } = await worker.kill("SIGTERM");
  assert.deepEqual([code, out.replace("ready\n", ""), err], [0, "started 0\nfinished 0\n", ""]);
  await depthBecomes(queue, 9);
  assert.deepEqual(bodies(await takeFrom(queue, 9)), numbers(9, 1));
  assert.deepEqual(await queue.parked(), []);
});

Deno.test("while closing, handlers may publish, a failure requeues, and nothing is parked", async () => {
  await using other = await open();
  const bus = await open();
  const [from, to] = [unique("from"), unique("to")];
  await fill(other.queue(from), ["publishes", "emits", "fails", "backs off", "waits"]);
  const slowly = gate();
  const publisher = bus.queue(to).publisher();
  bus.queue(from).consume({ prefetch: 5 }).pipe(
    handle(async ({ body }) => {
      if (body !== "backs off") await slowly;
      if (body === "publishes") await bus.queue(to).publish("from the handler");
      else if (body !== "emits") throw new Error(body);
      return body;
    }, { concurrency: 4, backoff: 600_000 }),
    handle((body) => Promise.resolve(body)),
  ).subscribe(publisher);
  await until(() => bus.stats().received === 5);
  const closed = bus.close();
  await depthBecomes(other.queue(from), 2);
  slowly.open();
  await closed;
  assert.equal(bus.state, "closed");
  assert.deepEqual(await publisher.done, { published: 2, unrouted: 0 });
  const contents = async (name) => bodies(await takeFrom(other.queue(name), 3)).sort();
  assert.deepEqual(await contents(to), ["emits", "from the handler", "publishes"]);
  assert.deepEqual(await contents(from), ["backs off", "fails", "waits"]);
  assert.deepEqual(await other.queue(from).parked(), []);
});

Deno.test("close() hands back a batch that is still filling", async () => {
  await using other = await open();
  const bus = await open();
  const queue = other.queue(unique("rows"));
  await fill(queue, numbers(5));
  const got = all(bus.queue(queue.name).consume().pipe(handleBatch(bodies, { within: 600_000 })));
  await until(() => bus.stats().received === 5);
  await bus.close();
  assert.deepEqual(await got, []);
  assert.deepEqual(sorted(bodies(await takeFrom(queue, 5))), numbers(5));
});

Deno.test("close() waits for handlers of listen, and for an acknowledgement by hand", async () => {
  const bus = await open();
  const [news, out] = [bus.fanout(unique("news")), bus.fanout(unique("out"))];
  const slowly = gate();
  const results = [handle, handleLatest]
    .map((operator) => all(news.listen().pipe(operator(() => slowly.then(() => out.publish(1))))));
  const byHand = collect(news.consume(unique("manual")));
  await news.publish("x");
  await until(() => bus.stats().received === 3);
  const closed = bus.close();
  await until(() => out.publish(0));
  slowly.open();
  for (const result of results) assert.equal((await result).length, 1);
  byHand[0].ack();
  await closed;
  assert.equal(bus.stats().acknowledged, 1);
});

Deno.test("close() detaches publishers, confirms what they took, and refuses what comes later", async () => {
  await using other = await open();
  const stop = new AbortController();
  const bus = await open({ signal: stop.signal });
  const queue = bus.queue(unique("ticks"));
  const publisher = queue.publisher();
  interval(1).subscribe(publisher);
  await until(() => bus.stats().published > 5);
  stop.abort();
  await bus.closed;
  await depthBecomes(other.queue(queue.name), (await publisher.done).published);
  await rejects(queue.publish(1), "CLOSED");
  await rejects(all(queue.consume()), "CLOSED");
  await rejects(queue.depth(), "CLOSED");
  assert.equal(bus.close(), bus.closed);
});

Deno.test("at the deadline a stuck handler's signal aborts, and its message goes back", async () => {
  await using other = await open();
  const bus = await open({ drainTimeout: 300 });
  const queue = other.queue(unique("work"));
  await queue.publish("stuck");
  let signal;
  bus.queue(queue.name).consume().pipe(handle((_, context) => {
    signal = context.signal;
    return gate();
  })).subscribe();
  await until(() => signal);
  await bus.close();
  assert.equal(signal.aborted, true);
  await depthBecomes(queue, 1);
});

for (const fault of ["down", "freeze"]) {
  Deno.test(`close() on a link that is ${fault} ends, and counts the unconfirmed`, async () => {
    await using proxy = await startProxy(port);
    const bus = await open({ drainTimeout: 300, heartbeat: 600_000 }, proxy.url);
    const news = bus.fanout(unique("news"));
    const ended = all(news.listen());
    await news.publish("fine");
    proxy[fault]();
    const pending = numbers(3).map((n) => rejects(news.publish(n), "UNCONFIRMED"));
    await rejects(bus.close(), "UNCONFIRMED", /3 publishes unconfirmed/);
    await Promise.all([...pending, ended]);
    proxy.restore();
    await until(() => proxy.connections === 0);
  });
}

Deno.test("at the deadline, a handler's endless Observable is unsubscribed", async () => {
  await using bus = await open({ drainTimeout: 200 });
  const queue = bus.queue(unique("work"));
  await queue.publish("x");
  const started = gate();
  const ended = all(queue.consume().pipe(handle(() => (started.open(), interval(10)))));
  await started;
  await bus.close();
  await ended;
  assert.equal(bus.stats().acknowledged, 0);
});

Deno.test("a handler whose own source is cut off by close() has not done its work", async () => {
  await using bus = await open(), watcher = await open();
  const [orders, prices] = [bus.queue(unique("orders")), bus.fanout(unique("prices"))];
  await orders.publish("unpriced");
  orders.consume().pipe(handle(() => prices.listen({ limit: 1 }))).subscribe();
  await until(() => bus.stats().subscriptions === 2);
  await bus.close();
  await depthBecomes(watcher.queue(orders.name), 1);
});

Deno.test("a handler of listen that is waiting out an outage ends quietly at close()", async () => {
  await using bus = await open();
  const [feed, started, failing] = [bus.fanout(unique("feed")), gate(), gate()];
  const ended = all(
    feed.listen().pipe(handle(async () => {
      started.open();
      throw await failing;
    }, { attempts: Infinity })),
  );
  await feed.publish(1);
  await started;
  bus.close();
  failing.open(new Error("outage"));
  assert.deepEqual(await ended, []);
});
