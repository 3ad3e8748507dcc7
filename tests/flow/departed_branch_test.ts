import assert from "node:assert/strict";
import { connect, map, mergeWith, retry, share, shareReplay, take, tap } from "rxjs";
import { handle } from "@warren/rx";
import { open } from "../support/broker.ts";
import { assertKept, assertLeft, fail, observe, queueOf } from "../support/fates.ts";
import { all, fill, numbers, until } from "../support/helpers.ts";

/** An operator that throws at its `nth` value, and never again. */
function throwsOnce(nth) {
  let count = 0;
  return map((value) => ++count === nth ? fail("a slip") : value);
}

/** A handler that notes the bodies that it has got in `seen`. */
const noting = (seen) => handle((m) => (seen.add(m.body), m.body));

const SHARES = {
  "share()": (source) => source.pipe(share()),
  "shareReplay()": (source) => source.pipe(shareReplay({ bufferSize: 0, refCount: true })),
};

const DEPARTURES = {
  "waits to retry after its handler": (shared, seen) =>
    shared.pipe(noting(seen), throwsOnce(38), retry({ delay: 60_000 })),
  "waits to retry ahead of its handler": (shared, seen) =>
    shared.pipe(throwsOnce(38), noting(seen), retry({ delay: 60_000 })),
  "takes five ahead of its handler": (shared, seen) => shared.pipe(take(5), noting(seen)),
  "takes five results": (shared, seen) => shared.pipe(noting(seen), take(5)),
};

for (const [operator, shared] of Object.entries(SHARES)) {
  for (const [how, branch] of Object.entries(DEPARTURES)) {
    Deno.test(`a branch of ${operator} that ${how} fails the pipeline, and misses nothing`, async () => {
      await using bus = await open();
      const [queue, seen] = [await queueOf(bus, numbers(300)), new Set()];
      const source = shared(queue.consume());
      using other = observe(source.pipe(handle(() => {}), retry()));
      using _leaving = observe(branch(source, seen));
      await until(() => other.ended || bus.stats().acknowledged > 200);
      assert.equal(other.error?.code, "UNTRACKED");
      assert.match(other.error.message, /branch of share\(\).*has left/);
      await assertKept(bus, queue, numbers(300).filter((n) => !seen.has(n)));
    });
  }
}

Deno.test("a publisher that is unsubscribed from a share() fails the other branch", async () => {
  await using bus = await open();
  const [queue, out] = [await queueOf(bus, []), await queueOf(bus, [])];
  const [shared, publisher] = [queue.consume().pipe(share()), out.publisher()];
  using other = observe(shared.pipe(handle(() => {})));
  shared.subscribe(publisher);
  publisher.unsubscribe();
  await fill(queue, numbers(3));
  assert.equal((await until(() => other.error)).code, "UNTRACKED");
  await assertLeft(bus, queue, { queued: numbers(3) });
});

Deno.test("a branch that another's handler unsubscribes doesn't miss that very message", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, ["only"]);
  const shared = queue.consume().pipe(share());
  using first = observe(shared.pipe(handle(() => second.unsubscribe())));
  const second = shared.pipe(handle(() => {})).subscribe();
  assert.equal((await until(() => first.error)).code, "UNTRACKED");
  await assertLeft(bus, queue, { queued: ["only"] });
});

Deno.test("a branch of connect() that has left fails the pipeline too", async () => {
  await using bus = await open();
  const [queue, seen] = [await queueOf(bus, numbers(50)), new Set()];
  const branches = (shared) =>
    shared.pipe(handle(() => {}), mergeWith(shared.pipe(take(5), noting(seen))));
  using run = observe(queue.consume().pipe(connect(branches)));
  await until(() => run.ended || bus.stats().acknowledged === 50);
  assert.equal(run.error?.code, "UNTRACKED");
  await assertKept(bus, queue, numbers(45, 5));
});

Deno.test("after an error ahead of share(), a branch doesn't go on before the other is back", async () => {
  await using bus = await open();
  const [queue, seen] = [await queueOf(bus, numbers(100)), new Set()];
  const shared = queue.consume().pipe(throwsOnce(10), share());
  using early = observe(shared.pipe(handle(() => {}), retry({ delay: 1 })));
  using _late = observe(shared.pipe(noting(seen), retry({ delay: 60_000 })));
  await until(() => early.ended || bus.stats().acknowledged > 50);
  assert.equal(early.error?.code, "UNTRACKED");
  await assertKept(bus, queue, numbers(100).filter((n) => !seen.has(n)));
});

Deno.test("branches that all retry at once go on together", async () => {
  await using bus = await open();
  const [queue, left, right] = [await queueOf(bus, numbers(50)), new Set(), new Set()];
  const shared = queue.consume().pipe(throwsOnce(10), share());
  using run = observe(shared.pipe(noting(left), mergeWith(shared.pipe(noting(right))), retry()));
  await until(() => run.ended || bus.stats().acknowledged === 49);
  assert.deepEqual([run.error, left.size, right.size], [undefined, 49, 49]);
  await assertLeft(bus, queue, { parked: [9] });
});

Deno.test("a branch that only watches may leave, and so may a listener's", async () => {
  await using bus = await open();
  const queue = await queueOf(bus, numbers(20));
  const shared = queue.consume({ limit: 20 }).pipe(share());
  const [handled] = await Promise.all([
    all(shared.pipe(handle((m) => m.body))),
    all(shared.pipe(take(2))),
  ]);
  assert.deepEqual(handled, numbers(20));

  const news = bus.fanout(queue.name);
  const heard = news.listen({ limit: 20 }).pipe(share());
  const both = Promise.all([take(2), tap()].map((it) => all(heard.pipe(it, handle(() => 1)))));
  await fill(news, numbers(20));
  assert.deepEqual((await both).map((results) => results.length), [2, 20]);
  await assertLeft(bus, queue, {});
});
