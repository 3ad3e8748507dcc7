// Queues and exchanges that someone else has made, uses or deletes.
import assert from "node:assert/strict";
import { handle } from "@warren/rx";
import { open, otherClient, port, unique } from "../support/broker.ts";
import { observe } from "../support/fates.ts";
import { healthOf } from "../support/health.ts";
import { bodies, collect, rejects, takeFrom, until } from "../support/helpers.ts";
import { openBehindProxy } from "../support/patterns.ts";
import { startProxy } from "../support/proxy.ts";

Deno.test("an exchange may be created with arguments, which an existing one must have", async () => {
  await using bus = await open();
  const [name, rest] = [unique("shop"), bus.fanout(unique("rest"))];
  const heard = collect(rest.listen());
  await bus.ready();
  const withAlternate = (alternate) => ({ arguments: { "alternate-exchange": alternate } });
  await bus.topic(name, withAlternate(rest.name)).publish("unwanted", { key: "a" });
  await until(() => heard.length > 0);
  assert.deepEqual(bodies(heard), ["unwanted"]);
  await rejects(bus.topic(name, withAlternate("other")).publish("hi"), "MISMATCH", /alternate/);
});

Deno.test("while another client consumes a queue exclusively, a subscription waits", async () => {
  await using bus = await open(), other = await otherClient();
  const queue = bus.queue(unique("work"), { type: "classic" });
  await other.assertQueue(queue.name);
  const { consumerTag } = await other.consume(queue.name, () => {}, { exclusive: true });
  using run = observe(queue.consume().pipe(handle((m) => m.body)));
  await until(() => healthOf(bus, queue).state === "recovering");
  assert.match(bus.saw("interrupted")[0].message, /in exclusive use/);
  await other.cancel(consumerTag);
  await queue.publish("mine now");
  await until(() => run.values.length > 0 || run.ended);
  assert.deepEqual(run.values, ["mine now"]);
  // The first message can come in the same read as the broker's answer to the consume.
  await until(() => healthOf(bus, queue).state === "running");
});

Deno.test("a durable subscription whose queue was deleted in an outage reports a gap", async () => {
  await using bus = await openBehindProxy(), other = await otherClient();
  const [news, kept, deleted] = [bus.fanout(unique("news")), unique("kept"), unique("deleted")];
  for (const name of [kept, deleted]) news.consume(name).pipe(handle(() => {})).subscribe();
  await bus.ready();
  const before = new Date();
  bus.proxy.down();
  await other.deleteQueue(deleted);
  const after = new Date();
  bus.proxy.restore();
  await until(() => bus.stats().reconnects === 1);
  await until(() => bus.health().subscriptions.every(({ state }) => state === "running"));
  const [gap, ...more] = bus.saw("gap");
  assert.deepEqual([gap.exchange, more], [news.name, []]);
  assert.ok(gap.message.includes(deleted) && gap.from <= before && gap.to >= after, gap.message);
});

Deno.test("a queue and an exchange are adopted if the broker's refusal can't be read", async () => {
  await using proxy = await startProxy(port), other = await otherClient();
  proxy.reword("inequivalent arg", "does not match: ");
  await using bus = await open({}, proxy.url);
  const [news, queue] = [bus.exchange(unique("news")), bus.queue(unique("theirs"))];
  await other.assertExchange(news.name, "topic", { durable: false });
  await other.assertQueue(queue.name, { maxLength: 100 });
  await news.bind(queue.name, { keys: "a" });
  await news.publish("hello", { key: "a" });
  assert.deepEqual(bodies(await takeFrom(queue, 1)), ["hello"]);
  await other.assertQueue(queue.name, { maxLength: 100 });
});
