import assert from "node:assert/strict";
import { connect, handle } from "@warren/rx";
import { freePort } from "../../tools/broker/mod.ts";
import { open, otherClient, port, unique, url } from "../support/broker.ts";
import { all, bodies, collect, depthBecomes, fill, gate, numbers } from "../support/helpers.ts";
import { rejects, sorted, takeFrom, until } from "../support/helpers.ts";
import { startProxy } from "../support/proxy.ts";

const STEPS = [
  "connection.start-ok",
  "connection.open",
  "channel.open",
  "confirm.select",
  "exchange.declare",
  "queue.declare",
  "queue.bind",
  "basic.qos",
  "basic.consume",
  "basic.publish",
  "basic.ack",
  "basic.cancel",
  "channel.close",
  "connection.close",
];

for (const step of STEPS) {
  Deno.test(`a cut at ${step} loses nothing`, async () => {
    await using proxy = await startProxy(port);
    const cut = proxy.cutAt(step);
    const bus = await open({}, proxy.url);
    const news = bus.fanout(unique("news"));
    // The window grows for the handler, which cancels the first consumer.
    const work = handle((m) => m.body, { concurrency: 5 });
    const got = collect(news.consume(unique("q")).pipe(work));
    await fill(news, numbers(20));
    await until(() => new Set(got).size === 20);
    await bus.close();
    await cut;
    await until(() => proxy.connections === 0);
  });
}

Deno.test("listen gets a fresh queue and reports the gap; an ended one stays gone", async () => {
  await using proxy = await startProxy(port);
  await using bus = await open({}, proxy.url), direct = await open();
  const [kept, left] = [unique("kept"), unique("left")];
  const got = collect(bus.fanout(kept).listen());
  const leaving = bus.fanout(left).listen().subscribe();
  await bus.ready();
  proxy.down();
  await until(() => bus.state === "reconnecting");
  leaving.unsubscribe();
  const missedAt = new Date();
  await until(async () => !(await direct.fanout(kept).publish("missed")).routed);
  proxy.restore();
  const [gap] = await until(() => bus.saw("gap").length > 0 && bus.saw("gap"));
  assert.ok(gap.exchange === kept && gap.from <= missedAt && missedAt <= gap.to);
  await direct.fanout(kept).publish("after");
  await until(() => got.length === 1 && bus.state === "connected");
  assert.deepEqual(bodies(got), ["after"]);
  assert.equal((await direct.fanout(left).publish("x")).routed, false);
  assert.deepEqual(bus.seen.map((e) => e.type).sort(), ["connected", "disconnected", "gap"]);
});

Deno.test("a frozen link is noticed by heartbeat", async () => {
  await using proxy = await startProxy(port);
  await using bus = await open({ heartbeat: 1000 }, proxy.url);
  const queue = bus.queue(unique("work"));
  const got = collect(queue.consume().pipe(handle((m) => m.body)));
  await bus.ready();
  proxy.freeze();
  const sent = queue.publish("through the ice");
  await until(() => bus.state === "reconnecting");
  assert.match(bus.saw("disconnected")[0].message, /Heartbeat/);
  proxy.restore();
  await sent;
  await until(() => got.includes("through the ice"));
});

Deno.test("a frozen handshake ends at the deadline, and doesn't hide the next address", async () => {
  await using proxy = await startProxy(port);
  proxy.freeze();
  await rejects(connect(proxy.url, { connectTimeout: 200 }), "UNREACHABLE", /no answer/);
  const dead = `amqp://127.0.0.1:${freePort()}`;
  await using bus = await open({ connectTimeout: 3000 }, [dead, proxy.url, url]);
  assert.equal(bus.state, "connected");
});

