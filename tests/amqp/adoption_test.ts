import assert from "node:assert/strict";
import { handle } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { observe } from "../support/fates.ts";
import { all, bodies, fill, rejects, takeFrom, until } from "../support/helpers.ts";
import { drain, fillForeign, isOnBroker, QUORUM } from "../support/queues.ts";

/** Publishes to something that has gone. Warren may make it again, refuse, or wait for it. */
function publishToMissing(target, options) {
  return target.publish("late", { ...options, signal: AbortSignal.timeout(1500) })
    .catch((error) => assert.match(error.code, /^(NOT_FOUND|UNROUTABLE|ABORTED)$/, error.stack));
}

const foreignExchanges = [
  ["a direct auto-delete", "direct", { durable: false, autoDelete: true }, { createAs: "topic" }],
  ["an auto-delete", "direct", { autoDelete: true }, { type: "direct" }],
  ["a non-durable", "topic", { durable: false }, { type: "topic" }],
  ["an alternate-routing", "topic", { alternateExchange: "amq.fanout" }, { type: "topic" }],
];

for (const [kind, type, settings, asked] of foreignExchanges) {
  Deno.test(`after ${kind} exchange that Warren published to has gone, its owner can start`, async () => {
    await using bus = await open(), owner = await otherClient();
    const exchange = bus.exchange(unique("theirs"), asked);
    await owner.assertExchange(exchange.name, type, settings);
    const { queue } = await owner.assertQueue("", { exclusive: true });
    await owner.bindQueue(queue, exchange.name, "k");
    assert.equal((await exchange.publish("early", { key: "k" })).routed, true);
    await owner.deleteQueue(queue);
    if (!settings.autoDelete) await owner.deleteExchange(exchange.name);
    await until(async () => !await isOnBroker("Exchange", exchange.name));

    await publishToMissing(exchange, { key: "k" });
    await owner.assertExchange(exchange.name, type, settings);
    await owner.deleteExchange(exchange.name);
  });
}

Deno.test("a listener leaves a deleted exchange to its owner, and hears it again", async () => {
  await using bus = await open({ heartbeat: 1000 }), owner = await otherClient();
  const exchange = bus.exchange(unique("theirs"), { createAs: "topic" });
  const declare = () => owner.assertExchange(exchange.name, "direct", { durable: false });
  await declare();
  const heard = observe(exchange.listen({ keys: "k" }));
  await bus.ready();
  await owner.deleteExchange(exchange.name);
  await until(() => bus.seen.length > 0);
  await declare();
  await until(async () => (await exchange.publish("back", { key: "k" })).routed);
  assert.equal((await until(() => heard.values[0] ?? heard.error)).body, "back");
});

const foreignQueues = [["classic", { maxLength: 100 }], ["plain quorum", QUORUM]];

for (const [kind, settings] of foreignQueues) {
  Deno.test(`after a ${kind} queue that Warren used has gone, its owner can start`, async () => {
    await using bus = await open(), owner = await otherClient();
    const queue = bus.queue(unique("theirs"));
    await fillForeign(owner, queue.name, [], settings);
    const got = observe(queue.consume().pipe(handle((m) => m.body)));
    await queue.publish("early");
    await until(() => bus.stats().acknowledged === 1);
    await owner.deleteQueue(queue.name);
    await until(() => bus.seen.length > 0);

    await publishToMissing(queue);
    await fillForeign(owner, queue.name, ["back"], settings);
    await until(() => got.error ?? got.values.includes("back"));
    assert.equal(got.error, undefined);
  });
}

const nameOf = (length) => unique("q".repeat(length - 9));

function deadLettering(name) {
  const target = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": `${name}.dlq` };
  return { ...QUORUM.arguments, ...target };
}

// The broker cuts its reply at 255 bytes, so a longer name leaves less of the difference in it.
for (const length of [20, 44, 240]) {
  Deno.test(`a setting that a queue lacks is refused when its name has ${length} characters`, async () => {
    await using bus = await open(), owner = await otherClient();
    const [own, quorum, classic] = [nameOf(length), nameOf(length), nameOf(length)];
    await fill(bus.queue(own), [1]);
    await fillForeign(owner, quorum, [1], QUORUM);
    await fillForeign(owner, classic, [1]);
    const lettered = nameOf(length);
    await fillForeign(owner, lettered, [1], { arguments: deadLettering(lettered) });
    for (
      const [name, settings] of [
        [own, { singleActive: true }],
        [quorum, { singleActive: true }],
        [classic, { singleActive: true }],
        [lettered, { singleActive: true }],
        [lettered, { deliveryLimit: 7 }],
        [own, { deliveryLimit: 7 }],
        [quorum, { deliveryLimit: 7 }],
        [quorum, { arguments: { "x-max-length": 5 } }],
        [quorum, { type: "classic" }],
        [classic, { type: "quorum" }],
      ]
    ) await rejects(takeFrom(bus.queue(name, settings), 1), "MISMATCH");
  });

  Deno.test(`a setting that a queue has is accepted when its name has ${length} characters`, async () => {
    await using bus = await open(), later = await open(), owner = await otherClient();
    const [own, theirs] = [nameOf(length), nameOf(length)];
    await fill(bus.queue(own, { singleActive: true }), [1]);
    await fillForeign(owner, theirs, [1], {
      arguments: { ...QUORUM.arguments, "x-single-active-consumer": true },
    });
    for (const name of [own, theirs]) {
      assert.deepEqual(bodies(await takeFrom(later.queue(name, { singleActive: true }), 1)), [1]);
    }
  });
}

Deno.test("another client's exclusive queue can be published to, though not consumed", async () => {
  await using bus = await open(), owner = await otherClient();
  for (const wanted of ["", unique("private")]) {
    const { queue: name } = await owner.assertQueue(wanted, { exclusive: true, durable: false });
    assert.equal((await bus.queue(name).publish({ to: "you" })).routed, true);
    await rejects(all(bus.queue(name).consume()), "REJECTED", /exclusive/);
    assert.deepEqual(await drain(owner, name), [{ to: "you" }]);
    assert.equal(await isOnBroker("Queue", `${name}.parked`), false);
  }
});
