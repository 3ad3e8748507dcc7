import assert from "node:assert/strict";
import { unique, url } from "../support/broker.ts";
import { mib } from "../support/memory.ts";
import { program } from "../support/process.ts";

async function measure(kind, megabytes) {
  await using process = program("large_bodies", url, unique("large"), kind, megabytes * 1e6);
  const { code, out, err } = await process.ended;
  assert.equal(code, 0, err);
  const { ms, growth } = JSON.parse(out);
  console.log(`${megabytes} MB: ${ms.toFixed(0)} ms there and back, memory grew ${mib(growth)}`);
  return { ms, growth };
}

for (const kind of ["bytes", "text", "json"]) {
  Deno.test(`time and memory are linear from 1 MB to 10 MB of ${kind}`, async () => {
    const [small, large] = [await measure(kind, 1), await measure(kind, 10)];
    // Linear is ten times, and quadratic a hundred. The room between is for a busy machine.
    assert.ok(large.ms < small.ms * 35);
    assert.ok(large.growth < Math.max(small.growth, 5e6) * 25);
  });
}