Deno.test("an unreachable broker is retried until connectTimeout, or until a signal", async () => {
  const dead = `amqp://127.0.0.1:${freePort()}`;
  await rejects(
    connect(dead, { connectTimeout: 200 }),
    "UNREACHABLE",
    /127\.0\.0\.1.*ECONNREFUSED/,
  );
  await rejects(connect(dead, { signal: AbortSignal.timeout(20) }), "ABORTED");
  await using proxy = await startProxy(port);
  const cut = proxy.cutAt("connection.open");
  await using bus = await open({}, proxy.url);
  await cut;
  assert.equal(bus.state, "connected");
});

Deno.test("the bus moves to another address when its own is gone", async () => {
  await using first = await startProxy(port), second = await startProxy(port);
  await using bus = await open({}, [first.url, second.url]);
  first.down();
  await until(() => bus.saw("connected").length === 1);
  assert.equal(`amqp://${bus.saw("connected")[0].address}`, second.url);
});

Deno.test("resent messages keep their order and their ids", async () => {
  await using proxy = await startProxy(port);
  await using bus = await open({}, proxy.url), direct = await open();
  const queue = direct.queue(unique("work"));
  await bus.queue(queue.name).publish(-1);
  // The broker gets these, but its confirms are still on their way when the link is cut.
  proxy.delay(300);
  const early = numbers(50).map((n) => bus.queue(queue.name).publish(n));
  await depthBecomes(queue, 51);
  proxy.cut();
  proxy.restore();
  const late = numbers(50, 50).map((n) => bus.queue(queue.name).publish(n));
  const ids = (await Promise.all([...early, ...late])).map((receipt) => receipt.id);
  const got = (await takeFrom(queue, await queue.depth())).slice(1);
  assert.deepEqual([...new Set(bodies(got))], numbers(100));
  for (const message of got) assert.equal(message.id, ids[message.body]);
});

Deno.test("an acknowledgement from before a reconnect touches nothing", async () => {
  await using proxy = await startProxy(port);
  await using direct = await open();
  const bus = await open({ drainTimeout: 200 }, proxy.url);
  const queue = direct.queue(unique("work"));
  await fill(queue, numbers(3));
  const got = collect(bus.queue(queue.name).consume());
  await until(() => got.length === 3);
  proxy.cut();
  await until(() => got.length === 6 && bus.state === "connected");
  got[0].ack();
  got[1].park("stale");
  got[2].requeue();
  await bus.close();
  await depthBecomes(queue, 3);
  assert.deepEqual([got.length, await queue.parked(), bus.saw("interrupted")], [6, [], []]);
});

Deno.test("keyed work never runs twice at once across a reconnect", async () => {
  await using proxy = await startProxy(port);
  await using bus = await open({}, proxy.url);
  const queue = bus.queue(unique("work"));
  await fill(queue, ["a1", "a2"]);
  const [slowly, log] = [gate(), []];
  queue.consume({ prefetch: 4 }).pipe(handle(async ({ body }, { signal }) => {
    log.push(`start ${body}`);
    if (body.startsWith("a")) await slowly;
    log.push(`end ${body}${signal.aborted ? " aborted" : ""}`);
  }, { concurrency: 4, by: (m) => m.body[0] })).subscribe();
  await until(() => bus.stats().received === 2);
  proxy.cut();
  await until(() => bus.stats().received === 4);
  await queue.publish("b1");
  await until(() => log.includes("end b1"));
  slowly.open();
  await until(() => log.includes("end a2"));
  assert.deepEqual(log, [
    ...["start a1", "start b1", "end b1", "end a1 aborted"],
    ...["start a1", "end a1", "start a2", "end a2"],
  ]);
});

Deno.test("what listen has already received survives a reconnect", async () => {
  await using proxy = await startProxy(port);
  await using bus = await open({}, proxy.url);
  const news = bus.fanout(unique("news"));
  const slowly = gate();
  const source = news.listen({ prefetch: 5, limit: 6 });
  const got = all(source.pipe(handle((m) => slowly.then(() => m.body))));
  await fill(news, numbers(5));
  await until(() => bus.stats().received === 5);
  proxy.cut();
  await until(() => bus.saw("gap").length === 1);
  await news.publish(5);
  slowly.open();
  assert.deepEqual(await got, numbers(6));
});

