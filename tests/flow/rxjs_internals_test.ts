// Warren reads RxJS's internals in one file. These notice if a release of RxJS changes them.
import assert from "node:assert/strict";
import * as rx from "rxjs";
import * as secondRx from "second-rxjs";
import { Claim } from "../../streams/flow/claim.ts";
import { Emission } from "../../streams/flow/emission.ts";
import { linkOf } from "../../streams/flow/rxjs_internals.ts";
import { TrackedObservable } from "../../streams/flow/tracked.ts";

/** Subscribes as `finish` says, emits one value, and gives what was seen of it. */
function trace(finish) {
  let subscriber;
  finish(new TrackedObservable((given) => void (subscriber = given)));
  const emission = new Emission(linkOf(subscriber), new Claim([]));
  emission.emitFromSource("value");
  subscriber.unsubscribe();
  return emission;
}

function fail() {
  throw new Error("bug");
}

for (
  const [copy, { delay, filter, firstValueFrom, map, share }] of Object.entries({ rx, secondRx })
) {
  Deno.test(`with ${copy}, a value arrives only if the operators pass it on at once`, () => {
    const traces = [map(String), filter(() => false), delay(1)]
      .map((operator) => trace((it) => it.pipe(operator).subscribe()));
    assert.deepEqual(traces.map((it) => it.arrivals), [1, 0, 0]);
    assert.deepEqual(traces.map((it) => it.first.mayEmitLater()), [false, false, true]);
  });

  Deno.test(`with ${copy}, a throw is seen in an operator and in forEach, and leaving is no throw`, () => {
    const ignore = { error() {} };
    assert.equal(trace((it) => it.pipe(map(fail)).subscribe(ignore)).thrown.error.message, "bug");
    assert.equal(trace((it) => it.forEach(fail).catch(() => {})).thrown.error.message, "bug");
    const { thrown, arrivals } = trace((it) => firstValueFrom(it));
    assert.deepEqual([thrown, arrivals], [undefined, 1]);
  });

  Deno.test(`with ${copy}, the branches of share() are found`, () => {
    const { arrivals, ends } = trace((source) => {
      const shared = source.pipe(share());
      shared.subscribe();
      shared.pipe(map(String)).subscribe();
    });
    assert.deepEqual([arrivals, ends.length], [2, 2]);
  });
}

Deno.test("nothing is seen to arrive along a chain that isn't built as expected", () => {
  const foreign = { next() {}, error() {}, complete() {}, add() {}, closed: false };
  const emission = new Emission(linkOf(foreign), new Claim([]));
  emission.emitFromSource("value");
  assert.equal(emission.arrivals, 0);
});
