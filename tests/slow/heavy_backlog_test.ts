import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { gzipSync } from "node:zlib";
import { otherClient, unique, url } from "../support/broker.ts";
import { numbers } from "../support/helpers.ts";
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
