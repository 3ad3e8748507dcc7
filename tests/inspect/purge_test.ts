import assert from "node:assert/strict";
import { open, port, unique } from "../support/broker.ts";
import { queueOf } from "../support/fates.ts";
import { bodies, fill, numbers, rejects, takeFrom } from "../support/helpers.ts";
import { startProxy } from "../support/proxy.ts";
import { fillParked } from "../support/queues.ts";
import { version } from "../support/version.ts";

for (const type of ["classic", "quorum"]) {
  Deno.test(`purge() empties a ${type} queue, and leaves its bindings and parked messages`, async () => {
    await using bus = await open();
    const [queue, news] = [bus.queue(unique("junk"), { type }), bus.fanout(unique("news"))];
    await news.bind(queue);
    await fillParked(bus, queue, ["parked"]);
    await fill(news, numbers(25));
    assert.deepEqual([await queue.purge(), await queue.purge()], [25, 0]);
    await news.publish("after");
    assert.deepEqual(bodies([...await takeFrom(queue, 1), ...await queue.parked()]), [
      "after",
      "parked",
    ]);
  });
}

Deno.test("purge() refuses a missing queue and a stream, and keeps the connection", async () => {
  await using bus = await open();
  const [missing, stream] = [bus.queue(unique("typo")), bus.stream(unique("audit"))];
  await stream.publish("kept");
  await rejects(missing.purge(), "NOT_FOUND");
  await rejects(bus.queue(stream.name).purge(), "REJECTED", /it is a stream/);
  assert.deepEqual([await missing.exists(), bus.seen], [false, []]);
});

for (const call of ["discard", "unpark"]) {
  Deno.test(`${call}() stops at its signal, and leaves the rest parked in order`, async () => {
    await using bus = await open();
    const [queue, stop] = [bus.queue(unique("work")), new AbortController()];
    await fillParked(bus, queue, numbers(100));
    const where = (m) => (m.body === 29 && stop.abort(), true);
    assert.equal(await queue[call]({ where, signal: stop.signal }), 30);
    assert.equal(await queue[call]({ signal: stop.signal }), 0);
    assert.deepEqual(bodies(await queue.parked()), numbers(70, 30));
  });
}

Deno.test("a queue that has just been emptied can be deleted at once", async () => {
  await using bus = await open();
  const out = await queueOf(bus, []);
  for (const round of numbers(12)) {
    const queue = await queueOf(bus, numbers(50), { type: "quorum" });
    await (round % 2 ? queue.moveTo(out) : takeFrom(queue, 50));
    await queue.delete({ ifEmpty: true });
    assert.equal(await queue.exists(), false);
  }
});

Deno.test("delete with ifEmpty keeps the messages of a queue that the broker counts as empty", async () => {
  await using near = await open(), proxy = await startProxy(port);
  const queue = await queueOf(near, numbers(5), {});
  // The broker gives these counts, of messages and consumers, while a quorum queue has no leader.
  proxy.reword(`${queue.name}\0\0\0\x05\0\0\0\0`, `${queue.name}\0\0\0\0\0\0\0\0`);
  await using bus = await open({}, proxy.url);
  assert.equal(await bus.queue(queue.name).depth(), 0);
  await rejects(bus.queue(queue.name).delete({ ifEmpty: true }), "REJECTED");
  assert.deepEqual(bodies(await takeFrom(queue, 5)), numbers(5));
});

Deno.test("on RabbitMQ 4.3, no parked message is rotated before all have been fetched", async () => {
  await using near = await open(), proxy = await startProxy(port);
  const queue = near.queue(unique("work"));
  await fillParked(near, queue, numbers(100));
  // The broker is made to call itself 4.3, where copies would overtake messages of a low priority.
  proxy.reword(version, "4.3.0".padEnd(version.length, "0"));
  await using bus = await open({}, proxy.url);
  let waitingAtLast;
  const mend = async (m) => (waitingAtLast = await near.queue(queue.parkedName).depth(), m.body);
  assert.equal(await bus.queue(queue.name).unpark({ where: (m) => m.body === 99, mend }), 1);
  assert.equal(waitingAtLast, 0);
  assert.deepEqual(bodies(await queue.parked()), numbers(99));
});
