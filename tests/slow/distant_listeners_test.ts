import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { open, port, unique } from "../support/broker.ts";
import { bodies, collect, numbers, until } from "../support/helpers.ts";
import { startProxy } from "../support/proxy.ts";

Deno.test("300 idle listeners at a round trip of 20 ms hold up no request", async () => {
  await using proxy = await startProxy(port);
  // Upkeep runs once a heartbeat, so these 15 s have as many rounds as 75 s with the default.
  await using bus = await open({ heartbeat: 2000, connectTimeout: 5000 }, proxy.url);
  const [news, work] = [bus.topic(unique("news")), bus.queue(unique("work"))];
  await work.publish("waits");
  const listeners = numbers(300).map((n) => collect(news.listen({ keys: [`key.${n}`, "all"] })));
  await bus.ready();
  proxy.delay(10);

  for (const second of numbers(15)) {
    await sleep(1000);
    assert.equal(await work.depth(), 1);
    // A new target each time, since one that the bus knows needs no request.
    const fresh = bus.fanout(unique("fresh"), { durable: false });
    await fresh.publish(second, { signal: AbortSignal.timeout(5000) });
  }
  await news.publish("heard", { key: "all", signal: AbortSignal.timeout(5000) });
  await until(() => listeners.every((heard) => heard.length > 0));
  assert.deepEqual(listeners.flatMap(bodies), Array(300).fill("heard"));
  assert.deepEqual(bus.seen, []);
});
