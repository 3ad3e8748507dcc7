// fixtures/0.3.0/ids.json has the ids that version 0.3.0 derived, so it must never be regenerated.
// Users have stored such ids to recognise repeats. An id depends on the queues' names, so those are
// fixed here.
import assert from "node:assert/strict";
import { bufferCount, concatMap, delay, map, mergeWith, of, pipe, share, tap, timer } from "rxjs";
import { handle, handleBatch, mapBody, where } from "@warren/rx";
import stored from "../fixtures/0.3.0/ids.json" with { type: "json" };
import { open } from "../support/broker.ts";
import { takeFrom } from "../support/helpers.ts";

const double = (m) => 2 * m.body;
const sum = (batch) => batch.reduce((total, m) => total + (m.body ?? m), 0);

const PIPELINES = {
  "mapBody": () => mapBody((n) => n + 1),
  "a handler": () => handle(double),
  "a handler behind where": () => pipe(where((m) => m.body > 1), handle(double)),
  "a generator": () =>
    handle(function* () {
      yield* ["line", "line"];
    }),
  "two handlers": () => pipe(handle(() => of("page", "page")), handle(() => of("line", "line"))),
  "an Observable that emits later": () => handle((m) => timer(1).pipe(map(() => m.body))),
  "a handler behind a late Observable": () =>
    pipe(handle((m) => timer(1).pipe(map(() => m.body))), handle((n) => n + 1)),
  "a result that an operator repeats": () => pipe(handle(double), concatMap((n) => of(n, n))),
  "a batch": () => handleBatch(sum, { size: 2, within: 60_000 }),
  "a batch of results": () => pipe(handle(double), handleBatch(sum, { size: 2, within: 60_000 })),
  "a delay": () => pipe(delay(1), handle(double)),
  "a buffer": () => pipe(bufferCount(2), handle(sum)),
  "a handler inside a handler": () => handle((m) => of(m).pipe(handle(double))),
  "two branches": () => (source) => {
    const shared = source.pipe(share());
    return shared.pipe(handle(double), mergeWith(shared.pipe(handle(double))));
  },
  "a publisher in a tap": (to) => pipe(mapBody((n) => n + 1), tap(to.publisher()), handle(double)),
};

for (const [name, pipeline] of Object.entries(PIPELINES)) {
  Deno.test(`the results of ${name} have the ids that 0.3.0 gave them`, async () => {
    await using bus = await open();
    const [from, to] = ["from", "to"].map((end) =>
      bus.queue(`${name} ${end}`, { type: "classic" })
    );
    for (const n of [1, 2]) await from.publish(n, { id: `order-${n}` });
    const publisher = to.publisher();
    from.consume({ limit: 2, prefetch: 2 }).pipe(pipeline(to)).subscribe(publisher);
    await publisher.done;
    const made = await takeFrom(to, await to.depth());
    assert.deepEqual(made.map((m) => m.id).sort(), stored[name]);
  });
}
