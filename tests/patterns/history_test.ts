import assert from "node:assert/strict";
import { filter, firstValueFrom, map, take, tap, timeout } from "rxjs";
import { z } from "zod";
import { handle, json } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { all, bodies, collect, fill, gate, numbers, rejects, until } from "../support/helpers.ts";
import { offsets, openBehindProxy } from "../support/patterns.ts";

const everything = (stream) => all(stream.read({ from: "first", follow: false }));

async function streamOf(bus, values) {
  const stream = bus.stream(unique("history"));
  await fill(stream, values);
  return stream;
}

Deno.test("a stream is read from its first message to its end, as often as one likes", async () => {
  await using bus = await open();
  const history = await streamOf(bus, numbers(1000, 100));
  for (const messages of [await everything(history), await everything(history)]) {
    assert.deepEqual(bodies(messages), numbers(1000, 100));
    assert.deepEqual(offsets(messages), numbers(1000));
  }
  assert.deepEqual(bus.seen, []);
});

Deno.test("a reader that doesn't follow completes on an empty stream, and at the end", async () => {
  await using bus = await open();
  const empty = bus.stream(unique("empty"));
  await bus.fanout(unique("nothing")).bind(empty);
  assert.deepEqual(await everything(empty), []);
  const history = await streamOf(bus, ["only"]);
  assert.deepEqual(bodies(await everything(history)), ["only"]);
  for (const from of ["next", 1]) {
    assert.deepEqual(await all(history.read({ from, follow: false })), []);
  }
});

Deno.test("readers follow from the first message, from an offset, or by default the next", async () => {
  await using bus = await open();
  const history = await streamOf(bus, numbers(10));
  const readers = [{ from: "first" }, { from: 0 }, { from: 7 }, { from: "next" }, undefined]
    .map((options) => collect(history.read(options)));
  await bus.ready();
  await fill(history, [10, 11]);
  await until(() => readers.every((got) => got.at(-1)?.body === 11));
  const expected = [numbers(12), numbers(12), numbers(5, 7), [10, 11], [10, 11]];
  assert.deepEqual(readers.map(bodies), expected);
  assert.deepEqual(readers.map(offsets), expected);
});

Deno.test("a reader from a Date gets what was published since", async () => {
  await using bus = await open();
  const history = await streamOf(bus, ["before"]);
  // AMQP has no finer times than seconds.
  const from = new Date(Math.ceil((Date.now() + 1) / 1000) * 1000);
  await until(() => Date.now() > from.getTime());
  await fill(history, ["after", "later"]);
  assert.deepEqual(bodies(await all(history.read({ from, follow: false }))), ["after", "later"]);
});

Deno.test("stock operators, a limit and a signal take nothing from a stream", async () => {
  await using bus = await open();
  const history = await streamOf(bus, numbers(100));
  const read = (options) => history.read({ from: "first", prefetch: 5, ...options });
  const rare = read().pipe(map((m) => m.body), filter((n) => n % 40 === 0), take(3));
  assert.deepEqual(await all(rare), [0, 40, 80]);
  assert.deepEqual(bodies(await all(read({ limit: 7 }))), numbers(7));
  const stop = new AbortController();
  const untilLast = read({ signal: stop.signal }).pipe(tap((m) => m.body === 99 && stop.abort()));
  assert.deepEqual(bodies(await all(untilLast)).slice(0, 99), numbers(99));
  assert.deepEqual([bodies(await everything(history)), bus.seen], [numbers(100), []]);
});

Deno.test("a slow handler leaves a stream's backlog in the broker", async () => {
  await using bus = await open();
  const history = bus.stream(unique("history"));
  // RabbitMQ 3.10 delivers whole chunks, so these are kept small.
  for (const n of numbers(30)) await fill(history, numbers(10, n * 10));
  const free = gate();
  let read = 0;
  const handled = all(
    history.read({ from: "first", follow: false, prefetch: 10 }).pipe(
      tap(() => read++),
      handle((m) => free.then(() => m.body)),
    ),
  );
  await until(() => read > 0);
  // In the time that another reader takes for all of it, this one could have had it too.
  await everything(history);
  const readWhileBusy = read;
  free.open();
  assert.deepEqual(await handled, numbers(300));
  assert.ok(readWhileBusy <= 20, `${readWhileBusy} messages were read with a window of 10`);
});

