import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { gzipSync } from "node:zlib";
import { firstValueFrom, range, Subject, tap, throwError } from "rxjs";
import { z } from "zod";
import { handle, json, mapBody, pull } from "@warren/rx";
import { open, otherClient, port, unique, url } from "../support/broker.ts";
import { all, bodies, collect, depthBecomes, fill, gate, numbers } from "../support/helpers.ts";
import { rejects, takeFrom, until } from "../support/helpers.ts";
import { program } from "../support/process.ts";
import { startProxy } from "../support/proxy.ts";

Deno.test("a message is persistent, has an id and a timestamp, and says if it was routed", async () => {
  await using bus = await open();
  const news = bus.fanout(unique("news"));
  assert.equal((await news.publish("unheard")).routed, false);
  await rejects(news.publish("unheard", { mandatory: true }), "UNROUTABLE");
  const got = all(news.listen({ limit: 2 }));
  const receipt = await news.publish("a");
  await news.publish("b", { persistent: false });
  const [a, b] = await got;
  assert.deepEqual(receipt, { id: a.id, routed: true });
  assert.notEqual(a.id, b.id);
  assert.ok(Math.abs(a.timestamp - Date.now()) < 60_000);
  assert.deepEqual([a, b].map((m) => m.properties.deliveryMode), [2, 1]);
});

Deno.test("returns are matched to the right publish when ids repeat", async () => {
  await using bus = await open();
  const files = bus.exchange(unique("files"), { type: "headers" });
  await files.bind(unique("even"), { headers: { parity: 0 } });
  const receipts = await Promise.all(
    numbers(200).map((n) => files.publish("same", { id: "same", headers: { parity: n % 2 } })),
  );
  assert.deepEqual(receipts.map((r) => r.routed), numbers(200).map((n) => n % 2 === 0));
});

Deno.test("a message for a deleted work queue is not dropped", async () => {
  await using bus = await open(), other = await otherClient();
  const queue = bus.queue(unique("work"));
  await queue.publish("before");
  await other.deleteQueue(queue.name);
  await fill(queue, numbers(20));
  assert.deepEqual(bodies(await takeFrom(queue, 20)), numbers(20));
});

Deno.test("a full queue's refusals are retried in order, and hold up no other queue", async () => {
  await using bus = await open();
  const args = { "x-max-length": 2, "x-overflow": "reject-publish" };
  const full = bus.queue(unique("full"), { type: "classic", arguments: args });
  const done = fill(full, numbers(6));
  await until(() => bus.saw("warning").length > 0);
  assert.equal((await bus.queue(unique("other")).publish("passes")).routed, true);
  assert.deepEqual(bodies(await takeFrom(full, 6)), numbers(6));
  assert.deepEqual(await done, { published: 6, unrouted: 0 });
});

Deno.test("an unusable key, header or option fails alone", async () => {
  await using bus = await open();
  const news = bus.topic(unique("news"));
  const got = collect(news.listen());
  const bad = [
    [{ key: "é".repeat(128) }, "INVALID_ARGUMENT", /255 bytes/],
    [{ headers: { map: new Map() } }, "INVALID_ARGUMENT", /Header "map"/],
    [{ headers: { big: "x".repeat(140_000) } }, "UNENCODABLE", /headers/],
    [{ headers: { CC: "not a list" } }, "REJECTED", /CC/],
    [{ correlationId: "x".repeat(300) }, "UNENCODABLE", /correlationId/],
    [{ ttl: -1 }, "INVALID_ARGUMENT", /ttl/],
  ];
  await Promise.all(bad.flatMap(([options, code, pattern], n) => [
    rejects(news.publish("bad", options), code, pattern),
    news.publish(n),
  ]));
  await until(() => new Set(bodies(got)).size === bad.length);
  assert.deepEqual([...new Set(bodies(got))], numbers(bad.length));
});

Deno.test("forwarding keeps the bytes and the identity, and disarms what would act again", async () => {
  await using bus = await open(), other = await otherClient();
  const [from, to] = [bus.topic(unique("from")), bus.topic(unique("to"))];
  const got = all(to.listen({ limit: 2 }));
  const source = from.listen();
  source.subscribe(to.publisher());
  source.pipe(mapBody(({ price }) => price * 2)).subscribe(to.publisher({ key: "doubled" }));
  await bus.ready();
  const content = gzipSync('{ "price": 1.2730 }');
  const shared = { correlationId: "c", replyTo: "r", type: "t", appId: "a" };
  other.publish(from.name, "fx.gbp", content, {
    ...shared,
    messageId: "id",
    contentType: "application/json",
    contentEncoding: "gzip",
    expiration: 60_000,
    userId: "guest",
    headers: { trace: { "!": "long", value: 2n ** 62n + 1n }, CC: ["copy"], "x-delivery-count": 9 },
  });
  const [doubled, same] = (await got).sort((a, b) => a.key.localeCompare(b.key));
  assert.deepEqual(Buffer.from(same.bytes), content);
  assert.deepEqual([same.key, same.id, doubled.body], ["fx.gbp", "id", 2.546]);
  assert.notEqual(doubled.id, "id");
  assert.deepEqual(doubled.properties, {
    ...shared,
    contentType: "application/json",
    deliveryMode: 2,
  });
  assert.deepEqual(same.headers, {
    trace: 2n ** 62n + 1n,
    "x-original-cc": ["copy"],
    "x-original-expiration": "60000",
    "x-original-user-id": "guest",
  });
  await rejects(to.publish({ ...same, body: 1 }), "UNENCODABLE", /mapBody/);
  await rejects(to.publish([same]), "UNENCODABLE", /holds a Message/);
});

