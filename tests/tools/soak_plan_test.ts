import assert from "node:assert/strict";
import * as fc from "fast-check";
import { planBursts } from "../../tools/soak/bursts.ts";
import { planFaults } from "../../tools/soak/faults.ts";
import { planTroubles, TROUBLES } from "../../tools/soak/handlers.ts";
import { OrderCheck } from "../../tools/soak/order.ts";
import { Random } from "../../tools/soak/random.ts";
import { Tally } from "../../tools/soak/tally.ts";

const check = (...args) => fc.assert(fc.property(...args), { seed: 1, numRuns: 100 });

Deno.test("the soak's bursts hold every fault once, and never kill all three nodes", () => {
  check(fc.nat(), fc.nat(60), (seed, count) => {
    const random = new Random(seed);
    const faults = planFaults(count, random);
    const bursts = planBursts(faults, random);
    const kinds = (list) => list.map(({ kind }) => kind).sort();
    assert.deepEqual(kinds(bursts.flat()), kinds(faults));
    for (const burst of bursts) {
      assert.ok(burst.length >= 1 && burst.length <= 3);
      assert.ok(burst.filter(({ killsNode }) => killsNode).length <= 2);
    }
  });
});

Deno.test("even a short soak has each trouble at the relay, and no crash at the subscriber", () => {
  check(fc.nat(), fc.integer({ min: 100, max: 100_000 }), (seed, total) => {
    const items = [...planTroubles([...TROUBLES], 1, total, new Random(seed)).values()];
    const at = (stage) => new Set(items.map((item) => item[stage]).filter(Boolean));
    assert.deepEqual(at("relay"), new Set(TROUBLES));
    assert.deepEqual(at("subscriber"), new Set(TROUBLES.filter((t) => !t.startsWith("crashes"))));
    assert.ok(items.every(({ n }) => n >= 0 && n < total));
  });
});

Deno.test("the soak counts as lost exactly what has neither arrived nor been parked", () => {
  check(fc.array(fc.tuple(fc.constantFrom("arrive", "park"), fc.nat(9))), (events) => {
    const tally = new Tally(10);
    const sent = Array.from({ length: 10 }, () => tally.offer());
    for (const [what, n] of events) tally[what](n);
    const lost = sent.filter((n) => !events.some((event) => event[1] === n));
    assert.deepEqual([tally.missing, tally.firstMissing()], [lost.length, lost[0] ?? -1]);
    tally.forgetParked();
    assert.equal(tally.missing, 10 - tally.arrived);
  });
});

Deno.test("the soak excuses the order only of numbers that were under way during a fault", () => {
  let sent = 10;
  const order = new OrderCheck(() => sent);
  const seen = new Set();
  const arrive = (...numbers) =>
    numbers.forEach((n) => (order.arrive(n, seen.has(n)), seen.add(n)));
  arrive(0, 2, 1, 3);
  order.began("fault");
  arrive(6, 5);
  order.ended("fault");
  sent = 12;
  arrive(4, 4, 11, 10);
  sent = 20;
  arrive(12, 13, 13, 14);
  assert.deepEqual([order.outOfOrder, order.repeated, order.checked], [[1], [13], 8]);

  // A deploy may change the order, but may repeat nothing.
  order.began("deploy");
  arrive(16, 15, 15);
  order.ended("deploy");
  assert.deepEqual([order.outOfOrder, order.repeated], [[1], [13, 15]]);
});
