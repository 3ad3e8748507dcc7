import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { handle, pull } from "@warren/rx";
import { open } from "../support/broker.ts";
import { queueOf } from "../support/fates.ts";
import { all, depthBecomes, gate, numbers, until } from "../support/helpers.ts";
import { liveBytes, mib } from "../support/memory.ts";
import { privateBroker } from "../support/private_broker.ts";

const broker = await privateBroker();

const MIB = 2 ** 20;
const bufferBytes = 16 * MIB;
const large = (size = 4 * MIB) => new Uint8Array(size).fill(1);

/** Has the broker stop reading what `bus` publishes, until `end()` or the end of the block. */
async function block(bus) {
  const queue = await queueOf(bus, []);
  await broker.ctl("set_vm_memory_high_watermark", "absolute", "1MB");
  // The broker blocks a connection only once it publishes.
  await until(() => (queue.publish(0).catch(() => {}), bus.state === "blocked"));
  let ended;
  const end = () => ended ??= broker.ctl("set_vm_memory_high_watermark", "0.6");
  return { end, [Symbol.asyncDispose]: end };
}

/** An unconfirmed message may be in memory twice: to be sent again, and in the socket's frames. */
async function assertGrowthWithinBuffer(before) {
  const growth = await liveBytes() - before;
  console.log(`memory grew ${mib(growth)}`);
  assert.ok(growth < 4 * bufferBytes, `Memory grew ${mib(growth)}`);
}

Deno.test("while publishing is blocked, a handler's 4 MiB results stay near bufferBytes", async () => {
  await using bus = await open({ bufferBytes }, broker.url);
  const [from, to] = [await queueOf(bus, numbers(64)), await queueOf(bus, [])];
  await using alarm = await block(bus);
  const before = await liveBytes();
  const arrived = gate();
  const render = handle(() => arrived.then(() => large()));
  from.consume({ prefetch: 64 }).pipe(render).subscribe(to.publisher());
  await until(() => bus.stats().received === 64);
  arrived.open();
  await until(() => bus.stats().bufferedBytes > bufferBytes / 2);
  // A handler that wasn't made to wait would get through its input in this time.
  await sleep(2000);
  await assertGrowthWithinBuffer(before);
  await alarm.end();
  await depthBecomes(to, 64);
  await to.delete();
});

Deno.test("while publishing is blocked, aborted publishes stay near bufferBytes", async () => {
  await using bus = await open({ bufferBytes }, broker.url);
  const sink = await queueOf(bus, [0]);
  await using alarm = await block(bus);
  const before = await liveBytes();
  for (const _ of numbers(64)) {
    const publish = sink.publish(large(), { signal: AbortSignal.timeout(10) });
    await assert.rejects(publish, ({ code }) => code === "ABORTED" || code === "BUFFER_FULL");
  }
  await assertGrowthWithinBuffer(before);
  await alarm.end();
  await until(() => bus.stats().bufferedBytes === 0);
  assert.equal((await sink.publish(large())).routed, true);
  await sink.delete();
});

Deno.test("while publishing is blocked, unawaited publishes beside a busy consumer stay near bufferBytes", async () => {
  await using bus = await open({ bufferBytes }, broker.url);
  const [work, sink, busy] = [await queueOf(bus, numbers(64)), await queueOf(bus, [0]), gate()];
  using _release = { [Symbol.dispose]: busy.open };
  work.consume({ prefetch: 64 }).pipe(handle(() => busy)).subscribe();
  await until(() => bus.stats().received === 64);
  await using alarm = await block(bus);
  const before = await liveBytes();
  const ends = numbers(64).map(() => sink.publish(large()).then(() => "sent", (e) => e.code));
  await assertGrowthWithinBuffer(before);
  await alarm.end();
  assert.deepEqual(new Set(await Promise.all(ends)), new Set(["sent", "BUFFER_FULL"]));
  await sink.delete();
});

Deno.test("with default options, 16 handlers on pull can each await a publish of 5 MiB", async () => {
  await using bus = await open({}, broker.url);
  const sink = await queueOf(bus, []);
  const upload = async () => void await sink.publish(large(5 * MIB));
  await all(pull(numbers(48)).pipe(handle(upload, { concurrency: 16 })));
  await depthBecomes(sink, 48);
  await sink.delete();
});
