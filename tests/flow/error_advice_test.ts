import assert from "node:assert/strict";
import { bufferTime, concatMap, delay, filter, map, of, take } from "rxjs";
import { handle } from "@warren/rx";
import { open } from "../support/broker.ts";
import { assertLeft, fail, forever, HASTY, observe, queueOf } from "../support/fates.ts";
import { all, numbers, until } from "../support/helpers.ts";

const FORM = "handle((m) => of(m).pipe(";

const MISTAKES = {
  map: [map((m) => m.body), handle(() => {})],
  filter: [filter(() => false), handle(() => {})],
};

for (const [name, operators] of Object.entries(MISTAKES)) {
  Deno.test(`the advice for ${name} on consume() leads with putting it inside a handler`, async () => {
    await using bus = await open(HASTY);
    const queue = await queueOf(bus, ["order"]);
    using run = observe(queue.consume().pipe(take(1), ...operators));
    const { message } = await until(() => bus.saw("stalled")[0] ?? run.error);
    assert.ok(message.includes(FORM), message);
    assert.doesNotMatch(message.slice(0, message.indexOf(FORM)), /where\(|mapBody\(|\back\(/);
    await assertLeft(bus, queue, { queued: ["order"] });
  });
}

Deno.test("the README shows stock operators inside a handler", async () => {
  const readme = await Deno.readTextFile(new URL("../../README.md", import.meta.url));
  assert.ok(/handle\(\(m\) =>\s+of\(m\)\.pipe\(/.test(readme), `It has no ${FORM}…))`);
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
