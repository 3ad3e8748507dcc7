import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { z } from "zod";
import { handle, json, mapBody, text } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { all, bodies, gate, numbers, rejects, sorted, until } from "../support/helpers.ts";
import { openBehindProxy, serve } from "../support/patterns.ts";

/** Longer than any test waits, so a request that fails with it set has failed at once. */
const PATIENT = { timeout: 120_000 };

Deno.test("a request gets its reply as a message, and is acknowledged", async () => {
  await using worker = await open();
  await using caller = await open();
  const name = unique("prices");
  await serve(worker, worker.queue(name).consume(), (m) => ({ ...m.body, rate: 1.0855 }));
  const reply = await caller.queue(name).request({ pair: "EUR/USD" });
  assert.deepEqual(reply.body, { pair: "EUR/USD", rate: 1.0855 });
  assert.equal(reply.properties.contentType, "application/json");
  await until(() => worker.stats().acknowledged === 1);
  assert.deepEqual([worker.seen, caller.seen], [[], []]);
  await worker.close();
  assert.equal(await caller.queue(name).depth(), 0);
});

Deno.test("each of many requests gets its own reply, whatever the order of the answers", async () => {
  await using worker = await open();
  await using first = await open();
  await using second = await open();
  const name = unique("doubles");
  const everyone = gate();
  let started = 0;
  await serve(worker, worker.queue(name).consume({ prefetch: 100 }), async ({ body }) => {
    if (++started === 100) everyone.open();
    else await everyone;
    return body * 2;
  }, { concurrency: 100 });
  const replies = numbers(100).map((n) => (n % 2 ? first : second).queue(name).request(n));
  assert.deepEqual(bodies(await Promise.all(replies)), numbers(100).map((n) => n * 2));
});

Deno.test("a request to a topic goes by its key, with its headers", async () => {
  await using bus = await open();
  const prices = bus.topic(unique("prices"));
  for (const desk of ["fx", "bonds"]) {
    const requests = prices.consume(unique(desk), { keys: `${desk}.#` });
    await serve(bus, requests, (m) => [desk, m.key, m.headers.client]);
  }
  const reply = await prices.request("quote", { key: "bonds.uk", headers: { client: "ann" } });
  assert.deepEqual(reply.body, ["bonds", "bonds.uk", "ann"]);
});

Deno.test("replies have codecs of their own, apart from the request's", async () => {
  await using bus = await open();
  const prices = bus.queue(unique("prices"), { codec: json(z.object({ pair: z.string() })) });
  prices.consume().pipe(mapBody(({ pair }) => pair === "EUR/USD" ? "1.0855" : "unknown"))
    .subscribe(bus.replier({ codec: text }));
  await bus.ready();
  const codec = json(z.number());
  assert.equal((await prices.request({ pair: "EUR/USD" }, { codec: text })).body, "1.0855");
  assert.equal((await prices.request({ pair: "EUR/USD" }, { codec })).body, 1.0855);
  await rejects(prices.request({ pair: "XXX/USD" }, { codec, ...PATIENT }), "UNDECODABLE");
  await rejects(prices.request({ pair: 5 }, PATIENT), "UNENCODABLE");
});

Deno.test("a handler may itself make a request before it answers", async () => {
  await using bus = await open();
  const [front, back] = [bus.queue(unique("front")), bus.queue(unique("back"))];
  await serve(bus, back.consume(), (m) => m.body + 1);
  await serve(bus, front.consume(), async (m) => (await back.request(m.body)).body * 10);
  assert.equal((await front.request(1)).body, 20);
});

Deno.test("a request rejects at its timeout, and its late reply answers no other", async () => {
  await using bus = await open();
  const prices = bus.queue(unique("prices"));
  const late = gate();
  await serve(bus, prices.consume(), (m) => late.then(() => m.body));
  const start = performance.now();
  await rejects(prices.request("first", { timeout: 300 }), "TIMEOUT");
  assert.ok(performance.now() - start >= 295);
  const next = prices.request("second");
  late.open();
  assert.equal((await next).body, "second");
});

Deno.test("a request that no queue takes rejects at once, and creates no queue", async () => {
  await using bus = await open();
  const [missing, prices] = [bus.queue(unique("missing")), bus.topic(unique("prices"))];
  await serve(bus, prices.consume(unique("fx"), { keys: "fx" }), () => "answer");
  const [answered] = await Promise.all([
    prices.request("quote", { key: "fx" }),
    rejects(prices.request("quote", { key: "bonds", ...PATIENT }), "UNROUTABLE"),
    rejects(missing.request("quote", PATIENT), "UNROUTABLE"),
  ]);
  assert.equal(answered.body, "answer");
  assert.equal(await missing.exists(), false);
});

Deno.test("a request's signal stops the wait for its reply", async () => {
  await using bus = await open();
  const prices = bus.queue(unique("prices"));
  const stop = new AbortController();
  prices.consume().pipe(handle(() => stop.abort())).subscribe();
  await bus.ready();
  await rejects(prices.request("quote", { signal: stop.signal, ...PATIENT }), "ABORTED");
});

