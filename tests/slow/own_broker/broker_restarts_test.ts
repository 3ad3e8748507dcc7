import assert from "node:assert/strict";
import { once } from "node:events";
import { handle } from "@warren/rx";
import { open, unique } from "../../support/broker.ts";
import { bodies, collect, fill, gate, numbers } from "../../support/helpers.ts";
import { rejects, sorted, takeFrom, until } from "../../support/helpers.ts";
import { privateBroker } from "../../support/private_broker.ts";

const broker = await privateBroker({ config: ["max_message_size = 100000"] });

/** Subscribes to a new exchange in both ways, and gives the bodies that each has got. */
async function subscribeBothWays(bus) {
  const news = bus.fanout(unique("news"));
  const durable = collect(news.consume(unique("q")).pipe(handle((m) => m.body)));
  const temporary = collect(news.listen().pipe(handle((m) => m.body)));
  await bus.ready();
  return { news, durable, temporary };
}

/** Waits until `listen` has reported its gap, and a new message has then reached both. */
async function bothResume(bus, { news, durable, temporary }) {
  await until(() => bus.saw("gap").length > 0);
  await news.publish("after");
  await until(() => durable.includes("after") && temporary.includes("after"));
  assert.equal(bus.saw("gap")[0].exchange, news.name);
}

Deno.test("a message that is too large for the broker fails alone", async () => {
  await using bus = await open({}, broker.url);
  const queue = bus.queue(unique("work"));
  await Promise.all(
    numbers(60).flatMap((n) => [
      queue.publish(n),
      n % 20 === 10 && rejects(queue.publish("x".repeat(100_001)), "REJECTED", /size.*100000/),
    ]),
  );
  const got = await takeFrom(queue, await queue.depth());
  assert.deepEqual([...new Set(bodies(got))], numbers(60));
  assert.deepEqual(bus.saw("disconnected"), []);
});

Deno.test("a relay parks a message whose result is too large, and goes on", async () => {
  await using bus = await open({}, broker.url);
  const [from, to] = [bus.queue(unique("from")), bus.queue(unique("to"))];
  await fill(from, [1, 200_000, 3]);
  from.consume().pipe(handle((m) => "x".repeat(m.body))).subscribe(to.publisher());
  await until(() => bus.stats().parked === 1 && bus.stats().acknowledged === 2);
  const [parked] = await from.parked();
  assert.equal(parked.body, 200_000);
  assert.match(parked.reason, /size/);
  assert.deepEqual([...new Set(bodies(await takeFrom(to, await to.depth())))], ["x", "xxx"]);
});

Deno.test("a consumer timeout is reported, aborts the handler, and the message comes again", async () => {
  // A channel reads these when it opens, so they are set for this test alone.
  const setTimeouts = (limit, tick) =>
    broker.ctl(
      "eval",
      `application:set_env([{rabbit, [{consumer_timeout, ${limit}}, ` +
        `{channel_tick_interval, ${tick}}]}]).`,
    );
  await setTimeouts(500, 100);
  await using _restore = { [Symbol.asyncDispose]: () => setTimeouts(1_800_000, 60_000) };
  await using bus = await open({}, broker.url);
  const queue = bus.queue(unique("work"));
  await queue.publish("slow");
  const got = collect(
    queue.consume().pipe(handle(async (message, { signal }) => {
      if (!message.redelivered) await once(signal, "abort");
      signal.throwIfAborted();
      return message;
    })),
  );
  await until(() => got.length > 0 && bus.stats().acknowledged > 0);
  assert.deepEqual([got[0].body, got[0].redelivered], ["slow", true]);
  assert.equal(bus.saw("interrupted")[0].source, queue.name);
  assert.match(bus.saw("interrupted")[0].message, /timed out/);
  assert.deepEqual([bus.saw("disconnected"), await queue.parked()], [[], []]);
});

Deno.test("channels that the broker closes are reported and replaced, on the same connection", async () => {
  await using bus = await open({}, broker.url);
  const subscriptions = await subscribeBothWays(bus);
  // An unknown delivery tag is an error that closes a channel and nothing else.
  await broker.ctl(
    "eval",
    "[rabbit_channel_common:do(C, {'basic.ack', 999, false}) || C <- rabbit_channel:list_local()].",
  );
  await until(() => bus.saw("interrupted").length === 2);
  for (const { message } of bus.saw("interrupted")) assert.match(message, /unknown delivery tag/);
  await bothResume(bus, subscriptions);
  assert.deepEqual(bus.saw("disconnected"), []);
});

Deno.test("a connection that an operator closes is reported with the reason, and comes back", async () => {
  await using bus = await open({}, broker.url);
  const subscriptions = await subscribeBothWays(bus);
  await broker.ctl("close_all_connections", "maintenance");
  await bothResume(bus, subscriptions);
  assert.match(bus.saw("disconnected")[0].message, /maintenance/);
  assert.equal(bus.state, "connected");
});

Deno.test("after kill -9 and a restart, nothing confirmed is lost and every stream resumes", async () => {
  await using bus = await open({}, broker.url);
  const subscriptions = await subscribeBothWays(bus);
  const [idle, busy] = [bus.queue(unique("idle")), bus.queue(unique("busy"))];
  await fill(idle, numbers(100));
  const restarted = gate();
  const handled = collect(busy.consume().pipe(handle((m) => restarted.then(() => m.body))));
  await bus.ready();
  const declaredAt = Date.now();
  const endless = function* () {
    for (let n = 0; bus.stats().reconnects === 0; n++) yield n;
  };
  const sent = fill(busy, endless());
  // RabbitMQ itself loses a quorum queue whose node is killed within a second of creating it.
  await until(() => bus.stats().published > 1000 && Date.now() > declaredAt + 2000);

  await broker.kill();
  await until(() => bus.state === "reconnecting");
  const sentWhileDown = idle.publish(100);
  await broker.start();
  restarted.open();

  const [{ published }] = await Promise.all([sent, sentWhileDown]);
  await until(() => new Set(handled).size >= published);
  assert.deepEqual(sorted(new Set(handled)), numbers(published));
  assert.deepEqual(bodies(await takeFrom(idle, 101)), numbers(101));
  await bothResume(bus, subscriptions);
});
