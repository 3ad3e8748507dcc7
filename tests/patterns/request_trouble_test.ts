// One request's trouble is no other's.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { handle } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { bodies, gate, numbers, rejects, until } from "../support/helpers.ts";
import { serve } from "../support/patterns.ts";

Deno.test("a request to a deleted exchange fails alone", async () => {
  await using bus = await open(), other = await otherClient();
  const [echo, gone, answer] = [bus.queue(unique("echo")), bus.exchange(unique("gone")), gate()];
  await serve(bus, echo.consume(), (m) => answer.then(() => m.body));
  await other.assertExchange(gone.name, "fanout");
  await gone.publish("makes it known");
  const waiting = numbers(10).map((n) => echo.request(n));
  await other.deleteExchange(gone.name);
  await rejects(gone.request("anyone?"), "NOT_FOUND");
  answer.open();
  assert.deepEqual(bodies(await Promise.all(waiting)), numbers(10));
});

Deno.test("requests that have timed out expire, so the server doesn't work through them", async () => {
  await using bus = await open();
  const [echo, free] = [bus.queue(unique("echo")), gate()];
  const served = [];
  await serve(bus, echo.consume(), (m) => free.then(() => (served.push(m.body), m.body)));
  const burst = numbers(200).map((n) => rejects(echo.request(n, { timeout: 500 }), "TIMEOUT"));
  await Promise.all(burst);
  await until(async () => await echo.depth() === 0);
  free.open();
  const later = await Promise.all(numbers(40, 1000).map((n) => echo.request(n)));
  assert.deepEqual(bodies(later), numbers(40, 1000));
  assert.deepEqual(served, [0, ...numbers(40, 1000)]);
});

Deno.test("a handler may reply by publishing to the queue that replyTo names", async () => {
  await using bus = await open();
  const doubler = bus.queue(unique("double"));
  doubler.consume().pipe(handle(async ({ body, properties: { replyTo, correlationId } }) => {
    await bus.queue(replyTo).publish(2 * body, { correlationId });
  })).subscribe();
  await bus.ready();
  assert.deepEqual(bodies([await doubler.request(1), await doubler.request(2)]), [2, 4]);
});

Deno.test("a reply with no correlation id raises a warning", async () => {
  await using bus = await open(), other = await otherClient();
  const { queue } = await other.assertQueue(unique("careless"));
  const reply = (m) => other.sendToQueue(m.properties.replyTo, Buffer.from("done"));
  await other.consume(queue, reply, { noAck: true });
  const stop = new AbortController();
  const asking = bus.queue(queue).request("hello", { signal: stop.signal });
  assert.match((await until(() => bus.saw("warning")[0])).message, /no correlation id/);
  stop.abort();
  await rejects(asking, "ABORTED");
});

Deno.test({
  name: "requests leave no timer behind",
  sanitizeOps: true,
  sanitizeResources: true,
}, async () => {
  await using bus = await open();
  const echo = bus.queue(unique("echo"));
  await serve(bus, echo.consume(), (m) => m.body);
  assert.equal((await echo.request(1)).body, 1);
  await rejects(bus.queue(unique("nobody")).request(1), "UNROUTABLE");
});

Deno.test("a request to a missing queue doesn't keep a later publish from creating it", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("late"));
  await rejects(queue.request(1), "UNROUTABLE", /There is no queue "late/);
  await queue.publish(2, { signal: AbortSignal.timeout(20_000) });
  assert.equal(await queue.depth(), 1);
});