Deno.test("a relay parks what can never be sent, and goes on", async () => {
  await using bus = await open();
  const to = bus.queue(unique("to"), { codec: json(z.number()) });
  for (const operator of [tap(), mapBody((body) => body), handle((m) => m.body)]) {
    const from = bus.queue(unique("from"));
    await fill(from, [1, "two", 3]);
    const publisher = to.publisher();
    from.consume({ limit: 3 }).pipe(operator).subscribe(publisher);
    assert.deepEqual(await publisher.done, { published: 2, unrouted: 0 });
    assert.deepEqual(bodies(await takeFrom(to, 2)), [1, 3]);
    await until(() => bus.stats().subscriptions === 0);
    assert.deepEqual(bodies(await from.parked()), ["two"]);
  }
});

Deno.test("behind a publisher that can't send, nothing is acknowledged and the backlog stays", async () => {
  await using proxy = await startProxy(port);
  await using bus = await open({}, proxy.url), direct = await open();
  const [from, feed, to] = [unique("from"), unique("feed"), unique("to")];
  proxy.freeze("publishing");
  bus.queue(from).consume({ prefetch: 10 }).pipe(handle((m) => m.body))
    .subscribe(bus.queue(to).publisher());
  bus.fanout(feed).listen({ prefetch: 10 }).subscribe(bus.queue(to).publisher());
  await bus.ready();
  await fill(direct.queue(from), numbers(300));
  await fill(direct.fanout(feed), numbers(300));
  await depthBecomes(direct.queue(from), 290);
  await until(() => bus.stats().received >= 20);
  const { received, unconfirmed, acknowledged } = bus.stats();
  assert.deepEqual([received, unconfirmed, acknowledged], [20, 20, 0]);
  proxy.restore();
  await until(() => bus.stats().published === 600 && bus.stats().acknowledged === 300);
});

Deno.test("publish() of a delivery delays its acknowledgement until the confirm, and gives none", async () => {
  await using bus = await open();
  const [from, to] = [bus.queue(unique("from")), bus.queue(unique("to"))];
  await from.publish("once");
  const delivery = await firstValueFrom(from.consume());
  await to.publish(delivery);
  assert.equal(bus.stats().acknowledged, 0);
  const sent = to.publish(delivery);
  delivery.ack();
  assert.equal(bus.stats().acknowledged, 0);
  await sent;
  assert.equal(bus.stats().acknowledged, 1);
});

Deno.test("pull of an endless generator stays within the window and bufferBytes", async () => {
  await using bus = await open({ bufferBytes: 1_000_000 });
  const queue = bus.queue(unique("sink"), { type: "classic" });
  for (const [size, count] of [[10, 5000], [100_000, 100]]) {
    const most = { unconfirmed: 0, bufferedBytes: 0 };
    const endless = function* () {
      while (true) {
        for (const key in most) most[key] = Math.max(most[key], bus.stats()[key]);
        yield "x".repeat(size);
      }
    };
    const [publisher, before] = [queue.publisher(), bus.stats().published];
    pull(endless()).subscribe(publisher);
    await until(() => bus.stats().published > before + count);
    publisher.unsubscribe();
    await publisher.done;
    assert.ok(most.unconfirmed < 256 && most.bufferedBytes <= 1_000_000, JSON.stringify(most));
  }
  await queue.delete();
});

Deno.test("range past the buffer gives BUFFER_FULL, and all that was accepted arrives", async () => {
  await using bus = await open({ bufferBytes: 3_000_000 });
  const queue = bus.queue(unique("sink"));
  const publisher = queue.publisher();
  let emitted = 0;
  range(0, 1e9).pipe(tap(() => emitted++)).subscribe(publisher);
  await rejects(queue.publish("unawaited too"), "BUFFER_FULL");
  await rejects(publisher.done, "BUFFER_FULL", /pull\(\)/);
  assert.ok(emitted > 5000);
  assert.deepEqual(bodies(await takeFrom(queue, emitted - 1)), numbers(emitted - 1));
  assert.equal(await queue.depth(), 0);
});

Deno.test("done rejects when the source fails, and a failed publisher lets go of its source", async () => {
  await using bus = await open();
  const news = bus.fanout(unique("news"));
  const [first, second] = [news.publisher(), news.publisher({ mandatory: true })];
  throwError(() => new Error("source")).subscribe(first);
  await assert.rejects(first.done, /source/);
  const source = new Subject();
  source.subscribe(second);
  source.next("unheard");
  await rejects(second.done, "UNROUTABLE");
  assert.equal(source.observed, false);
});

