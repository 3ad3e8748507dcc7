import assert from "node:assert/strict";
import { setImmediate } from "node:timers/promises";
import { delay, filter, from, map, merge, NEVER, of, share, take, timer } from "rxjs";
import { TestScheduler } from "rxjs/testing";
import { handle, handleBatch, handleLatest, mapBody, where } from "@warren/rx";
import { testDelivery } from "@warren/rx/testing";
import { all, bodies, gate } from "../support/helpers.ts";

const acked = { type: "acked" };
const requeued = { type: "requeued" };
const parked = (reason, attempts) => ({ type: "parked", reason, attempts });

const deliveries = (...bodies) => bodies.map((body) => testDelivery(body));
const outcomes = (deliveries) => Promise.all(deliveries.map((delivery) => delivery.outcome));
const outcomeSoFar = (delivery) => Promise.race([delivery.outcome, setImmediate("unsettled")]);
const marbles = (run) => new TestScheduler(assert.deepEqual).run(run);

function fail(reason) {
  throw new Error(reason);
}

Deno.test("a test delivery is a whole message, with the parts that it was given", () => {
  const timestamp = new Date("2030-01-01T00:00:00Z");
  const parts = { exchange: "users", key: "user.new", id: "1", timestamp, redelivered: true };
  const headers = { tenant: "acme", since: timestamp };
  const delivery = testDelivery({ n: 1 }, { ...parts, headers, properties: { appId: "shop" } });
  assert.deepEqual(delivery.toJSON(), { ...parts, headers, body: { n: 1 } });
  assert.deepEqual(delivery.properties, { contentType: "application/json", appId: "shop" });
  assert.equal(new TextDecoder().decode(delivery.bytes), '{"n":1}');
  assert.notEqual(testDelivery("a").id, testDelivery("a").id);
});

Deno.test("a test delivery tells how it was settled by hand, and only the first time counts", async () => {
  const three = deliveries("a", "b", "c");
  three[0].ack();
  three[1].requeue();
  three[2].park(new Error("no stock"));
  assert.deepEqual(await outcomes(three), [acked, requeued, parked("no stock", 1)]);
  three[0].park("too late");
  assert.deepEqual(await three[0].outcome, acked);
});

Deno.test("where acknowledges what it drops, and stock filter settles nothing", async () => {
  const [dropped, kept, filtered] = deliveries(1, 2, 3);
  assert.deepEqual(await all(of(dropped, kept).pipe(where((m) => m.body === 2))), [kept]);
  await all(of(filtered).pipe(filter(() => false)));
  assert.deepEqual(
    await Promise.all([dropped, kept, filtered].map(outcomeSoFar)),
    [acked, "unsettled", "unsettled"],
  );
});

Deno.test("mapBody keeps the key and the acknowledgement, and a throw parks", async () => {
  const two = [testDelivery("1", { key: "k" }), testDelivery("one")];
  const got = await all(
    from(two).pipe(
      mapBody((text) => Number(text) || fail("not a number")),
      handle((m) => [m.key, m.body]),
    ),
  );
  assert.deepEqual(got, [["k", 1]]);
  assert.deepEqual(await outcomes(two), [acked, parked("not a number", 1)]);
});

Deno.test("a delivery is acknowledged only when the last handler of its result is done", async () => {
  const [delivery, saved] = [testDelivery(2), gate()];
  of(delivery).pipe(handle((m) => m.body * 2), handle(() => saved)).subscribe();
  assert.equal(await outcomeSoFar(delivery), "unsettled");
  saved.open();
  assert.deepEqual(await delivery.outcome, acked);
});

Deno.test("what a handler decides by hand wins over its success", async () => {
  const two = deliveries("requeue", "park");
  await all(from(two).pipe(handle((m) => m[m.body]("not for us"))));
  assert.deepEqual(await outcomes(two), [requeued, parked("not for us", 1)]);
});

Deno.test("a handler gets three tries, and then the delivery is parked with the last error", async () => {
  const two = deliveries(3, 4);
  const succeedOnTry = (m, { attempt }) => attempt === m.body ? "done" : fail(`try ${attempt}`);
  assert.deepEqual(await all(from(two).pipe(handle(succeedOnTry, { backoff: 0 }))), ["done"]);
  assert.deepEqual(await outcomes(two), [acked, parked("try 3", 3)]);
});

Deno.test("when one of two branches fails, a test delivery is parked", async () => {
  const delivery = testDelivery(1);
  const source = of(delivery).pipe(delay(0), share());
  const failing = handle(() => Promise.reject(new Error("down")), { attempts: 1 });
  await all(merge(source.pipe(where(() => false)), source.pipe(failing)));
  assert.deepEqual(await delivery.outcome, parked("down", 1));
});

