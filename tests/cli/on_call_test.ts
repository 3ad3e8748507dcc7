import assert from "node:assert/strict";
import { open, otherClient, unique } from "../support/broker.ts";
import { queueOf } from "../support/fates.ts";
import { bodies, depthBecomes, fill, numbers, takeFrom } from "../support/helpers.ts";
import { fillForeign, fillParked } from "../support/queues.ts";
import { fails, lines, publish, subscribe, succeeds } from "../support/scripts.ts";

Deno.test("--purge prints how many it deleted, and refuses a queue that is missing", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(7));
  const { out } = await succeeds(publish(["-q", queue.name, "--purge"]));
  assert.deepEqual([out, await queue.depth()], [`Purged 7 messages from "${queue.name}".\n`, 0]);
  await fails(publish(["-q", unique("typo"), "--purge"]), /There is no queue/);
  await fails(publish(["--purge"]), /--purge needs --queue/, 2);
});

Deno.test("a JSON message isn't mended with a body that isn't JSON", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("emails"));
  await fillParked(bus, queue, [{ email: "old@" }, { email: "other@" }]);
  const [{ id }] = await queue.parked();
  const mend = (body) => publish(["-q", queue.name, "--unpark", "--id", id, body]);
  await fails(mend("{bad"), /its new body isn't.*stays parked/);
  assert.deepEqual(bodies(await queue.parked()), [{ email: "old@" }, { email: "other@" }]);
  await succeeds(mend('{"email":"old@example.com"}'));
  assert.deepEqual(bodies(await takeFrom(queue, 1)), [{ email: "old@example.com" }]);
});

Deno.test("--peek --format json gives a dead letter's reason", async () => {
  await using bus = await open(), other = await otherClient();
  const [work, dead] = [unique("work"), await queueOf(bus, ["sent here"])];
  const args = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead.name };
  await fillForeign(other, work, [7], { arguments: args });
  other.reject(await other.get(work), false);
  await depthBecomes(dead, 2);
  const { out } = await succeeds(subscribe(["-q", dead.name, "--peek", "--format", "json"]));
  const reasons = lines(out).map((line) => JSON.parse(line).reason);
  assert.deepEqual(reasons, [undefined, `rejected in ${work}`]);
});

Deno.test("--to-end stops at the end of a stream", async () => {
  await using bus = await open();
  const stream = bus.stream(unique("audit"));
  await fill(stream, numbers(3));
  for (const since of [["--since", "first"], []]) {
    const flags = ["--stream", stream.name, ...since, "--to-end", "--format", "body"];
    assert.equal((await succeeds(subscribe(flags))).out, "0\n1\n2\n");
  }
});
