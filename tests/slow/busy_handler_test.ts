import assert from "node:assert/strict";
import { open, url } from "../support/broker.ts";
import { assertLeft, plainQueueOf } from "../support/fates.ts";
import { numbers, until } from "../support/helpers.ts";
import { program } from "../support/process.ts";

const handledBy = ({ out }) => out.match(/^\d+(?=\n)/gm)?.map(Number) ?? [];

Deno.test("200 ms of synchronous work a message keeps its heartbeat, repeats none and heeds SIGTERM", async () => {
  await using bus = await open();
  const queue = await plainQueueOf(bus, numbers(300));
  await using worker = program("busy_worker", url, queue.name, 200);
  // This is ten heartbeats, and the broker gives up after three.
  await until(() => handledBy(worker).length >= 50);
  const before = handledBy(worker).length;
  let end;
  worker.kill("SIGTERM").then((ended) => end = ended);
  await until(() => end || handledBy(worker).length > before + 5);
  assert.ok(end, "It went on working after SIGTERM");
  const handled = handledBy(end);
  assert.deepEqual([end.code, end.err, handled], [0, "", numbers(handled.length)]);
  await assertLeft(bus, queue, { queued: numbers(300).slice(handled.length) });
});

Deno.test("synchronous work is acknowledged as it goes, so a kill repeats only the last of it", async () => {
  await using bus = await open();
  const queue = await plainQueueOf(bus, numbers(300));
  await using worker = program("busy_worker", url, queue.name, 200);
  await until(() => handledBy(worker).length >= 10);
  const handled = handledBy(await worker.kill()).length;
  const depth = await until(async () => {
    const depth = await queue.depth();
    return depth >= 300 - handled && depth;
  });
  assert.ok(depth <= 300 - handled + 3, `${300 - depth} of ${handled} were acknowledged`);
});
