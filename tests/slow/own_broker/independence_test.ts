// Trouble that takes a plugin or a limit to bring about.
import assert from "node:assert/strict";
import { handle } from "@warren/rx";
import { open, otherClient, unique } from "../../support/broker.ts";
import { fail } from "../../support/fates.ts";
import { bodies, collect, gate, numbers, rejects, sorted, until } from "../../support/helpers.ts";
import { serve } from "../../support/patterns.ts";
import { privateBroker } from "../../support/private_broker.ts";

const broker = await privateBroker({
  config: ["max_message_size = 100000"],
  plugins: ["rabbitmq_consistent_hash_exchange", "rabbitmq_random_exchange"],
  vhosts: [{ name: "small" }],
  parameters: [
    { vhost: "small", component: "vhost-limits", name: "limits", value: { "max-queues": 10 } },
  ],
});

for (const type of ["x-consistent-hash", "x-random"]) {
  for (const isTheirs of [true, false]) {
    Deno.test(`an ${type} exchange can be ${isTheirs ? "adopted" : "created"}`, async () => {
      await using bus = await open({}, broker.url), other = await otherClient(broker.url);
      const shards = bus.exchange(unique("shards"), isTheirs ? {} : { type });
      if (isTheirs) await other.assertExchange(shards.name, type);
      const shares = numbers(2).map(() => collect(shards.listen({ keys: "1" })));
      for (const n of numbers(50)) await shards.publish(n, { key: `key ${n}` });
      await until(() => shares.flat().length === 50);
      assert.deepEqual(sorted(bodies(shares.flat())), numbers(50));
      assert.ok(shares.every((share) => share.length > 0));
      await other.assertExchange(shards.name, type);
    });
  }
}

Deno.test("a request that is too large fails alone", async () => {
  await using bus = await open({}, broker.url);
  const [echo, answer] = [bus.queue(unique("echo")), gate()];
  await serve(bus, echo.consume(), (m) => answer.then(() => m.body));
  const before = numbers(5).map((n) => echo.request(n));
  const oversized = echo.request("x".repeat(200_000));
  const after = numbers(5, 5).map((n) => echo.request(n));
  await rejects(oversized, "REJECTED", /larger than/);
  answer.open();
  assert.deepEqual(bodies(await Promise.all([...before, ...after])), numbers(10));
});

Deno.test("under max-queues, retryLater parks and says why, and leaves the quota free", async () => {
  await using bus = await open({}, `${broker.url}/small`);
  const emails = bus.queue("emails");
  emails.consume().pipe(handle(() => fail("mailbox is full"), { retryLater: [1000] })).subscribe();
  for (const n of numbers(3)) await emails.publish(n);
  await until(() => bus.stats().parked === 3);
  assert.match(bus.saw("warning")[0].message, /retryLater can't work.*queue limit/);
  const queues = await broker.ctl("list_queues", "-p", "small", "--silent", "name");
  assert.deepEqual(queues.trim().split("\n").sort(), ["emails", "emails.parked"]);
  await rejects(emails.publish("later", { delay: 1000 }), "REJECTED", /queue limit/);
});
