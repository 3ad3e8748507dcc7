// Work that leaves the pipeline's own line: callbacks, Subjects, and publishers that are fed by hand.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { BehaviorSubject, bufferCount, from, map, mergeMap, retry, Subject } from "rxjs";
import { switchMap, tap } from "rxjs";
import { handle, handleLatest } from "@warren/rx";
import { open } from "../support/broker.ts";
import { assertLeft, fail, forever, HASTY, observe, queueOf } from "../support/fates.ts";
import {
  all,
  bodies,
  gate,
  numbers,
  rejects,
  sorted,
  takeFrom,
  until,
} from "../support/helpers.ts";

const toBody = () => handle((m) => m.body);

Deno.test("a promise that reaches the final observer, or that its callback returns, is waited for", async () => {
  const endings = [
    (results, work) => results.subscribe(work),
    (results, work) => results.pipe(map(work)).subscribe(),
  ];
  for (const end of endings) {
    await using bus = await open(HASTY);
    const queue = await queueOf(bus, ["done", "fails", "hangs"]);
    const work = (body) =>
      body === "hangs" ? forever() : sleep(1).then(() => body === "fails" && fail(body));
    end(queue.consume({ prefetch: 3 }).pipe(toBody()), work);
    await until(() => bus.stats().parked === 1 && bus.stats().acknowledged === 1);
    await assertLeft(bus, queue, { queued: ["hangs"], parked: ["fails"] });
  }
});

Deno.test("what a publisher that is fed by hand can't send is parked", async () => {
  const result = (m) => m.body === 1 ? NaN : m.body;
  const feeds = [
    (source, publisher) => source.pipe(handle(result), tap(publisher)).subscribe(),
    (source, publisher) => source.pipe(handle(result)).subscribe((it) => publisher.next([it])),
    (source, publisher) => source.pipe(handle((m) => publisher.next(result(m)))).subscribe(),
  ];
  for (const feed of feeds) {
    await using bus = await open();
    const [queue, out] = [await queueOf(bus, numbers(3)), await queueOf(bus, [])];
    feed(queue.consume(), out.publisher());
    assert.deepEqual(bodies(await takeFrom(out, 2)).flat(), [0, 2]);
    await until(() => bus.stats().parked === 1);
    await assertLeft(bus, queue, { parked: [1] });
  }
});

Deno.test("an audit copy doesn't acknowledge ahead of work that is acknowledged by hand", async () => {
  const copies = [
    (audit) => [tap(audit.publisher())],
    (audit) => [mergeMap((m) => Promise.resolve(m)), tap((m) => audit.publish(m))],
  ];
  for (const copy of copies) {
    await using bus = await open(HASTY);
    const [queue, audit] = [await queueOf(bus, ["order"]), await queueOf(bus, [])];
    using _run = observe(queue.consume().pipe(...copy(audit), mergeMap(forever)));
    await until(() => bus.stats().published === 2);
    await assertLeft(bus, queue, { queued: ["order"] });
  }
});

Deno.test("a final callback may route its value to Subjects, and catch a side publish's error", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(4));
  const [odd, even, metrics] = [new Subject(), new Subject(), new Subject()];
  using _odd = observe(odd.pipe(handle((n) => n === 3 && fail("three"), { attempts: 1 })));
  using _even = observe(even.pipe(handle(() => {})));
  using _metrics = observe(metrics.pipe(bufferCount(100)));
  await queue.consume({ limit: 4 }).pipe(toBody()).forEach((n) => {
    (n % 2 ? odd : even).next(n);
    metrics.next(n);
    queue.publish(NaN).catch(() => {});
  });
  await assertLeft(bus, queue, { parked: [3] });
  assert.deepEqual(bus.saw("stalled"), []);
});

Deno.test("handlers that finish after their subscriber has left give back, and break no later one", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(4));
  const [restart, slowly] = [new BehaviorSubject(0), gate()];
  const work = handle((m) => slowly.then(() => m.body), { concurrency: 4 });
  const results = restart.pipe(switchMap(() => queue.consume().pipe(work)), retry());
  using run = observe(results, { complete: false });
  await until(() => bus.stats().received === 4);
  restart.next(1);
  slowly.open();
  await until(() => run.values.length === 4 || run.ended);
  assert.deepEqual([sorted(run.values), run.error], [numbers(4), undefined]);
});

Deno.test("handleLatest refuses what is made of a delivery, and loses none", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(3));
  const stream = queue.consume().pipe(toBody(), handleLatest(forever));
  await rejects(all(stream), "INVALID_ARGUMENT", /acknowledge\(\)/);
  await assertLeft(bus, queue, { queued: numbers(3) });
});

Deno.test("results that come in another order on a retry never share an id", async () => {
  await using bus = await open();
  const [queue, out] = [await queueOf(bus, ["order"]), await queueOf(bus, [])];
  const race = async function* (attempt) {
    yield* attempt === 1 ? ["b"] : ["a", "b"];
    if (attempt === 1) fail("flaky");
  };
  queue.consume().pipe(handle((_, { attempt }) => from(race(attempt)), { backoff: 0 }))
    .subscribe(out.publisher());
  const [b, a] = await takeFrom(out, 3);
  assert.deepEqual([b.body, a.body], ["b", "a"]);
  assert.notEqual(a.id, b.id);
});

Deno.test("a later handler's retry doesn't see what its first attempt did to a result", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, [[1, 2, 3]]);
  const edit = (list, { attempt }) => attempt === 1 ? fail(list.pop()) : list;
  const got = await all(queue.consume({ limit: 1 }).pipe(toBody(), handle(edit, { backoff: 0 })));
  assert.deepEqual(got, [[1, 2, 3]]);
});