Deno.test("a publisher's failure that nobody observes ends the process loudly", async () => {
  const { code, err } = await program("unobserved", url, unique("missing")).ended;
  assert.equal(code, 1);
  assert.match(err, /Uncaught \(in promise\) WarrenError: There is no exchange/);
});

Deno.test("a signal stops the wait for a confirm, and an unsent message stays unsent", async () => {
  await using proxy = await startProxy(port);
  await using bus = await open({}, proxy.url);
  const queue = bus.queue(unique("work"));
  proxy.down();
  await rejects(queue.publish("given up", { signal: AbortSignal.timeout(20) }), "ABORTED");
  assert.equal(bus.stats().bufferedBytes, 0);
  proxy.restore();
  await queue.publish("kept");
  assert.deepEqual(bodies(await takeFrom(queue, 1)), ["kept"]);
});

Deno.test("a stock operator that throws between a handler and a publisher parks the message", async () => {
  await using bus = await open();
  const [from, to] = [bus.queue(unique("from")), bus.queue(unique("to"))];
  await from.publish("precious");
  const publisher = to.publisher();
  from.consume().pipe(handle((m) => m.body), tap(() => assert.fail("bug"))).subscribe(publisher);
  await assert.rejects(publisher.done, /bug/);
  await until(() => bus.stats().parked === 1);
  assert.deepEqual(bodies(await from.parked()), ["precious"]);
  assert.equal(bus.stats().acknowledged, 0);
});

Deno.test("a failed publish that the handler catches or retries parks nothing", async () => {
  await using bus = await open();
  const [from, to] = [bus.queue(unique("from")), bus.queue(unique("to"))];
  const nowhere = (m) => bus.fanout(unique("empty")).publish(m, { mandatory: true });
  const handlers = [
    (m) => nowhere(m).catch(() => to.publish(m)),
    (m, { attempt }) => attempt === 1 ? nowhere(m) : to.publish(m),
  ];
  for (const handler of handlers) {
    await from.publish("x");
    await all(from.consume({ limit: 1 }).pipe(handle(handler, { backoff: 0 })));
  }
  assert.deepEqual([bus.stats().acknowledged, await from.parked(), await to.depth()], [2, [], 2]);
});

Deno.test("a relay waits for room when its results fill bufferBytes, and keeps its order", async () => {
  await using bus = await open({ bufferBytes: 1_000_000 });
  const [from, to] = [bus.queue(unique("from")), bus.queue(unique("to"))];
  await fill(from, numbers(300));
  let peak = 0;
  const publisher = to.publisher();
  from.consume({ limit: 280 }).pipe(
    mapBody((n) => `${n}`.padEnd(100_000)),
    tap(() => peak = Math.max(peak, bus.stats().bufferedBytes)),
  ).subscribe(publisher);
  await publisher.done;
  assert.ok(peak < 1_200_000, `${peak} bytes were buffered`);
  assert.deepEqual(bodies(await takeFrom(to, 280)).map(Number), numbers(280));
  assert.ok((await takeFrom(from, 20)).every((message) => !message.redelivered));
});

Deno.test("a message that is forwarded to a work queue keeps its key", async () => {
  await using bus = await open();
  const [topic, queue] = [bus.topic(unique("events")), bus.queue(unique("work"))];
  topic.listen({ limit: 1 }).subscribe(queue.publisher());
  await queue.publish("x", { key: "given" });
  await topic.publish("y", { key: "order.paid" });
  const got = (await takeFrom(queue, 2)).map((m) => [m.exchange, m.key]);
  assert.deepEqual(got, [["", "given"], [topic.name, "order.paid"]]);
});

Deno.test("handlers that each await a publish are never told BUFFER_FULL", async () => {
  await using bus = await open({ bufferBytes: 20_000 });
  const [from, to] = [bus.queue(unique("from")), bus.queue(unique("to"))];
  await fill(from, numbers(40));
  const relay = handle(() => to.publish("x".repeat(10_000)), { concurrency: 16, attempts: 1 });
  assert.equal((await all(from.consume({ limit: 40 }).pipe(relay))).length, 40);
});

Deno.test("a slow handler whose publish once filled the buffer holds up no other", async () => {
  await using bus = await open({ bufferBytes: 100 });
  const [from, to, slowly] = [bus.queue(unique("from")), bus.queue(unique("to")), gate()];
  const work = (m) => to.publish(m).then(() => m.body === 0 && slowly);
  const done = collect(from.consume().pipe(handle(work, { concurrency: 2 })));
  await fill(from, numbers(20));
  await until(() => done.length === 19);
  slowly.open();
  assert.equal(await to.depth(), 20);
});

Deno.test("a publisher that is used for a second source says that it sent nothing", async () => {
  await using bus = await open();
  const publisher = bus.queue(unique("work")).publisher();
  range(2).subscribe(publisher);
  range(2).subscribe(publisher);
  assert.equal((await publisher.done).published, 2);
  assert.match(bus.saw("warning")[0].message, /Call publisher\(\) for each source/);
});
