import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { json } from "@warren/rx";
import { open, otherClient, port, unique } from "../support/broker.ts";
import { bodies, depthBecomes, fill, numbers, rejects, sorted } from "../support/helpers.ts";
import { takeFrom, until } from "../support/helpers.ts";
import { startProxy } from "../support/proxy.ts";
import { drain, fillForeign, isOnBroker, QUORUM } from "../support/queues.ts";

function twoQueues(bus, options) {
  return [bus.queue(unique("work.dlq"), options), bus.queue(unique("work"), options)];
}

/** A move that is stopped may give its count, or say that it was aborted. */
function stopped(moving) {
  return moving.catch((error) => assert.equal(error.code, "ABORTED", error.stack));
}

Deno.test("moveTo moves every message in order, and reports its progress", async () => {
  await using bus = await open();
  const [from, to] = twoQueues(bus);
  await fill(from, numbers(600));
  const progress = [];
  assert.equal(await from.moveTo(to, { onProgress: (...step) => progress.push(step) }), 600);
  const counts = progress.map(([moved]) => moved);
  assert.deepEqual([counts, counts.at(-1)], [sorted(counts), 600]);
  assert.ok(progress.length > 1 && progress.every(([, total]) => total === 600));
  assert.deepEqual(bodies(await takeFrom(to, 600)), numbers(600));
  assert.equal(await from.moveTo(to), 0);
  assert.deepEqual([await from.depth(), await to.depth()], [0, 0]);
});

Deno.test("a moved message keeps its bytes, id and headers, even if it can't be decoded", async () => {
  await using bus = await open(), other = await otherClient();
  const [from, to] = twoQueues(bus, { codec: json() });
  const texts = ['{ "rate": 1.2730 }', "{"];
  await other.assertQueue(from.name);
  for (const [n, text] of texts.entries()) {
    const properties = { contentType: "application/json", messageId: `m${n}`, headers: { n } };
    other.sendToQueue(from.name, Buffer.from(text), properties);
  }
  await other.waitForConfirms();
  assert.equal(await from.moveTo(to), 2);
  for (const [n, text] of texts.entries()) {
    const { content, properties: { contentType, messageId, headers } } = await other.get(to.name);
    assert.deepEqual(
      [content.toString(), contentType, messageId, headers.n],
      [text, "application/json", `m${n}`, n],
    );
  }
});

Deno.test("moving a few at a time costs another team's quorum queue nothing", async () => {
  await using bus = await open(), owner = await otherClient();
  const [from, to] = twoQueues(bus);
  await fillForeign(owner, from.name, numbers(30), {
    arguments: { ...QUORUM.arguments, "x-delivery-limit": 2 },
  });
  for (const _ of numbers(6)) assert.equal(await from.moveTo(to, { limit: 2 }), 2);
  assert.deepEqual(await drain(owner, to.name), numbers(12));
  assert.deepEqual(await drain(owner, from.name), numbers(18, 12));
  assert.equal(await isOnBroker("Queue", `${from.name}.parked`), false);
});

Deno.test("a move stops at the depth that it started with, though the messages come back", async () => {
  await using bus = await open(), other = await otherClient();
  const [loop, queue] = [bus.fanout(unique("loop")), bus.queue(unique("work"))];
  await loop.bind(queue.name);
  await fill(queue, numbers(50));
  assert.equal(await queue.moveTo(loop), 50);
  await depthBecomes(queue, 50);
  assert.deepEqual(await drain(other, queue.name), numbers(50));
});

Deno.test("a move to a missing exchange, or from a missing queue, creates nothing", async () => {
  await using bus = await open(), other = await otherClient();
  const [from, to] = twoQueues(bus);
  await rejects(from.moveTo(to), "NOT_FOUND", /work\.dlq/);
  assert.equal(await isOnBroker("Queue", from.name), false);

  await fill(from, numbers(20));
  await rejects(from.moveTo(bus.exchange(to.name)), "NOT_FOUND");
  assert.equal(await isOnBroker("Exchange", to.name), false);
  await depthBecomes(from, 20);
  assert.deepEqual(await drain(other, from.name), numbers(20));
});

Deno.test("a move to an exchange that routes nowhere fails, and leaves every message", async () => {
  await using bus = await open(), other = await otherClient();
  const [from, nowhere] = [bus.queue(unique("work.dlq")), bus.fanout(unique("work"))];
  await other.assertExchange(nowhere.name, "fanout");
  await fill(from, numbers(300));
  await rejects(from.moveTo(nowhere), "UNROUTABLE");
  await depthBecomes(from, 300);
  assert.deepEqual(await drain(other, from.name), numbers(300));
  assert.deepEqual(await from.parked(), []);
});