Deno.test("a stream that is bound to a topic keeps what matches, with its key", async () => {
  await using bus = await open();
  const [ticks, history] = [bus.topic(unique("ticks")), bus.stream(unique("history"))];
  await ticks.bind(history, { keys: "fx.#" });
  const { id } = await ticks.publish(1.27, { key: "fx.gbp" });
  await ticks.publish(99, { key: "bonds.uk" });
  await ticks.unbind(history, { keys: "fx.#" });
  await ticks.publish(1.08, { key: "fx.eur" });
  const kept = (await everything(history)).map((m) => [m.body, m.id, m.exchange, m.key]);
  assert.deepEqual(kept, [[1.27, id, ticks.name, "fx.gbp"]]);
});

Deno.test("a stream's codec refuses a bad body, and skips one that is there", async () => {
  await using bus = await open();
  const { name } = await streamOf(bus, [1, "two", 3, "last"]);
  const history = bus.stream(name, { codec: json(z.number()) });
  await rejects(history.publish("five"), "UNENCODABLE");
  const got = await everything(history);
  assert.deepEqual([bodies(got), offsets(got)], [[1, 3], [0, 2]]);
  assert.deepEqual(bus.seen.map(({ type }) => type), ["skipped", "skipped"]);
});

Deno.test("the broker is given a stream's maxAge and maxBytes", async () => {
  await using bus = await open();
  const cases = [
    [{ maxAge: 7_200_000 }, /'x-max-age'.* current is .*'(7200s|120m|2h)'/],
    [{ maxBytes: 5_000_000 }, /'x-max-length-bytes'.* current is .*'5000000'/],
  ];
  for (const [options, setting] of cases) {
    await using other = await otherClient();
    const history = bus.stream(unique("history"), options);
    await history.publish("hello");
    // A refused declaration names the value that the stream has.
    const bare = { arguments: { "x-queue-type": "stream" } };
    await assert.rejects(other.assertQueue(history.name, bare), setting);
  }
});

Deno.test("a stream that is deleted starts afresh", async () => {
  await using bus = await open();
  const history = await streamOf(bus, ["old"]);
  await history.delete();
  assert.equal(await bus.queue(history.name).exists(), false);
  await history.publish("new");
  assert.deepEqual((await everything(history)).map((m) => [m.offset, m.body]), [[0, "new"]]);
});

