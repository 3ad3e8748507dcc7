// One subscriber's full queue stops nobody else.
import assert from "node:assert/strict";
import { open, unique } from "../support/broker.ts";
import { bodies, collect, fill, numbers, takeFrom, until } from "../support/helpers.ts";

const TWO = { "x-max-length": 2 };

Deno.test("what overflows a subscription is parked, and a listener gets each message once", async () => {
  await using bus = await open();
  const [news, slow] = [bus.fanout(unique("news")), bus.queue(unique("slow"))];
  await news.bind(slow.name, { arguments: TWO });
  const heard = collect(news.listen());
  await fill(news, numbers(10));
  await until(async () => heard.length >= 10 && (await slow.info()).parked === 8);
  assert.deepEqual(bodies(heard), numbers(10));
  assert.deepEqual(bodies(await slow.parked()), numbers(8));
  assert.deepEqual(bodies(await takeFrom(slow, 2)), [8, 9]);
});

Deno.test("a full work queue slows its sender, and loses nothing", async () => {
  await using bus = await open();
  const jobs = bus.queue(unique("jobs"), { arguments: TWO });
  let confirmed = 0;
  const sending = (async () => {
    for (const n of numbers(8)) await jobs.publish(n).then(() => confirmed++);
  })();
  await until(() => bus.saw("warning").length > 0);
  assert.ok(confirmed < 8);
  assert.deepEqual(bodies(await takeFrom(jobs, 8)), numbers(8));
  await sending;
  assert.deepEqual(await jobs.parked(), []);
});

Deno.test("on a topic, a queue that refuses one key holds up no other key", async () => {
  await using bus = await open();
  const [shop, full] = [bus.topic(unique("shop")), bus.queue(unique("full"))];
  const refusing = { ...TWO, "x-overflow": "reject-publish" };
  await shop.bind(full.name, { keys: "a", type: "classic", arguments: refusing });
  const heard = collect(shop.listen({ keys: ["b", "c"] }));
  const stuck = Promise.all(numbers(5).map((n) => shop.publish(n, { key: "a" })));
  await Promise.all(numbers(20).map((n) => shop.publish(n, { key: n % 2 ? "b" : "c" })));
  await until(() => heard.length >= 20);
  const of = (key) => bodies(heard.filter((m) => m.key === key));
  assert.deepEqual(of("b"), numbers(10).map((n) => 2 * n + 1));
  assert.deepEqual(of("c"), numbers(10).map((n) => 2 * n));
  assert.deepEqual(bodies(await takeFrom(full, 5)), numbers(5));
  await stuck;
});