Deno.test("a move keeps each key, and fails at the first that no queue takes", async () => {
  await using bus = await open(), other = await otherClient();
  const [old, current] = [bus.topic(unique("old")), bus.topic(unique("current"))];
  const [from, to] = twoQueues(bus);
  await old.bind(from.name, { keys: "#" });
  await current.bind(to.name, { keys: "known" });
  await fill(old, numbers(10), { key: (n) => n === 4 ? "unknown" : "known" });
  await rejects(from.moveTo(current), "UNROUTABLE");
  await until(async () => await from.depth() + await to.depth() >= 10);
  const [moved, left] = [await drain(other, to.name), await drain(other, from.name)];
  assert.deepEqual(sorted(new Set([...moved, ...left])), numbers(10));
  assert.deepEqual([moved.slice(0, 4), left[0]], [numbers(4), 4]);
});

Deno.test("a message leaves its queue only once its copy is confirmed", async () => {
  await using proxy = await startProxy(port), bus = await open();
  const [from, to] = twoQueues(bus);
  await fill(from, numbers(20));
  const mover = await open({ drainTimeout: 200 }, proxy.url);
  const target = mover.queue(to.name);
  try {
    await target.publish("makes the queue");
    proxy.freeze("publishing");
    const moving = mover.queue(from.name).moveTo(target).catch((error) => error);
    await until(async () => await from.depth() < 20);
    proxy.down();
    await mover.close().catch(() => {});
    assert.equal((await moving).name, "WarrenError");
  } finally {
    await mover.close().catch(() => {});
  }
  await depthBecomes(from, 20);
  assert.equal(await to.depth(), 1);
});

Deno.test("a move that is stopped by its signal leaves each message in one of the queues", async () => {
  await using bus = await open(), other = await otherClient();
  const [from, to] = twoQueues(bus);
  await fill(from, numbers(1500));
  const stop = new AbortController();
  const onProgress = (moved) => moved > 0 && stop.abort();
  await stopped(from.moveTo(to, { signal: stop.signal, onProgress }));
  await until(async () => await from.depth() + await to.depth() >= 1500);
  const [moved, left] = [await to.depth(), await from.depth()];
  assert.ok(moved > 0 && left > 0 && moved + left === 1500, `${moved} moved, ${left} left.`);
  assert.equal(await from.moveTo(to), left);
  assert.deepEqual(bodies(await takeFrom(to, 1500)), numbers(1500));
  assert.deepEqual(await drain(other, from.name), []);
});

Deno.test("a move whose connections are cut loses nothing", async () => {
  await using proxy = await startProxy(port);
  await using bus = await open(), mover = await open({}, proxy.url);
  const [from, to] = twoQueues(bus);
  await fill(from, numbers(600));
  let cuts = 0;
  const onProgress = (moved) => moved > 0 && cuts++ === 0 && proxy.cut();
  await mover.queue(from.name).moveTo(mover.queue(to.name), { onProgress })
    .catch((error) => assert.equal(error.code, "UNREACHABLE", error.stack));
  assert.ok(cuts > 0);
  const arrived = new Set();
  await until(async () => {
    await from.moveTo(to);
    for (const { body } of await takeFrom(to, await to.depth())) arrived.add(body);
    return arrived.size === 600;
  });
});

Deno.test("moves that keep failing use up no message's deliveries", async () => {
  await using bus = await open(), owner = await otherClient();
  const [from, nowhere] = [bus.queue(unique("theirs")), bus.fanout(unique("unbound"))];
  const limited = { arguments: { "x-queue-type": "quorum", "x-delivery-limit": 5 } };
  await fillForeign(owner, from.name, numbers(3), limited);
  for (const _ of numbers(8)) await rejects(from.moveTo(nowhere), "UNROUTABLE");
  await depthBecomes(from, 3);
  assert.deepEqual(await drain(owner, from.name), numbers(3));
});

Deno.test("an onProgress that throws stops the move, and leaves each message in one queue", async () => {
  await using bus = await open();
  const [from, to] = [bus.queue(unique("from")), bus.queue(unique("to"))];
  await fill(from, numbers(100));
  const onProgress = (moved) => assert.ok(moved < 5, "a bug in the progress bar");
  await assert.rejects(from.moveTo(to, { onProgress }), /progress bar/);
  const moved = await to.depth();
  const all = [...await takeFrom(to, moved), ...await takeFrom(from, 100 - moved)];
  assert.deepEqual(bodies(all), numbers(100));
});