Deno.test("consume() refuses a stream, and points to bus.stream()", async () => {
  await using bus = await open();
  const { name } = await streamOf(bus, ["backlog"]);
  const ticks = bus.fanout(unique("ticks"));
  for (const consume of [() => bus.queue(name).consume(), () => ticks.consume(name)]) {
    const first = firstValueFrom(consume().pipe(timeout(10_000)));
    await rejects(first, "MISMATCH", /bus\.stream\(/);
  }
});

Deno.test("after each cut a reader goes on exactly where it was", async () => {
  await using bus = await open();
  await using reader = await openBehindProxy();
  const { name } = await streamOf(bus, numbers(2000));
  const source = reader.stream(name).read({ from: "first", follow: false, prefetch: 50 });
  const handled = await all(source.pipe(handle(async (m) => {
    if (m.offset % 700 === 100) {
      const reconnects = reader.stats().reconnects;
      reader.proxy.cut();
      await until(() => reader.stats().reconnects > reconnects);
    }
    return m.body;
  })));
  assert.deepEqual(handled, numbers(2000));
  assert.deepEqual(reader.saw("gap"), []);
});

for (const seen of [[], ["seen"]]) {
  Deno.test(`a reader from "next" that has had ${seen.length} gets what came during a cut`, async () => {
    await using bus = await open();
    await using reader = await openBehindProxy();
    const history = await streamOf(bus, ["before"]);
    const got = collect(reader.stream(history.name).read({ from: "next" }));
    await reader.ready();
    await fill(history, seen);
    await until(() => got.length === seen.length);

    reader.proxy.down();
    await until(() => reader.state === "reconnecting");
    await history.publish("during");
    reader.proxy.restore();
    await until(() => reader.state === "connected");
    await reader.ready();
    await history.publish("after");
    await until(() => got.at(-1)?.body === "after");
    assert.deepEqual([bodies(got), reader.saw("gap")], [[...seen, "during", "after"], []]);
  });
}

/** A stream that starts a segment for each `page`. By default a segment has 500 MB. */
async function segmented(bus, args = {}) {
  await using other = await otherClient();
  const history = bus.stream(unique("history"));
  const small = { "x-queue-type": "stream", "x-stream-max-segment-size-bytes": 1000, ...args };
  await other.assertQueue(history.name, { arguments: small });
  return history;
}

const page = (n) => ({ n, text: "x".repeat(1000) });
const pagesOf = (messages) => messages.map((message) => message.body.n);

Deno.test("the offsets that the broker takes for itself between segments are no gap", async () => {
  await using bus = await open();
  const history = await segmented(bus);
  for (const n of numbers(10)) await history.publish(page(n));
  const got = await everything(history);
  assert.deepEqual([pagesOf(got), bus.saw("gap")], [numbers(10), []]);
  const rest = await all(history.read({ from: got[4].offset + 1, follow: false }));
  assert.deepEqual([pagesOf(rest), bus.saw("gap")], [numbers(5, 5), []]);
});

Deno.test("a reader that retention has passed is told of the gap, and goes on", async () => {
  await using bus = await open();
  await using reader = await openBehindProxy();
  const history = await segmented(bus, { "x-max-length-bytes": 4000 });
  await history.publish(page(0));
  const got = collect(reader.stream(history.name).read({ from: "first" }));
  await until(() => got.length === 1);

  reader.proxy.down();
  await until(() => reader.state === "reconnecting");
  for (const n of numbers(20, 1)) await history.publish(page(n));
  await until(async () => (await firstValueFrom(history.read({ from: "first" }))).body.n > 10);
  assert.deepEqual(bus.saw("gap"), []);
  reader.proxy.restore();

  await until(() => got.at(-1).body.n === 20 && reader.saw("gap").length > 0);
  const resumed = got[1].body.n;
  assert.ok(resumed > 10);
  assert.deepEqual(pagesOf(got), [0, ...numbers(21 - resumed, resumed)]);
  assert.equal(reader.saw("gap")[0].exchange, history.name);

  // So is one that starts from an offset that it had stored.
  assert.ok((await firstValueFrom(history.read({ from: 1 }))).body.n >= resumed);
  assert.equal((await until(() => bus.saw("gap")[0])).exchange, history.name);
});

Deno.test("a reader that doesn't follow says that a misspelt stream is missing, and creates none", async () => {
  await using bus = await open();
  const stream = bus.stream(unique("histroy"));
  await rejects(everything(stream), "NOT_FOUND", /no stream "histroy/);
  assert.equal(await stream.exists(), false);
});

Deno.test("an offset past the end, as after a stream was made anew, is a gap and starts over", async () => {
  await using bus = await open();
  const stream = bus.stream(unique("history"));
  await fill(stream, numbers(5));
  assert.deepEqual(bodies(await all(stream.read({ from: 50, limit: 5 }))), numbers(5));
  assert.match(bus.saw("gap")[0].message, /made anew/);
});

Deno.test("a publish waits for the bus's earlier reader of what comes next", async () => {
  await using bus = await open();
  const stream = await streamOf(bus, ["old"]);
  const got = all(stream.read({ limit: 1 }));
  await stream.publish("new");
  assert.deepEqual(bodies(await got), ["new"]);
});

Deno.test("with follow: false, a stream is read from its first message", async () => {
  await using bus = await open();
  const stream = bus.stream(unique("audit"));
  await fill(stream, numbers(3));
  assert.deepEqual(bodies(await all(stream.read({ follow: false }))), numbers(3));
});
