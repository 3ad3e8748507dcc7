import assert from "node:assert/strict";
import { open, otherClient, unique } from "../support/broker.ts";
import { all, bodies, takeFrom } from "../support/helpers.ts";
import { openBehindProxy } from "../support/patterns.ts";

Deno.test("an exchange that is bound to another gets what matches, and no queue is made", async () => {
  await using bus = await open();
  const [ticks, fx] = [bus.topic(unique("ticks")), bus.topic(unique("fx"))];
  await ticks.bind(fx, { keys: ["fx.#", "metals.gold"] });
  assert.deepEqual([await fx.exists(), await bus.queue(fx.name).exists()], [true, false]);

  const heard = all(fx.listen({ limit: 2 }));
  await bus.ready();
  for (const key of ["bonds.uk", "fx.gbp", "metals.tin", "metals.gold"]) {
    await ticks.publish(1, { key });
  }
  assert.deepEqual((await heard).map((m) => m.key), ["fx.gbp", "metals.gold"]);
});

Deno.test("unbind removes one binding between exchanges, and leaves the others", async () => {
  await using bus = await open();
  const [ticks, audit] = [bus.topic(unique("ticks")), bus.fanout(unique("audit"))];
  await audit.bind(unique("log"));
  await ticks.bind(audit, { keys: ["fx.#", "bonds.#"] });
  await ticks.unbind(audit, { keys: "fx.#" });
  assert.equal((await ticks.publish(1, { key: "fx.gbp" })).routed, false);
  assert.equal((await ticks.publish(1, { key: "bonds.uk" })).routed, true);
});

Deno.test("an exchange and a queue of one name are bound and unbound apart", async () => {
  await using bus = await open();
  const [ticks, name] = [bus.topic(unique("ticks")), unique("audit")];
  const [exchange, queue] = [bus.fanout(name), bus.queue(name)];
  const heard = all(exchange.listen({ limit: 1 }));
  await bus.ready();
  for (const target of [exchange, queue]) await ticks.bind(target, { keys: "#" });
  await ticks.unbind(exchange, { keys: "#" });
  await ticks.publish("for the queue", { key: "fx" });
  await exchange.publish("for the exchange");
  assert.deepEqual(bodies(await heard), ["for the exchange"]);
  assert.deepEqual(bodies(await takeFrom(queue, 1)), ["for the queue"]);
});

Deno.test("a Queue that is bound is created with its own settings", async () => {
  await using bus = await open();
  await using other = await otherClient();
  const ticks = bus.topic(unique("ticks"));
  const latest = bus.queue(unique("latest"), { type: "classic", arguments: { "x-max-length": 1 } });
  await ticks.bind(latest, { keys: "fx.#" });
  await other.assertQueue(latest.name, { maxLength: 1 });
  for (const price of [1, 2]) await ticks.publish(price, { key: "fx.gbp" });
  await ticks.unbind(latest, { keys: "fx.#" });
  await ticks.publish(3, { key: "fx.gbp" });
  assert.deepEqual(bodies(await takeFrom(latest, 1)), [2]);
});

Deno.test("binding an exchange survives a cut, and the binding outlives its bus", async () => {
  await using bus = await open();
  const [ticks, audit] = [bus.topic(unique("ticks")), bus.fanout(unique("audit"))];
  const heard = all(audit.listen({ limit: 1 }));
  await bus.ready();
  {
    await using binder = await openBehindProxy();
    const cut = binder.proxy.cutAt("exchange.declare");
    await binder.topic(ticks.name).bind(binder.fanout(audit.name), { keys: "fx.#" });
    await cut;
  }
  await ticks.publish(1.27, { key: "fx.gbp" });
  assert.deepEqual(bodies(await heard), [1.27]);
});
