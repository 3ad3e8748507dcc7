import assert from "node:assert/strict";
import { bufferCount, map, Subject, tap } from "rxjs";
import { handle, where } from "@warren/rx";
import { open, unique } from "../support/broker.ts";
import { assertKept, assertLeft, decided, fail, observe, queueOf } from "../support/fates.ts";
import { until } from "../support/helpers.ts";

const bug = () => fail("a bug");

Deno.test("a buffer between two handlers neither loses the bad message nor parks the good", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, ["bad", "good"]);
  const insert = handle((rows) => rows.includes("bad") ? bug() : undefined, { attempts: 1 });
  using run = observe(queue.consume().pipe(handle((m) => m.body), bufferCount(2), insert));
  await until(() => run.ended || bus.stats().parked > 0);
  const { parked } = await assertKept(bus, queue, ["bad", "good"]);
  assert.ok(!parked.includes("good"));
});

const SIDE_PIPELINES = {
  "handler": [handle(bug, { attempts: 1 })],
  "asynchronous handler": [handle(() => Promise.resolve().then(bug), { attempts: 1 })],
  "where": [where(bug)],
  "map": [map(bug), handle(() => {})],
};

for (const [name, operators] of Object.entries(SIDE_PIPELINES)) {
  Deno.test(`a side pipeline whose ${name} throws gets the error, and the message is acknowledged`, async () => {
    for (const place of ["before", "after"]) {
      await using bus = await open();
      const [queue, metrics] = [await queueOf(bus, ["order"]), new Subject()];
      using side = observe(metrics.pipe(...operators));
      const stages = [tap(() => metrics.next(1)), handle((m) => m.body)];
      using run = observe(queue.consume().pipe(...place === "before" ? stages : stages.reverse()));
      await decided(bus);
      await assertLeft(bus, queue, {});
      assert.deepEqual([run.values, run.error], [["order"], undefined]);
      assert.equal(side.error?.message, "a bug");
    }
  });
}

const SIDE_PUBLISHES = {
  "finds no exchange": (bus, m) => bus.exchange(unique("missing")).publish(m),
  "has a bad key": (bus, m) => bus.exchange("amq.topic").publish(m, { key: "k".repeat(300) }),
};

for (const [name, publish] of Object.entries(SIDE_PUBLISHES)) {
  Deno.test(`a side publish that ${name}, and whose error is caught, parks nothing`, async () => {
    await using bus = await open();
    const [queue, caught] = [await queueOf(bus, ["order"]), []];
    const audit = tap((m) => publish(bus, m).catch((error) => caught.push(error)));
    using run = observe(queue.consume().pipe(audit, handle((m) => m.body)));
    await decided(bus);
    await until(() => caught.length > 0);
    await assertLeft(bus, queue, {});
    assert.deepEqual([run.values, run.error, caught.length], [["order"], undefined, 1]);
  });
}
