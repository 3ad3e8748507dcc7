import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { setTimeout as sleep } from "node:timers/promises";
import * as rx from "rxjs";
import * as legacy from "rxjs/operators";
import * as secondRx from "second-rxjs";
import { handle } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { drain, drainParked, forever, observe } from "../support/fates.ts";
import { until } from "../support/helpers.ts";
import { handWritten } from "../support/operators.ts";
import { NOT_PIPEABLE, PAUSE, REPLACING, STOCK_OPERATORS } from "../support/stock_operators.ts";

const BODIES = ["a", "b", "c"];
const NAMES = Object.keys(STOCK_OPERATORS);
const TRACEABLE = NAMES.filter((name) => !REPLACING.includes(name));

const prefix = unique("stock");
const queueFor = (name) => `${prefix}.${name}`;
const result = (m) => ({ body: m.body });

/** The bodies that a value holds, however the operator has wrapped them. */
function bodiesIn(value) {
  if (typeof value === "string") return [value];
  if (Array.isArray(value)) return value.flatMap(bodiesIn);
  return value instanceof Object ? bodiesIn(value.body ?? value.value) : [];
}

/**
 * Runs one pipeline for each operator, all at once, and checks that every message is still in the
 * broker unless the pipeline has added its body to `done`. Gives the shapes, with what is `left`.
 */
async function assertNoneLost(names, pipeline) {
  await using other = await otherClient();
  for (const name of names) {
    await other.assertQueue(queueFor(name), { arguments: { "x-queue-type": "classic" } });
    await other.purgeQueue(queueFor(name));
    for (const body of BODIES) other.sendToQueue(queueFor(name), Buffer.from(body));
  }
  await other.waitForConfirms();

  await using bus = await open({ drainTimeout: 500 });
  using running = new DisposableStack();
  const shapes = names.map((name) => {
    const shape = { name, received: 0, stopped: false, done: new Set(), left: [] };
    const source = bus.queue(queueFor(name)).consume({ prefetch: BODIES.length })
      .pipe(rx.tap({ next: () => shape.received++, finalize: () => shape.stopped = true }));
    const run = running.use(observe(pipeline(source, STOCK_OPERATORS[name], shape.done)));
    return Object.assign(shape, { run });
  });
  await until(() => shapes.every(({ received, stopped }) => received >= BODIES.length || stopped));
  // The operators that use time get the chance to let go of what they keep.
  await sleep(PAUSE * 10);
  await until(() => bus.stats().unconfirmed === 0);
  await bus.close();
  assert.deepEqual(shapes.filter((shape) => shape.received === 0).map(({ name }) => name), []);

  const lostBy = ({ done, left }) => BODIES.filter((b) => !done.has(b) && !left.includes(b));
  const losers = () => shapes.filter((shape) => lostBy(shape).length > 0);
  const gather = async (some, take) => {
    for (const shape of some) shape.left.push(...await take(queueFor(shape.name)));
  };
  await gather(shapes, (queue) => drain(other, queue));
  await until(async () => {
    await gather(losers(), (queue) => drain(other, queue));
    await gather(losers(), drainParked);
    return losers().length === 0;
  }, 5000).catch((error) => assert.match(error.message, /^Timed out/));
  assert.deepEqual(losers().map((shape) => `${shape.name} lost ${lostBy(shape)}`), []);
  return shapes;
}

/** Keeping every message would lose none, so operators that pass values on must get work done. */
function assertAcknowledged(shapes, names) {
  for (const { name, done, left, run } of shapes.filter(({ name }) => names.includes(name))) {
    assert.deepEqual([name, [...done], left, run.error], [name, BODIES, [], undefined]);
  }
}

const noteIn = (done) => (value) => bodiesIn(value).forEach((body) => done.add(body));

Deno.test.afterAll(async () => {
  await using other = await otherClient();
  for (const name of NAMES) await other.deleteQueue(queueFor(name));
});

Deno.test("the second RxJS is another copy", () => {
  assert.notEqual(secondRx.Observable, rx.Observable);
});

Deno.test("the list of stock operators has every pipeable one that RxJS exports", () => {
  const functionsOf = (module) =>
    Object.keys(module).filter((name) => /^[a-z]/.test(name) && typeof module[name] === "function");
  const pipeable = new Set([
    ...functionsOf(legacy),
    ...functionsOf(rx).filter((name) => !NOT_PIPEABLE.includes(name)),
  ]);
  assert.deepEqual(NAMES.toSorted(), [...pipeable].sort());
});

/** What else is in the chain, on both sides of the operator. */
const COMPANY = {
  "": () => [],
  ", with hand-written ones in the chain": () => [handWritten],
  ", with a second RxJS in the chain": () => [secondRx.share(), secondRx.tap(() => {})],
};

for (const [also, company] of Object.entries(COMPANY)) {
  const around = (operator) => [...company(), operator, ...company()];

  Deno.test(`no stock operator before a handler that never finishes loses a message${also}`, async () => {
    await assertNoneLost(
      NAMES,
      (source, operator) => source.pipe(...around(operator()), handle(forever)),
    );
  });

  Deno.test(`with any stock operator before a handler, only what it handled is acknowledged${also}`, async () => {
    const shapes = await assertNoneLost(
      TRACEABLE,
      (source, operator, done) => source.pipe(...around(operator()), handle(noteIn(done))),
    );
    assertAcknowledged(shapes, ["delay", "finalize", "mergeWith", "share", "takeUntil", "tap"]);
  });

  Deno.test(`no stock operator between a handler and one that never finishes loses a message${also}`, async () => {
    await assertNoneLost(
      NAMES,
      (source, operator) => source.pipe(handle(result), ...around(operator()), handle(forever)),
    );
  });

  Deno.test(`with any stock operator after a handler, only what reached the end is acknowledged${also}`, async () => {
    const shapes = await assertNoneLost(
      TRACEABLE,
      (source, operator, done) =>
        source.pipe(handle(result), ...around(operator()), rx.tap(noteIn(done))),
    );
    assertAcknowledged(shapes, ["catchError", "map", "mergeWith", "retry", "scan", "share", "tap"]);
  });
}

Deno.test("no stock operator inside a handler loses a message that it didn't drop", async () => {
  const shapes = await assertNoneLost(NAMES, (source, operator, done) => {
    // The next handler never finishes, so a message is done only if nothing came of it.
    const inside = (m) => {
      let emitted = false;
      const watch = { next: () => emitted = true, complete: () => emitted || done.add(m.body) };
      return rx.of(m).pipe(operator(), rx.tap(watch));
    };
    return source.pipe(handle(inside, { concurrency: 3, attempts: 1 }), handle(forever));
  });
  assertAcknowledged(shapes, ["ignoreElements", "skip"]);
});
