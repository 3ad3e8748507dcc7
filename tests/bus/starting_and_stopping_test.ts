import assert from "node:assert/strict";
import { handle } from "@warren/rx";
import { open, otherClient, port, unique, url } from "../support/broker.ts";
import { queueOf } from "../support/fates.ts";
import { bodies, numbers, takeFrom, until } from "../support/helpers.ts";
import { program } from "../support/process.ts";
import { startProxy } from "../support/proxy.ts";
import { startWiretap } from "../support/wiretap.ts";

Deno.test("a worker that closes as another joins its queue asks only a few times if it has left", async () => {
  await using near = await open(), joiner = await otherClient();
  await using tap = await startWiretap(port),
    proxy = await startProxy(Number(tap.host.split(":")[1]));
  const queue = await queueOf(near, [], { type: "quorum" });
  await using bus = await open({}, proxy.url);
  const leaving = bus.queue(queue.name).consume().pipe(handle(() => {})).subscribe();
  await bus.ready();
  proxy.delay(15);
  const counts = () => tap.sentOf("queue.declare").length;
  const before = counts();
  leaving.unsubscribe();
  // It has counted the consumers, and the count will never fall below that.
  await until(() => counts() > before);
  await joiner.consume(queue.name, () => {});
  await until(() => bus.stats().subscriptions === 0);
  assert.ok(counts() - before <= 12, `It asked ${counts() - before} times`);
});

Deno.test("the first message of a queue that exists takes at most four round trips", async () => {
  await using near = await open(), proxy = await startProxy(port);
  const queue = await queueOf(near, ["first"], {});
  await using bus = await open({}, proxy.url);
  await bus.queue(queue.name).depth();
  // The distance is so great that the time shows the number of round trips, and nothing else.
  proxy.delay(250);
  const startedAt = performance.now();
  await takeFrom(bus.queue(queue.name), 1);
  const trips = Math.floor((performance.now() - startedAt) / 500);
  proxy.restore();
  assert.ok(trips <= 4, `It took ${trips}`);
});

Deno.test("connectTimeout: Infinity waits for a broker that starts later", async () => {
  await using proxy = await startProxy(port),
    tap = await startWiretap(Number(proxy.url.split(":")[2]));
  proxy.down();
  const connecting = open({ connectTimeout: Infinity }, tap.url);
  await until(() => tap.dials >= 6);
  proxy.restore();
  await using bus = await connecting;
  assert.equal(await bus.queue(unique("any")).exists(), false);
});

Deno.test("publish() works in a test that fakes process.nextTick", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await using test = program("fake_next_tick", url, queue.name);
  await until(() => test.out || test.err);
  assert.equal(test.out, "confirmed\n", test.err);
  assert.deepEqual(bodies(await takeFrom(queue, 2)), numbers(2));
});
