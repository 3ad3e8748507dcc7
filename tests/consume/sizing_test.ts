import assert from "node:assert/strict";
import * as fc from "fast-check";
import { keyMatcher } from "../../streams/amqp/declarations.ts";
import { MAX_WINDOW, MAX_WINDOW_BYTES, nextSize } from "../../streams/consume/sizing.ts";

const RUNS = { seed: 1, numRuns: 1000 };

const powers = (min, max) => fc.double({ min, max, noNaN: true }).map((power) => 10 ** power);
const sizes = fc.integer({ min: 1, max: MAX_WINDOW });
const loads = fc.record({
  capacity: fc.nat(500),
  rate: fc.option(powers(-6, 3), { nil: undefined }),
  heldOutsideHandlers: fc.nat(300),
  roundTrip: powers(-1, 2.5),
  messageBytes: powers(0, 8.2),
  canRequeueBacklog: fc.boolean(),
});
const services = fc.record({
  concurrency: fc.integer({ min: 1, max: 64 }),
  duration: powers(-2, 5),
  roundTrip: powers(-1, 2.5),
  messageBytes: powers(1, 7),
  canRequeueBacklog: fc.constant(true),
});

/** How many messages a millisecond get through a window, each taking a call and a round trip. */
function throughput(size, { concurrency, duration, roundTrip }) {
  return Math.min(concurrency / duration, size / (duration + roundTrip));
}

/** The sizes that a service's window goes through until it stays. */
function settle(size, service) {
  const steps = [size];
  while (true) {
    const rate = throughput(size, service);
    const next = nextSize(size, {
      ...service,
      capacity: service.concurrency,
      heldOutsideHandlers: 0,
      rate,
    });
    if (next === size) return steps;
    assert.ok(steps.push(size = next) <= 12, `It never settles: ${steps}`);
  }
}

Deno.test("a window is a whole number that the broker takes, and never grows past its bound on bytes", () => {
  fc.assert(
    fc.property(sizes, loads, (size, load) => {
      const next = nextSize(size, load);
      assert.ok(Number.isInteger(next) && next >= 1 && next <= 2 * MAX_WINDOW);
      assert.ok(
        next === 1 || next * load.messageBytes <= (next > size ? 1 : 1.5) * MAX_WINDOW_BYTES,
      );
    }),
    RUNS,
  );
});

Deno.test("a window grows at once to what its handlers can take, and otherwise by steps", () => {
  fc.assert(
    fc.property(sizes, loads, (size, load) => {
      const next = nextSize(size, load);
      assert.ok(next >= Math.min(load.capacity, Math.floor(MAX_WINDOW_BYTES / load.messageBytes)));
      assert.ok(next <= Math.max(load.capacity, 128 * size));
    }),
    RUNS,
  );
});

Deno.test("from any size, a window settles where its handlers don't go hungry", () => {
  fc.assert(
    fc.property(sizes, services, (start, service) => {
      const size = settle(start, service).at(-1);
      const most = Math.max(
        1,
        Math.min(MAX_WINDOW, Math.floor(MAX_WINDOW_BYTES / service.messageBytes)),
      );
      assert.ok(throughput(size, service) >= 0.66 * throughput(most, service));
    }),
    RUNS,
  );
});

Deno.test("slow jobs are fetched no further ahead than there are handlers for them", () => {
  fc.assert(
    fc.property(services, (service) => {
      const duration = service.concurrency * (101 + 8 * service.roundTrip);
      const size = settle(1, { ...service, duration, messageBytes: 100 }).at(-1);
      assert.equal(size, service.concurrency);
    }),
    RUNS,
  );
});

Deno.test("a key matches a topic pattern exactly when the same words would as a regular expression", () => {
  const words = (...some) => fc.array(fc.constantFrom(...some), { minLength: 1, maxLength: 5 });
  fc.assert(
    fc.property(words("a", "b", "*", "#"), words("a", "b", "c"), (pattern, key) => {
      const form = pattern.map((part) => ({ "*": "\\w", "#": "\\w*" })[part] ?? part).join("");
      const matches = keyMatcher("topic", [pattern.join(".")])(key.join("."));
      assert.equal(matches, new RegExp(`^${form}$`).test(key.join("")));
    }),
    RUNS,
  );
});