Deno.test("a request that is still unanswered settles when the bus closes", async () => {
  await using bus = await open({ drainTimeout: 500 });
  const prices = bus.queue(unique("prices"));
  await prices.publish("creates the queue");
  const outcome = prices.request("quote", PATIENT).catch((error) => error);
  await until(async () => await prices.depth() === 2);
  await bus.close();
  const error = await outcome;
  assert.equal(error.name, "WarrenError");
  assert.notEqual(error.code, "TIMEOUT");
});

Deno.test("a request whose handler fails is parked, and the next is answered", async () => {
  await using bus = await open();
  const prices = bus.queue(unique("prices"));
  const quote = (m) => m.body === "bad" ? Promise.reject(new Error("no such pair")) : "1.0855";
  await serve(bus, prices.consume(), quote, { attempts: 1 });
  const unanswered = rejects(prices.request("bad", { timeout: 500 }), "TIMEOUT");
  assert.equal((await prices.request("good")).body, "1.0855");
  await unanswered;
  await until(() => bus.stats().parked === 1);
  assert.deepEqual(bodies(await prices.parked()), ["bad"]);
});

Deno.test("a message that asks for no reply is just acknowledged", async () => {
  await using bus = await open();
  const prices = bus.queue(unique("prices"));
  await serve(bus, prices.consume(), () => "answer");
  await prices.publish("for your information");
  await until(() => bus.stats().acknowledged === 1);
  assert.deepEqual([await prices.parked(), bus.seen], [[], []]);
});

Deno.test("a reply to a caller that has left is dropped, and creates nothing", async () => {
  await using worker = await open();
  const prices = worker.queue(unique("prices"));
  const left = gate();
  await serve(worker, prices.consume({ prefetch: 1 }), () => left.then(() => "answer"));

  const gone = [unique("replies")];
  {
    await using other = await otherClient();
    gone.push((await other.assertQueue("", { exclusive: true })).queue);
    await other.consume("amq.rabbitmq.reply-to", () => {}, { noAck: true });
    for (const replyTo of [...gone, "amq.rabbitmq.reply-to"]) {
      other.sendToQueue(prices.name, Buffer.from("quote"), { replyTo, correlationId: "1" });
    }
    await other.waitForConfirms();
  }
  left.open();

  await until(() => worker.stats().acknowledged === 3);
  assert.equal((await prices.request("quote")).body, "answer");
  assert.deepEqual(await prices.parked(), []);
  for (const name of [gone[0], `${gone[0]}.parked`, `${gone[1]}.parked`]) {
    assert.equal(await worker.queue(name).exists(), false, name);
  }
});

Deno.test("requestAll emits each reply that comes in time, and then completes", async () => {
  await using bus = await open();
  const suppliers = bus.fanout(unique("suppliers"));
  const late = gate();
  for (const price of [10, 20, 30]) await serve(bus, suppliers.listen(), () => price);
  await serve(bus, suppliers.listen(), () => late.then(() => 40));
  const start = performance.now();
  const offers = await all(suppliers.requestAll({ sku: "a1" }, { within: 1500 }));
  late.open();
  assert.deepEqual(sorted(bodies(offers)), [10, 20, 30]);
  assert.ok(performance.now() - start >= 1495);
});

Deno.test("requestAll completes empty if nobody answers", async () => {
  await using bus = await open();
  const suppliers = bus.topic(unique("suppliers"));
  await suppliers.bind(unique("asleep"), { keys: "#" });
  assert.deepEqual(await all(suppliers.requestAll("a1", { key: "nuts", within: 100 })), []);
});

Deno.test("a cut rejects a waiting request at once, and the next one is answered", async () => {
  await using worker = await open();
  await using caller = await openBehindProxy();
  const name = unique("prices");
  await serve(worker, worker.queue(name).consume(), (m) => {
    if (m.body === "first") caller.proxy.down();
    return m.body;
  });
  await rejects(caller.queue(name).request("first", PATIENT), "UNREACHABLE");
  await until(() => caller.state === "reconnecting");
  caller.proxy.restore();
  await until(() => caller.state === "connected");
  assert.equal((await caller.queue(name).request("second")).body, "second");
  await until(() => worker.stats().acknowledged === 2);
});

Deno.test("a reply that a cut loses on its way out still reaches the caller", async () => {
  await using worker = await openBehindProxy();
  await using caller = await open();
  const name = unique("prices");
  await serve(worker, worker.queue(name).consume(), () => "answer");
  const cut = worker.proxy.cutAt("basic.publish");
  const [reply] = await Promise.all([caller.queue(name).request("quote"), cut]);
  assert.equal(reply.body, "answer");
});

Deno.test("a request stays in its queue until its reply is confirmed", async () => {
  await using failing = await openBehindProxy();
  await using bus = await open();
  const name = unique("prices");
  const answered = gate();
  await serve(failing, failing.queue(name).consume(), () => {
    failing.proxy.freeze("publishing");
    answered.open();
    return "never sent";
  });
  const reply = bus.queue(name).request("quote");
  await answered;
  // An acknowledgement that didn't wait would reach the broker during these round trips.
  await serve(bus, bus.queue(name).consume(), () => "from the second worker");
  assert.equal(failing.stats().acknowledged, 0);
  failing.proxy.down();
  assert.equal((await reply).body, "from the second worker");
});
