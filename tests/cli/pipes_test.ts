import assert from "node:assert/strict";
import { open, otherClient, unique } from "../support/broker.ts";
import {
  bodies,
  depthBecomes,
  fill,
  numbers,
  sorted,
  takeFrom,
  until,
} from "../support/helpers.ts";
import { drain, fillForeign, isOnBroker } from "../support/queues.ts";
import { fails, lines, publish, shell, succeeds } from "../support/scripts.ts";

Deno.test("a reader that takes one line and crashes costs nothing, and the script says so", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("jobs"));
  await fill(queue, numbers(5000));
  // The reader stays until the broker has sent everything, which all fits in the pipe.
  const reader = `read line; until sub -q ${queue.name} --info | grep -q ': 0 wait'; do :; done`;
  await using pipeline = shell(
    `sub -q ${queue.name} --format body | { ${reader}; exec <&-; echo gone; exit 3; }; ` +
      "exit ${PIPESTATUS[0]}",
  );
  await until(() => pipeline.out);
  await queue.publish(5000);
  await fails(pipeline.ended, /The reader went away\. Put \d{3,4} messages back/);
  assert.deepEqual(sorted(bodies(await takeFrom(queue, 5001))), numbers(5001));
  assert.deepEqual([await queue.depth(), await queue.parked()], [0, []]);
});

Deno.test("what a reader had long since read doesn't come back, and all the rest does", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("jobs"));
  await fill(queue, numbers(2000).map((n) => `${n}`.padEnd(999)));
  const line = `sub -q ${queue.name} --format body | head -1000`;
  const { out } = await fails(shell(line).ended, /Put \d+ messages back/);
  assert.deepEqual(lines(out).map(Number), numbers(1000));
  await until(async () => await queue.depth() >= 1000);
  const depth = await queue.depth();
  // 128 KiB of lines, and those of the write that failed.
  assert.ok(depth <= 1000 + 132 + 256, `${depth}`);
  const left = sorted(bodies(await takeFrom(queue, depth)).map(Number));
  assert.deepEqual(left, numbers(depth, 2000 - depth));
});

Deno.test("readers that keep crashing don't use up a foreign queue's delivery limit", async () => {
  await using bus = await open(), other = await otherClient();
  const name = unique("theirs");
  const settings = { arguments: { "x-queue-type": "quorum", "x-delivery-limit": 2 } };
  await fillForeign(other, name, numbers(200), settings);
  for (let run = 0; run < 6; run++) {
    await fails(shell(`sub -q ${name} --format body | head -1`).ended, /The reader went away/);
    await depthBecomes(bus.queue(name), 200);
  }
  assert.deepEqual(sorted(await drain(other, name)), numbers(200));
  assert.equal(await isOnBroker("Queue", `${name}.parked`), false);
});

Deno.test("if a queue won't take it all back, what was in doubt goes to stderr as records", async () => {
  await using bus = await open(), other = await otherClient();
  const [name, rescued] = [unique("full"), bus.queue(unique("rescued"))];
  const settings = { arguments: { "x-max-length": 3, "x-overflow": "reject-publish" } };
  await fillForeign(other, name, numbers(3), settings);
  await using pipeline = shell(`sub -q ${name} --prefetch 1 | { head -3; exec <&-; echo gone; }`);
  await until(() => pipeline.out.includes("gone"));
  await fillForeign(other, name, [3], settings);
  await depthBecomes(bus.queue(name), 0);
  const { err } = await fails(pipeline.ended, /3 messages .* couldn't all be put back/);
  const records = lines(err).filter((line) => line.startsWith("{")).join("\n");
  await succeeds(publish(["-q", rescued.name, "--format", "json"], records));
  assert.deepEqual(bodies(await takeFrom(rescued, 3)), numbers(3));
});

Deno.test("a reader that leaves a look or a listener ends it quietly", async () => {
  await using bus = await open();
  const [queue, news] = [bus.queue(unique("jobs")), bus.fanout(unique("news"))];
  await fill(queue, numbers(20));
  await succeeds(shell(`sub -q ${queue.name} --peek | head -1`).ended);
  await using listener = shell(`sub -e ${news.name} --format body | head -1`);
  await until(() => listener.err.includes("Waiting"));
  await fill(news, numbers(20));
  assert.equal((await succeeds(listener.ended)).out, "0\n");
});
