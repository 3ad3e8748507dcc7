import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { handle } from "@warren/rx";
import { open, otherClient, port, unique } from "../support/broker.ts";
import { collect, numbers, until } from "../support/helpers.ts";
import { startWiretap } from "../support/wiretap.ts";

const HEARTBEAT = 1000;

const kinds = {
  listeners: (exchange, keys) => exchange.listen({ keys }),
  "durable subscriptions": (exchange, keys) =>
    exchange.consume(unique("idle"), { keys }).pipe(handle(() => {})),
};

/** How many requests a bus with `count` subscriptions makes in two idle heartbeats and a half. */
async function idleRequests(subscribe, count) {
  await using tap = await startWiretap(port);
  await using bus = await open({ heartbeat: HEARTBEAT }, tap.url);
  const exchange = bus.topic(unique("news"));
  for (const n of numbers(count)) subscribe(exchange, `key.${n}`).subscribe();
  await bus.ready();
  const before = tap.sent.length;
  await sleep(2.5 * HEARTBEAT);
  return tap.sent.length - before;
}

for (const [kind, subscribe] of Object.entries(kinds)) {
  Deno.test(`idle upkeep doesn't grow with the number of ${kind} on one exchange`, async () => {
    const [one, many] = await Promise.all([1, 20].map((count) => idleRequests(subscribe, count)));
    // One round of upkeep more may fall into the one period than into the other.
    assert.ok(many <= 2 * one + 4, `One made ${one} requests, and twenty made ${many}.`);
  });
}

Deno.test("every listener is bound again after someone deletes and remakes the exchange", async () => {
  await using bus = await open({ heartbeat: HEARTBEAT }), other = await otherClient();
  const news = bus.topic(unique("news"));
  const listeners = numbers(20).map((n) => collect(news.listen({ keys: `key.${n}` })));
  await bus.ready();
  await other.deleteExchange(news.name);
  await other.assertExchange(news.name, "topic");
  for (const [n, heard] of listeners.entries()) {
    await until(async () => (await news.publish(n, { key: `key.${n}` })).routed);
    assert.equal((await until(() => heard[0])).body, n);
  }
});

Deno.test("once binding again has brought a listener messages, all the others are bound too", async () => {
  await using bus = await open({ heartbeat: HEARTBEAT }), other = await otherClient();
  const news = bus.fanout(unique("news"));
  const listeners = numbers(100).map(() => collect(news.listen()));
  await bus.ready();
  // Sent together, so that no round of upkeep finds the exchange missing.
  await Promise.all([other.deleteExchange(news.name), other.assertExchange(news.name, "fanout")]);
  // At two for each heartbeat, this would take longer than until() waits.
  await until(async () => {
    await news.publish("anyone?");
    return listeners.every((heard) => heard.length > 0);
  });
});
