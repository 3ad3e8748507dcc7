import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { open, port, unique, url } from "../support/broker.ts";
import { rejects, until } from "../support/helpers.ts";
import { program } from "../support/process.ts";
import { startProxy } from "../support/proxy.ts";

const HOUR = 3_600_000;

/** Moves the system clock, as this process reads it, until disposed of. */
function stepClock(ms) {
  const { now } = Date;
  Date.now = () => now() + ms;
  return { [Symbol.dispose]: () => Date.now = now };
}

const AWKWARD = {
  buffered: "a last buffer goes to a handler that returns an Observable",
  hung: "a handler never returns",
  finalize: "a finalize callback throws",
};

for (const [shape, circumstance] of Object.entries(AWKWARD)) {
  Deno.test(`close() ends, frees its sockets and harms no other bus when ${circumstance}`, async () => {
    await using child = program("awkward_close", url, unique("awkward"), shape);
    let end;
    child.ended.then((ended) => end = ended);
    await until(() => end).catch(() => assert.fail(`It hung after: ${child.out}${child.err}`));
    assert.deepEqual([end.code, end.out], [0, "closed\nacknowledged 1\n"], end.err);
  });
}

Deno.test("a clock that steps back doesn't make close() wait longer", async () => {
  await using proxy = await startProxy(port);
  const bus = await open({ drainTimeout: 300 }, proxy.url);
  const news = bus.fanout(unique("news"));
  await news.publish("confirmed");
  proxy.freeze();
  const unconfirmed = news.publish("unconfirmed").catch((error) => error.code);
  const closed = bus.close();
  {
    using _clock = stepClock(-HOUR);
    await rejects(Promise.race([closed, sleep(5000, "still open", { ref: false })]), "UNCONFIRMED");
  }
  assert.equal(await unconfirmed, "UNCONFIRMED");
  proxy.restore();
  await until(() => proxy.connections === 0);
});

Deno.test("a clock that steps forward doesn't make close() give up on a confirm", async () => {
  await using proxy = await startProxy(port);
  const bus = await open({}, proxy.url);
  const news = bus.fanout(unique("news"));
  await news.publish("prompt");
  proxy.delay(100);
  const [slow, closed] = [news.publish("slow"), bus.close()];
  using _clock = stepClock(HOUR);
  const ends = await Promise.allSettled([slow, closed]);
  assert.deepEqual(ends.map((end) => end.reason?.code), [undefined, undefined]);
  await until(() => proxy.connections === 0);
});
