import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { gzipSync } from "node:zlib";
import { open, otherClient, unique, url } from "../support/broker.ts";
import { fill, numbers, until } from "../support/helpers.ts";
import { mib } from "../support/memory.ts";
import { program } from "../support/process.ts";

const body = Buffer.alloc(5 * 2 ** 20, "x");

const KINDS = {
  "of 5 MiB": [body, { contentType: "application/octet-stream" }],
  "that inflate to 5 MiB": [gzipSync(body), { contentType: "text/plain", contentEncoding: "gzip" }],
};

for (const [kind, [content, properties]] of Object.entries(KINDS)) {
  Deno.test(`120 bodies ${kind} take under 400 MiB behind a slow handler`, async () => {
    await using other = await otherClient();
    const { queue } = await other.assertQueue(unique("heavy"));
    await using _delete = { [Symbol.asyncDispose]: () => other.deleteQueue(queue) };
    for (const _ of numbers(120)) {
      other.sendToQueue(queue, content, { ...properties, persistent: true });
      await other.waitForConfirms();
    }
    await using worker = program("heavy_backlog", url, queue, 120);
    const { code, out, err } = await worker.ended;
    assert.equal(code, 0, err);
    const { bytes, peak } = JSON.parse(out);
    console.log(`peak ${mib(peak)}`);
    assert.equal(bytes, 120 * body.length);
    assert.ok(peak < 400 * 2 ** 20, `The peak was ${mib(peak)}`);
  });
}

function* tinyThenLarge() {
  for (const n of numbers(3300)) {
    const content = Buffer.alloc(n < 3000 ? 4 : 2 * 2 ** 20);
    content.writeUint32BE(n);
    yield content;
  }
}

for (const kind of ["consume", "listen", "read"]) {
  Deno.test(`${kind}() takes 300 bodies of 2 MiB after 3,000 tiny ones in order, in under 400 MiB`, async () => {
    await using bus = await open();
    const name = unique("growing");
    const target = kind === "read" ? bus.stream(name) : bus.fanout(name);
    // The messages must be waiting, or they would come too slowly to overfill the prefetch.
    if (kind === "consume") await target.bind(name);
    if (kind !== "listen") await fill(target, tinyThenLarge());
    await using worker = program("growing_bodies", url, kind, name, 3300);
    await until(() => worker.err.includes("ready"));
    if (kind === "listen") await fill(target, tinyThenLarge());
    const { code, out, err } = await worker.ended;
    assert.equal(code, 0, err);
    const { outOfTurn, peak } = JSON.parse(out);
    console.log(`peak ${mib(peak)}`);
    assert.deepEqual(outOfTurn, []);
    assert.ok(peak < 400 * 2 ** 20, `The peak was ${mib(peak)}`);
    await bus.queue(name).delete();
  });
}
