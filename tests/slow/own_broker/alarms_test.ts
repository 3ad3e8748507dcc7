import assert from "node:assert/strict";
import { handle, pull } from "@warren/rx";
import { open, unique } from "../../support/broker.ts";
import { bodies, collect, depthBecomes, fill, numbers } from "../../support/helpers.ts";
import { rejects, takeFrom, until } from "../../support/helpers.ts";
import { privateBroker } from "../../support/private_broker.ts";

const broker = await privateBroker();

/** Raises a memory alarm, which lasts until `end()` or the end of the block. */
async function memoryAlarm() {
  await broker.ctl("set_vm_memory_high_watermark", "absolute", "1MB");
  let ended;
  const end = () => ended ??= broker.ctl("set_vm_memory_high_watermark", "0.6");
  return { end, [Symbol.asyncDispose]: end };
}

/** The broker blocks a connection, and says so, only once it publishes. */
function becomesBlocked(bus) {
  return until(() => bus.state === "blocked");
}

Deno.test("during an alarm consumers go on, publishers wait within bounds, and then resume", async () => {
  const bufferBytes = 200_000;
  await using bus = await open({ bufferBytes }, broker.url);
  const [work, sink] = [bus.queue(unique("work")), bus.queue(unique("sink"))];
  await fill(work, numbers(1000));
  await using alarm = await memoryAlarm();

  let [read, mostBuffered] = [0, 0];
  const large = function* () {
    while (read < 300) {
      yield { n: read++, padding: "x".repeat(10_000) };
      mostBuffered = Math.max(mostBuffered, bus.stats().bufferedBytes);
    }
  };
  const publisher = sink.publisher();
  pull(large()).subscribe(publisher);
  await becomesBlocked(bus);
  assert.match(bus.saw("blocked")[0].reason, /memory/);

  // With a window of ten, a thousand arrive only if the broker reads the acknowledgements.
  const got = collect(work.consume({ prefetch: 10 }).pipe(handle((m) => m.body)));
  await until(() => got.length === 1000);
  assert.deepEqual([got, await work.depth(), bus.state], [numbers(1000), 0, "blocked"]);
  assert.ok(read < 50, `${read} were read from the source`);

  await alarm.end();
  assert.deepEqual(await publisher.done, { published: 300, unrouted: 0 });
  assert.ok(mostBuffered < bufferBytes + 11_000, `${mostBuffered} bytes were buffered`);
  assert.deepEqual(bodies(await takeFrom(sink, 300)).map(({ n }) => n), numbers(300));
  assert.deepEqual(bus.seen.map((event) => event.type), ["blocked", "unblocked"]);
  assert.equal(bus.state, "connected");
});

Deno.test("during an alarm unawaited publishes get BUFFER_FULL, and the accepted ones arrive", async () => {
  await using bus = await open({ bufferBytes: 100_000 }, broker.url);
  const sink = bus.queue(unique("sink"));
  await using alarm = await memoryAlarm();
  const outcomes = [];
  const send = (n) => sink.publish(n).then(() => "sent", (error) => error.code);
  await until(() => outcomes.push(send(outcomes.length)) && bus.state === "blocked");
  while (outcomes.length < 5000) outcomes.push(send(outcomes.length));
  assert.equal(await outcomes.at(-1), "BUFFER_FULL");
  assert.ok(bus.stats().bufferedBytes <= 100_000);

  await alarm.end();
  const accepted = (await Promise.all(outcomes)).flatMap((end, n) => end === "sent" ? [n] : []);
  assert.deepEqual(bodies(await takeFrom(sink, await sink.depth())), accepted);
});

Deno.test("close() while blocked ends by the deadline, counts the unconfirmed, and loses none", async () => {
  await using other = await open({}, broker.url);
  const bus = await open({ drainTimeout: 1000 }, broker.url);
  const [from, to] = [other.queue(unique("from")), bus.queue(unique("to"))];
  await fill(from, numbers(3));
  await using _alarm = await memoryAlarm();
  const publisher = to.publisher();
  bus.queue(from.name).consume().subscribe(publisher);
  await becomesBlocked(bus);
  await until(() => bus.stats().unconfirmed === 3);

  const failed = rejects(publisher.done, "UNCONFIRMED");
  const startedAt = Date.now();
  await rejects(bus.close(), "UNCONFIRMED", /3 publishes unconfirmed, while it was blocked/);
  assert.ok(Date.now() - startedAt < 5000);
  await failed;
  assert.equal(bus.state, "closed");
  await depthBecomes(from, 3);
});
