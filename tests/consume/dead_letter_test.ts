import assert from "node:assert/strict";
import { handle, json } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { fail, queueOf } from "../support/fates.ts";
import { all, bodies, fill, takeFrom, until } from "../support/helpers.ts";
import { isOnBroker } from "../support/queues.ts";

function work(m) {
  if (m.body === "throws") fail("out of stock");
  if (m.body === "parks") m.park("not for us");
}

for (const type of ["classic", "quorum"]) {
  Deno.test(`deadLetter gives a ${type} queue's failures to the exchange that it has`, async () => {
    await using bus = await open(), owner = await otherClient();
    const [name, dead] = [unique("theirs"), await queueOf(bus, [])];
    await bus.fanout(name).bind(dead);
    await owner.assertQueue(name, {
      arguments: { "x-queue-type": type, "x-dead-letter-exchange": name },
    });
    await fill(bus.queue(name, { codec: json() }), ["good", "throws", "parks"]);
    await bus.queue(name).publish("not JSON");
    await bus.queue(name, { codec: json() }).publish("last");

    const source = bus.queue(name, { codec: json() }).consume({ deadLetter: true, limit: 4 });
    await all(source.pipe(handle(work, { backoff: 0 })));
    const letters = await takeFrom(dead, 3);
    assert.deepEqual(bodies(letters).sort(), ["not JSON", "parks", "throws"]);
    assert.ok(letters.every((m) => m.headers["x-death"][0].reason === "rejected"));
    assert.ok(bus.saw("parked").some(({ message }) => /dead letter: "out of stock"/.test(message)));
    assert.deepEqual([bus.saw("retrying").length, bus.stats().parked], [2, 3]);
    await until(() => bus.stats().subscriptions === 0);
    assert.equal(await bus.queue(name).depth(), 0);
    assert.equal(await isOnBroker("Queue", `${name}.parked`), false);
  });
}

Deno.test("a subscription that deadLetter creates has no parked queue, and retryLater comes first", async () => {
  await using bus = await open();
  const [orders, dlx, dead] = [
    bus.fanout(unique("orders")),
    bus.fanout(unique("dlx")),
    await queueOf(bus, []),
  ];
  await dlx.bind(dead);
  const name = unique("shipping");
  const options = { deadLetter: true, limit: 2, arguments: { "x-dead-letter-exchange": dlx.name } };
  const done = all(orders.consume(name, options).pipe(handle(work, { retryLater: [1] })));
  await orders.publish("throws");
  await done;
  assert.deepEqual((await takeFrom(dead, 1)).map((m) => m.headers["x-retry-round"]), [1]);
  assert.equal(await isOnBroker("Queue", `${name}.parked`), false);
});

Deno.test("with deadLetter and no dead-letter exchange, the broker deletes a failure", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  const done = all(queue.consume({ deadLetter: true, limit: 1 }).pipe(handle(work)));
  await queue.publish("parks");
  await done;
  await until(() => bus.stats().subscriptions === 0);
  await until(async () => (await queue.info()).consumers === 0);
  assert.deepEqual([await queue.depth(), await isOnBroker("Queue", queue.parkedName)], [0, false]);
});
