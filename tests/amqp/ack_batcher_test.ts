import assert from "node:assert/strict";
import * as fc from "fast-check";
import { AckBatcher } from "../../streams/amqp/ack_batcher.ts";
import { numbers } from "../support/helpers.ts";

const RUNS = { seed: 1, numRuns: 500 };

/** A batcher, and what the broker's rules for delivery tags make of the frames that it sends. */
function channel() {
  const batcher = new AckBatcher();
  const outstanding = new Set();
  const told = new Map();
  let lastTag = 0;
  return {
    told,
    deliver() {
      outstanding.add(++lastTag);
      batcher.open(lastTag);
      return lastTag;
    },
    finish: (tag, outcome) => batcher.finish(tag, outcome),
    unsent: () => batcher.unsent,
    /** Returns the tags that each frame settled. */
    flush() {
      const frames = [];
      batcher.flush((tag, verb, multiple) => {
        assert.ok(outstanding.has(tag), `the unknown tag ${tag} would close the channel`);
        assert.ok(!(multiple && verb === "reject"), "a reject covers one delivery");
        const tags = multiple ? [...outstanding].filter((other) => other <= tag) : [tag];
        for (const tag of tags) {
          outstanding.delete(tag);
          told.set(tag, verb);
        }
        frames.push(tags);
      });
      return frames;
    },
  };
}

const outcome = fc.constantFrom("ack", "nack", "reject");
const count = fc.oneof(fc.integer({ min: 1, max: 3 }), fc.integer({ min: 1, max: 80 }));
const steps = fc.array(
  fc.record({
    action: fc.constantFrom("deliver", "finish oldest", "finish any", "finish any", "flush"),
    from: fc.nat(),
    count,
    outcome,
  }),
  { maxLength: 60, size: "max" },
);

Deno.test("the broker learns exactly what finished, once, in whatever order it finishes", () => {
  const property = fc.property(steps, (steps) => {
    const { deliver, finish, flush, told, unsent } = channel();
    const delivered = [];
    const finished = new Map();
    for (const { action, from, count, outcome } of [...steps, { action: "flush" }]) {
      if (action === "deliver") delivered.push(...numbers(count).map(deliver));
      else if (action === "flush") {
        flush();
        assert.deepEqual(told, finished);
      } else {
        const tags = action === "finish oldest"
          ? delivered.filter((tag) => !finished.has(tag))
          : delivered.slice(from % delivered.length);
        for (const tag of tags.slice(0, count)) {
          finish(tag, outcome);
          if (!finished.has(tag)) finished.set(tag, outcome);
        }
      }
      assert.equal(unsent(), finished.size - told.size);
    }
  });
  return fc.assert(property, RUNS);
});

const shuffledTags = fc.integer({ min: 1, max: 150 })
  .chain((length) => fc.shuffledSubarray(numbers(length, 1), { minLength: length }));

Deno.test("acknowledgements with nothing unfinished before them take one frame", () => {
  const property = fc.property(shuffledTags, fc.nat(5), (tags, unfinished) => {
    const { deliver, finish, flush } = channel();
    numbers(tags.length + unfinished).forEach(deliver);
    for (const tag of tags) finish(tag, "ack");
    assert.deepEqual(flush(), [numbers(tags.length, 1)]);
  });
  return fc.assert(property, { ...RUNS, numRuns: 100 });
});

Deno.test("requeues go back in order, in frames too small for a quorum queue to shuffle", () => {
  const property = fc.property(shuffledTags, (tags) => {
    const { deliver, finish, flush } = channel();
    tags.forEach(deliver);
    for (const tag of tags) finish(tag, "nack");
    const frames = flush();
    assert.deepEqual(frames.flat(), numbers(tags.length, 1));
    assert.deepEqual(frames.filter((frame) => frame.length > 32), []);
  });
  return fc.assert(property, { ...RUNS, numRuns: 100 });
});