Deno.test("a batch is acknowledged together, but for its bad value", async () => {
  const five = deliveries(1, 2, 3, 4, 5);
  const insert = (batch) => bodies(batch).includes(2) ? fail("bad row") : bodies(batch);
  const inserted = await all(from(five).pipe(handleBatch(insert, { size: 4, backoff: 0 })));
  assert.deepEqual(inserted, [[1], [3, 4], [5]]);
  assert.deepEqual(await outcomes(five), [acked, parked("bad row", 3), acked, acked, acked]);
});

Deno.test("take() after a handler acknowledges what it took, and requeues what was waiting", async () => {
  const three = deliveries(1, 2, 3);
  await all(from(three).pipe(handle((m) => Promise.resolve(m.body)), take(1)));
  assert.deepEqual(await outcomes(three), [acked, requeued, requeued]);
});

Deno.test("a result that a stock operator throws on, before the next handler, is parked", async () => {
  const delivery = testDelivery(1);
  const broken = of(delivery).pipe(handle((m) => m.body), map(() => fail("bug")), handle(() => {}));
  await assert.rejects(all(broken), /bug/);
  assert.deepEqual(await delivery.outcome, parked("bug", 1));
});

Deno.test("in virtual time, the default backoff starts near 200 ms, doubles, and stops at 30 s", () => {
  const times = [];
  const clock = new TestScheduler(assert.deepEqual);
  clock.run(() => {
    const down = () => fail(times.push(clock.now()));
    of(testDelivery(1)).pipe(handle(down, { attempts: 12 })).subscribe();
  });
  const ceilings = [200, 400, 800, 1600, 3200, 6400, 12_800, 25_600, 30_000, 30_000, 30_000];
  const shares = times.slice(1).map((time, i) => (time - times[i]) / ceilings[i]);
  assert.equal(shares.length, ceilings.length);
  assert.deepEqual(shares.filter((share) => share < 0.74 || share > 1.01), []);
});

Deno.test("in virtual time, a value that backs off holds up its own key and no other", () => {
  marbles(({ cold, expectObservable }) => {
    const flaky = (value, { attempt }) => value === "a" && attempt < 3 ? fail("not yet") : value;
    const by = (value) => value.toLowerCase();
    const options = { by, concurrency: 2, attempts: 3, backoff: (attempt) => attempt * 3 };
    const source = cold("aAb|").pipe(handle(flaky, options));
    expectObservable(source).toBe("--b------(aA|)");
  });
});

Deno.test("in virtual time, unsubscribing ends a backoff and requeues the delivery", async () => {
  const delivery = testDelivery(1);
  let tries = 0;
  marbles(({ expectObservable }) => {
    const retried = handle(() => fail(++tries), { attempts: Infinity, backoff: () => 4 });
    expectObservable(of(delivery).pipe(retried), "^-----!").toBe("");
  });
  assert.deepEqual([tries, await delivery.outcome], [2, requeued]);
});

Deno.test("in virtual time, a batch goes at its size, after `within`, or at the end", () => {
  marbles(({ cold, expectObservable }) => {
    const batches = handleBatch((values) => values.join(""), { size: 3, within: 5 });
    const source = cold("abc-d-e-----f-|").pipe(batches);
    expectObservable(source).toBe("--x------y----(z|)", { x: "abc", y: "de", z: "f" });
  });
});

Deno.test("in virtual time, each key's batch has a `within` of its own", () => {
  marbles(({ cold, expectObservable }) => {
    const by = (value) => value.toLowerCase();
    const batches = handleBatch((values) => values.join(""), { by, within: 5 });
    const source = merge(cold("a-bA-|"), NEVER).pipe(batches);
    expectObservable(source, "^ 20ms !").toBe("-----x-y", { x: "aA", y: "b" });
  });
});

Deno.test("in virtual time, handleLatest skips to the newest value", () => {
  marbles(({ cold, expectObservable }) => {
    const slowly = (value) => timer(5).pipe(map(() => value));
    const source = cold("a-b-c-------d|").pipe(handleLatest(slowly));
    expectObservable(source).toBe("-----a----c------(d|)");
  });
});

Deno.test("in virtual time, a busy key doesn't starve a quiet one of handleLatest's turns", () => {
  marbles(({ cold, expectObservable }) => {
    const slowly = (value) => timer(5).pipe(map(() => value));
    const latest = handleLatest(slowly, { by: (value) => /\d/.test(value) });
    const source = cold("12a34-56|").pipe(latest);
    expectObservable(source).toBe("-----1----a----(6|)");
  });
});

Deno.test("a test delivery's x-retry-round counts, as on a broker", async () => {
  const outcomes = await Promise.all([0, 1, 2].map((round) => {
    const delivery = testDelivery("job", { headers: { "x-retry-round": round } });
    const down = () => Promise.reject(new Error("down"));
    of(delivery).pipe(handle(down, { retryLater: [10, 20] })).subscribe();
    return delivery.outcome;
  }));
  assert.deepEqual(outcomes.map((it) => it.delay ?? it.type), [10, 20, "parked"]);
});
