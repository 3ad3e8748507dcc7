import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { handle, pull } from "@warren/rx";
import { open, port } from "../support/broker.ts";
import { queueOf } from "../support/fates.ts";
import { all, depthBecomes, gate, numbers, until } from "../support/helpers.ts";
import { startProxy } from "../support/proxy.ts";

const SIZE = 50_000;
const bufferBytes = 4 * SIZE;
const large = () => new Uint8Array(SIZE);

/** A message that is already made has to go somewhere, so the buffer may run over by a little. */
function assertWithinBuffer(bytes) {
  assert.ok(bytes <= bufferBytes + 2 * SIZE, `${(bytes / bufferBytes).toFixed(1)} × bufferBytes`);
}

Deno.test("a handler with large results waits for room, though its input is already here", async () => {
  await using proxy = await startProxy(port);
  await using bus = await open({ bufferBytes }, proxy.url);
  const [from, to, arrived] = [await queueOf(bus, numbers(64)), await queueOf(bus, [0]), gate()];
  proxy.freeze("publishing");
  using _thaw = { [Symbol.dispose]: proxy.restore };
  let most = 0;
  const measure = () => most = Math.max(most, bus.stats().bufferedBytes);
  const render = handle(() => arrived.then(() => (measure(), large())));
  from.consume({ prefetch: 64 }).pipe(render).subscribe(to.publisher());
  await until(() => bus.stats().received === 64);
  arrived.open();
  await until(() => measure() >= bufferBytes - SIZE);
  // A handler that wasn't made to wait would get through its input in this time.
  await sleep(100);
  assertWithinBuffer(measure());

  proxy.restore();
  await until(() => bus.stats().acknowledged === 64);
  assertWithinBuffer(most);
  await depthBecomes(to, 65);
});

for (const concurrency of [1, 64]) {
  Deno.test(`an unrelated consumer with ${concurrency} of its calls busy gives unawaited publishes no more room`, async () => {
    await using proxy = await startProxy(port);
    await using bus = await open({ bufferBytes }, proxy.url);
    const [work, sink, busy] = [await queueOf(bus, numbers(64)), await queueOf(bus, [0]), gate()];
    using _release = { [Symbol.dispose]: () => (proxy.restore(), busy.open()) };
    work.consume({ prefetch: 64 }).pipe(handle(() => busy, { concurrency })).subscribe();
    await until(() => bus.stats().received === 64);
    proxy.freeze("publishing");
    const ends = numbers(64).map(() => sink.publish(large()).then(() => "sent", (e) => e.code));
    await sleep(0);
    assertWithinBuffer(bus.stats().bufferedBytes);

    proxy.restore();
    const { sent, ...refused } = Object.groupBy(await Promise.all(ends), (end) => end);
    assert.deepEqual(Object.keys(refused), ["BUFFER_FULL"]);
    await depthBecomes(sink, 1 + sent.length);
  });
}

const PUBLISHING = {
  "at once": (sink) => () => sink.publish(large()),
  "after other work": (sink) => () => sleep(1).then(() => sink.publish(large())),
};

for (const [when, handler] of Object.entries(PUBLISHING)) {
  Deno.test(`16 handlers on pull that each await a publish ${when} never get BUFFER_FULL`, async () => {
    await using bus = await open({ bufferBytes });
    const sink = await queueOf(bus, []);
    await all(pull(numbers(64)).pipe(handle(handler(sink), { concurrency: 16 })));
    await depthBecomes(sink, 64);
  });
}