Deno.test("a deleted queue is reported, made again and bound again", async () => {
  await using bus = await open(), other = await otherClient();
  const [news, queue] = [bus.fanout(unique("news")), unique("q")];
  const got = collect(news.consume(queue).pipe(handle((m) => m.body)));
  await bus.ready();
  await other.deleteQueue(queue);
  await until(() => bus.saw("interrupted").length === 1);
  await until(async () => (await news.publish("again")).routed);
  await until(() => got.includes("again"));
});

Deno.test("a deleted exchange is reported and made again, though nobody publishes", async () => {
  await using bus = await open({ heartbeat: 1000 }), other = await otherClient();
  await using sender = await open();
  const news = bus.fanout(unique("news"));
  const temporary = collect(news.listen());
  const durable = collect(news.consume(unique("q")).pipe(handle((m) => m)));
  await bus.ready();
  await other.deleteExchange(news.name);
  await until(() => bus.saw("gap").length === 2);
  await sender.fanout(news.name).publish("again");
  await until(() => temporary.length === 1 && durable.length === 1);
});

Deno.test("a publish that finds its exchange deleted still reaches this bus's subscribers", async () => {
  await using bus = await open({ heartbeat: 600_000 }), other = await otherClient();
  const news = bus.fanout(unique("news"));
  const got = collect(news.consume(unique("q")).pipe(handle((m) => m.body)));
  await news.publish(0);
  await other.deleteExchange(news.name);
  await fill(news, numbers(200, 1));
  await until(() => got.length === 201);
  assert.deepEqual(sorted(got), numbers(201));
  assert.deepEqual(bus.saw("disconnected"), []);
});

Deno.test("a message for a missing exchange fails alone", async () => {
  await using bus = await open(), other = await otherClient();
  const [gone, queue] = [bus.exchange(unique("gone")), bus.queue(unique("work"))];
  await other.assertExchange(gone.name, "topic");
  await Promise.all([gone.publish("fine"), queue.publish(0)]);
  await other.deleteExchange(gone.name);
  await Promise.all([queue.publish(1), rejects(gone.publish("x"), "NOT_FOUND"), queue.publish(2)]);
  assert.deepEqual([...new Set(bodies(await takeFrom(queue, await queue.depth())))], [0, 1, 2]);
});

Deno.test("with no subscriber to events, trouble goes to the console, rate-limited", async () => {
  const [warn, lines] = [console.warn, []];
  console.warn = (_format, line) => lines.push(line);
  try {
    await using bus = await connect(url);
    const queue = bus.queue(unique("work"));
    queue.consume().pipe(handle((m) => m.park("bad\n\x1b[2Jbody"))).subscribe();
    await fill(queue, numbers(20));
    await until(() => bus.stats().parked === 20);
  } finally {
    console.warn = warn;
  }
  assert.equal(lines.length, 2);
  assert.match(lines[1], /^Warren: Left out 19 more parked events of "work/);
  assert.match(lines[0], /^Warren: Parked message .*: "bad\\n\\u001b\[2Jbody"$/);
});

Deno.test("what waited out an outage is sent only when this bus's subscribers are bound again", async () => {
  await using proxy = await startProxy(port), other = await otherClient();
  await using bus = await open({}, proxy.url);
  const exchange = bus.fanout(unique("events"));
  const got = collect(exchange.consume(unique("audit")).pipe(handle((m) => m.body)));
  await bus.ready();
  proxy.down();
  await until(() => bus.state === "reconnecting");
  await other.deleteExchange(exchange.name);
  const sent = fill(exchange, numbers(50));
  // One more cut makes sure that the publishing connection is back first.
  proxy.cutAt("queue.bind");
  proxy.restore();
  assert.deepEqual(await sent, { published: 50, unrouted: 0 });
  await until(() => got.length === 50);
});
