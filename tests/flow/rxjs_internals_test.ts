// Warren reads RxJS's internals in one file. These notice if a release of RxJS changes them.
import assert from "node:assert/strict";
import { delay, filter, firstValueFrom, map, Observable, share, Subject } from "rxjs";
import { during, endOf, Stage, Trail } from "../../streams/flow/downstream.ts";

/** Subscribes as `finish` says, emits one value, and gives what was seen of it. */
function trace(finish) {
  let subscriber;
  finish(new Observable((given) => void (subscriber = given)));
  const trail = new Trail(endOf(subscriber));
  during(trail, () => subscriber.next("value"));
  subscriber.unsubscribe();
  return trail;
}

function fail() {
  throw new Error("bug");
}

Deno.test("a value is seen to arrive only if the operators pass it on at once", () => {
  const arrivals = (operator) => trace((it) => it.pipe(map(String), operator).subscribe()).arrivals;
  assert.deepEqual([map(String), filter(() => false), delay(1)].map(arrivals), [1, 0, 0]);
});

Deno.test("a throw is seen in an operator and in forEach, and leaving early is no throw", () => {
  const ignore = { error() {} };
  assert.equal(trace((it) => it.pipe(map(fail)).subscribe(ignore)).thrown.error.message, "bug");
  assert.match(trace((it) => it.forEach(fail).catch(() => {})).thrown.error.message, /forEach/);
  assert.equal(trace((it) => firstValueFrom(it)).thrown, undefined);
});

Deno.test("the stages behind share() are found, and Subject is left as it was", () => {
  const { next } = Subject.prototype;
  const stage = () => new Stage({ next() {}, error() {}, complete() {} });
  const trail = trace((source) => {
    const shared = source.pipe(share());
    shared.subscribe(stage());
    shared.pipe(map(String)).subscribe(stage());
  });
  assert.deepEqual([trail.arrivals, trail.ends[0].hasStage], [2, true]);
  assert.equal(Subject.prototype.next, next);
});

Deno.test("nothing is seen to arrive along a chain that isn't built as expected", () => {
  const foreign = { next() {}, error() {}, complete() {} };
  const trail = new Trail(endOf(foreign));
  during(trail, () => foreign.next("value"));
  assert.equal(trail.arrivals, 0);
});
