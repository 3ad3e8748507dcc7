import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { gzipSync } from "node:zlib";
import { handle } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { all, bodies, collect, fill, rejects, takeFrom, until } from "../support/helpers.ts";

/** Has another client put `content` between two good messages, and returns it as it was parked. */
async function parkedFrom(content, properties) {
  await using bus = await open(), other = await otherClient();
  const queue = bus.queue(unique("work"));
  await queue.publish("before");
  other.sendToQueue(queue.name, content, properties);
  await other.waitForConfirms();
  await queue.publish("after");
  const got = collect(queue.consume().pipe(handle((m) => m.body)));
  await until(() => got.length === 2 && bus.stats().parked === 1);
  assert.deepEqual(got, ["before", "after"]);
  const [parked] = await queue.parked();
  assert.ok(content.equals(parked.bytes));
  return parked;
}

Deno.test("a body that would inflate to 8 GiB is parked as it came, and the stream goes on", async () => {
  // Gzip members may follow one another, so the whole never has to exist.
  const bomb = Buffer.concat(Array(512).fill(gzipSync(Buffer.alloc(16 << 20), { level: 9 })));
  const parked = await parkedFrom(bomb, { contentEncoding: "gzip" });
  assert.match(parked.reason, /more than 64 MiB/);
});

Deno.test("JSON nested a million deep is parked, and the stream goes on", async () => {
  const deep = Buffer.from('{"a":'.repeat(1e6) + "1" + "}".repeat(1e6));
  const parked = await parkedFrom(deep, { contentType: "application/json" });
  assert.match(parked.reason, /more than 512 levels/);
});

Deno.test("a body is sent up to 512 levels deep, and refused beyond", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  const nested = (depth) => JSON.parse("[".repeat(depth) + "]".repeat(depth));
  for (const depth of [513, 100_000]) {
    await rejects(queue.publish(nested(depth)), "UNENCODABLE", /more than 512 levels/);
  }
  await queue.publish(nested(512));
  assert.equal(JSON.stringify((await takeFrom(queue, 1))[0].body), JSON.stringify(nested(512)));
});

Deno.test("a relay parks the message whose key is too long, and passes one of 255 bytes", async () => {
  await using bus = await open();
  const [from, to] = [bus.queue(unique("from")), bus.topic(unique("to"))];
  const got = all(to.listen({ limit: 2 }));
  await fill(from, [255, 256, 1_000_000, 1]);
  from.consume().subscribe(to.publisher({ key: (length) => "k".repeat(length) }));
  assert.deepEqual((await got).map((m) => m.key.length), [255, 1]);
  await until(() => bus.stats().parked === 2);
  const parked = await from.parked();
  assert.deepEqual(bodies(parked), [256, 1_000_000]);
  for (const { reason } of parked) assert.match(reason, /^.{0,200}255 bytes/);
});

Deno.test("a name or binding key that is too long is refused before it reaches the broker", async () => {
  await using bus = await open();
  const long = "é".repeat(128);
  for (
    const use of [
      () => bus.topic(long),
      () => bus.queue(long, { type: "classic" }),
      // Its parked queue's name would be too long.
      () => bus.queue("q".repeat(249)),
      () => bus.topic("news").listen({ keys: long }),
    ]
  ) assert.throws(use, { code: "INVALID_ARGUMENT", message: /too long/ });
});
