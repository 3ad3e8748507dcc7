import assert from "node:assert/strict";
import { open, otherClient, unique } from "../support/broker.ts";
import { queueOf } from "../support/fates.ts";
import { all, bodies, depthBecomes, fill, numbers, rejects, takeFrom } from "../support/helpers.ts";

Deno.test("maxLength limits a subscription, which parks its oldest messages", async () => {
  await using bus = await open();
  const [news, queue] = [bus.fanout(unique("news")), bus.queue(unique("capped"))];
  await news.bind(queue.name, { maxLength: 3 });
  await fill(news, numbers(5));
  await depthBecomes(bus.queue(queue.parkedName), 2);
  assert.deepEqual(bodies(await takeFrom(queue, 3)), [2, 3, 4]);
  await rejects(
    news.bind(queue.name, { maxLength: 4 }),
    "MISMATCH",
    /x-max-length.*docs\/deploying\.md/,
  );
  assert.throws(() => bus.queue("any", { maxLength: 0.5 }), /maxLength must be a whole number/);
});

Deno.test("maxLength declares the same queue as the argument does", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, [1], { maxLength: 10 });
  await bus.queue(queue.name, { arguments: { "x-max-length": 10 } }).publish(2);
  assert.equal(await queue.depth(), 2);
});

Deno.test("a delivery limit on a classic queue that exists is a mismatch", async () => {
  await using bus = await open(), owner = await otherClient();
  const { queue: name } = await owner.assertQueue(unique("classic"));
  for (const settings of [{ deliveryLimit: 5 }, { arguments: { "x-delivery-limit": 5 } }]) {
    await rejects(all(bus.queue(name, settings).consume()), "MISMATCH");
  }
});

Deno.test("priorities on a default queue are refused, with the type that has them", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("reports"), { arguments: { "x-max-priority": 5 } });
  await rejects(queue.publish("urgent"), "REJECTED", /type: "classic"/);
});
