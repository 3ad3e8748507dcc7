import assert from "node:assert/strict";
import { bufferCount, bufferTime, concatMap, delay, distinct, filter, from, map } from "rxjs";
import { merge, mergeWith, NEVER, of, share, tap, withLatestFrom } from "rxjs";
import { acknowledge, handle } from "@warren/rx";
import { testDelivery } from "@warren/rx/testing";
import { open } from "../support/broker.ts";
import { assertLeft, fail, forever, HASTY, observe, queueOf } from "../support/fates.ts";
import { all, numbers, rejects, until } from "../support/helpers.ts";

const MISTAKES = {
  map: [() => map((m) => m.body), /use mapBody\(\)/],
  filter: [() => filter(() => false), /use where\(\)/],
  distinct: [() => distinct(() => 0), /record ids in the handler once the work is done/],
  withLatestFrom: [() => withLatestFrom(NEVER), /wait for the other source's first value/],
};

const PLACES = {
  "ahead of a handler": (source, mistake, work) => source.pipe(mistake, handle(work)),
  "after merge()": (source, mistake, work) => merge(source, NEVER).pipe(mistake, handle(work)),
  "behind a delay": (source, mistake, work) => source.pipe(delay(1), mistake, handle(work)),
  "ahead of a buffer": (source, mistake, work) =>
    source.pipe(mistake, bufferCount(1), handle(work)),
};

for (const [name, [mistake, advice]] of Object.entries(MISTAKES)) {
  // distinct lets the first message through.
  const handled = name === "distinct" ? 1 : 0;
  for (const [place, pipeline] of Object.entries(PLACES)) {
    Deno.test(`${name} ${place} errors at once with safe advice, and loses nothing`, async () => {
      await using bus = await open(HASTY);
      const queue = await queueOf(bus, numbers(3));
      let calls = 0;
      const run = all(pipeline(queue.consume(), mistake(), () => void calls++));
      const { message } = await rejects(run, "UNTRACKED", advice);
      assert.doesNotMatch(message, /inside/);
      assert.equal(calls, handled);
      await assertLeft(bus, queue, { queued: numbers(3 - handled, handled) });
    });

    Deno.test(`${name} ${place} fails in the same way in a unit test`, async () => {
      const two = [testDelivery(1), testDelivery(2)];
      await rejects(all(pipeline(from(two), mistake(), () => {})), "UNTRACKED", advice);
      assert.deepEqual(await two[handled].outcome, { type: "requeued" });
    });
  }
}

Deno.test("a map ahead of a plain callback or a publisher errors too", async () => {
  await using bus = await open(HASTY);
  const [queue, out] = [await queueOf(bus, numbers(3)), await queueOf(bus, [])];
  await rejects(all(queue.consume().pipe(map((m) => m.body))), "UNTRACKED", /mapBody/);
  const publisher = out.publisher();
  queue.consume().pipe(map((m) => ({ n: m.body }))).subscribe(publisher);
  await rejects(publisher.done, "UNTRACKED", /mapBody/);
  assert.equal(await out.exists(), false);
  await assertLeft(bus, queue, { queued: numbers(3) });
});

Deno.test("a filter or a map is fine where something else acknowledges", async () => {
  const later = (m) => void setTimeout(() => m.ack());
  const pipelines = [
    (it) => it.pipe(filter((m) => m.body % 2 === 0 || m.ack()), handle(() => {})),
    (it) => it.pipe(map((m) => ({ m })), tap(({ m }) => later(m))),
    (it) => it.pipe(map((m) => ({ done: () => m.ack() })), handle(({ done }) => done())),
    (it) => it.pipe(map((m) => m.body), acknowledge()),
    (it) => {
      const shared = it.pipe(share());
      const branch = (rest) => shared.pipe(filter((m) => m.body % 2 === rest), handle(() => {}));
      return branch(0).pipe(mergeWith(branch(1), shared.pipe(map((m) => m.body))));
    },
  ];
  for (const pipeline of pipelines) {
    await using bus = await open();
    const queue = await queueOf(bus, numbers(4));
    await all(pipeline(queue.consume({ limit: 4 })));
    await assertLeft(bus, queue, {});
    assert.deepEqual(bus.seen, []);
  }
});

Deno.test("inside a handler, stock operators may drop, replace, delay and buffer", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(6));
  const stock = [filter((m) => m.body % 2 === 0), map((m) => m.body), delay(1), bufferTime(1000)];
  const got = await all(queue.consume({ limit: 6 }).pipe(handle((m) => of(m).pipe(...stock))));
  assert.deepEqual(got.flat(), [0, 2, 4]);
  await assertLeft(bus, queue, {});
  assert.deepEqual(bus.seen, []);
});

Deno.test("inside a handler, stock work that fails is parked, and work that hangs stays", async () => {
  await using bus = await open(HASTY);
  const queue = await queueOf(bus, ["works", "fails", "hangs"]);
  const hanging = [];
  const work = async ({ body }) => {
    if (body === "fails") fail("a bug");
    if (body === "hangs") await forever(hanging.push(body));
  };
  const inside = (m) => of(m).pipe(delay(1), concatMap(work));
  using _run = observe(queue.consume().pipe(handle(inside, { attempts: 1 })));
  await until(() => hanging.length > 0 && bus.stats().parked > 0);
  await assertLeft(bus, queue, { queued: ["hangs"], parked: ["fails"] });
});

Deno.test("a handler inside a handler doesn't acknowledge ahead of the rest of the work", async () => {
  await using bus = await open(HASTY);
  const queue = await queueOf(bus, ["order"]);
  let reached = false;
  const save = () => (reached = true, forever());
  const inside = (m) => of(m).pipe(delay(1), handle((m) => m.body), concatMap(save));
  using run = observe(queue.consume().pipe(handle(inside)));
  await until(() => reached || run.ended);
  await assertLeft(bus, queue, { queued: ["order"] });
});
