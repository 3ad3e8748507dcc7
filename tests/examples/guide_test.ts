import assert from "node:assert/strict";
import { interval, map } from "rxjs";
import { connect, handle } from "@warren/rx";
import { metrics } from "../../examples/registration/metrics.ts";
import { fill, numbers, until } from "../support/helpers.ts";
import { codeUnder } from "../support/pages.ts";
import { broker, list } from "./broker.ts";
import { startKernel } from "./kernel.ts";

const guide = (heading) => codeUnder("notebooks.md", heading, broker.url);
const [connecting, sampling] = guide("Connecting");
const [listener, untilStop] = guide("The Stop button");
const newKernel = () => startKernel(import.meta.dirname);
const count = async (what) => (await list(what, "name")).length;

async function startFeed() {
  const bus = await connect(broker.url);
  const fx = bus.topic("fx");
  interval(20).pipe(map(() => ({ bid: 1.5 }))).subscribe(fx.publisher({ key: "fx.eur" }));
  return bus;
}

/** The times in the rows that have a time, the feed's key and its body. */
function timesIn(table) {
  return [...table.matchAll(/│ (\S+Z) │ \S+\.000Z │ "fx" +│ "fx\.eur" │ \{ bid: 1\.5 \} │/g)]
    .map(([, time]) => Date.parse(time));
}

Deno.test("one line after connecting shows a table with each message's time, key and body", async () => {
  await using _feed = await startFeed();
  await using kernel = await newKernel();
  await kernel.run(connecting);

  const before = Date.now();
  const table = await kernel.run(sampling);

  assert.equal(sampling.trim().split("\n").length, 1);
  assert.match(table, /│ \(idx\) │ receivedAt +│ timestamp +│ exchange │ key +│ body +│\n/);
  assert.equal(timesIn(table).filter((time) => before <= time && time <= Date.now()).length, 5);
});

Deno.test("a stream's history makes a dataframe with a column for each field, and a plot", async () => {
  await using bus = await connect(broker.url);
  await using history = {
    stream: bus.stream("fx.history"),
    [Symbol.asyncDispose]: () => history.stream.delete(),
  };
  await fill(history.stream, [1.5, 1.75, 1.25].map((bid) => ({ pair: "EUR/USD", bid })));
  await using kernel = await newKernel();
  await kernel.run(connecting);
  const [dataframe, plot] = guide("Dataframes and plots");

  const frame = await kernel.run(dataframe);
  const picture = await kernel.run(plot);

  assert.match(frame, /┆ timestamp +┆.*┆ pair +┆ bid +/);
  assert.deepEqual(frame.match(/(?<=┆ EUR\/USD ┆ )[\d.]+/g), ["1.5", "1.75", "1.25"]);
  assert.match(picture, /<svg[^]*↑ bid[^]*<path d="M[\d.,]+L[\d.,]+L[\d.,]+"/);
});

Deno.test("the live cell replaces its subscription when it is run again, and shows an error", async () => {
  await using _feed = await startFeed();
  await using kernel = await newKernel();
  await kernel.run(connecting);
  const [live] = guide("A live cell");

  for (const _run of numbers(3)) {
    await kernel.run(live);
    await until(() => kernel.shown.includes("fx.eur { bid: 1.5 }"));
  }
  await until(async () => await count("queues") === 1);

  await kernel.run(live.replace('bus.topic("fx")', 'bus.fanout("fx")'));
  await until(() => kernel.shown.includes("MISMATCH"));
  await until(async () => await count("queues") === 0);
});

Deno.test("the guide's cells can be run again, also after close(), and leak nothing", async () => {
  await using _feed = await startFeed();
  await using kernel = await newKernel();

  for (const before of ["", "", "await bus.close()", "await bus.close()", ""]) {
    for (const cell of [before, connecting, listener]) await kernel.run(cell);
    assert.equal(timesIn(await kernel.run(sampling)).length, 5);
  }

  // Two for the feed, and two for the notebook.
  await until(async () => await count("connections") === 4 && await count("queues") === 0);
});

Deno.test("without the guide's listener, Stop kills the kernel", async () => {
  await using kernel = await newKernel();
  await kernel.run(connecting);

  const silent = kernel.run(sampling);
  await until(async () => await count("queues") === 1);
  kernel.stop();

  await assert.rejects(silent, /The kernel died/);
  await until(async () => await count("queues") === 0);
});

Deno.test("with it, each Stop ends the cell with what has come, and the bus lives on", async () => {
  await using _feed = await startFeed();
  await using kernel = await newKernel();
  await kernel.run(connecting);

  for (const before of [listener, "", listener]) {
    await kernel.run(before);
    const table = kernel.run(untilStop);
    await until(async () => await count("queues") === 1);
    // A second look takes as long as many ticks do, and shows that the cell hasn't ended by itself.
    assert.equal(await count("queues"), 1);
    kernel.stop();
    assert.ok(timesIn(await table).length > 0);
    await until(async () => await count("queues") === 0);
  }
  assert.equal(await kernel.run("console.log(bus.state)"), "connected\n");
});

Deno.test("the metrics count what the broker has parked, with one series for any name", async () => {
  await using bus = await connect(broker.url);
  const odd = bus.queue('a"b\\c');
  await odd.publish("expires unseen", { ttl: 1 });
  await until(async () => (await odd.info()).parked === 1);
  for (const _ of numbers(2)) odd.consume().pipe(handle(() => {})).subscribe();
  await bus.ready();

  assert.deepEqual((await metrics(bus)).split("\n"), [
    "warren_ok 1",
    "warren_published_total 1",
    String.raw`warren_acknowledged_total{name="a\"b\\c"} 0`,
    String.raw`warren_stalled{name="a\"b\\c"} 0`,
    String.raw`warren_parked_messages{name="a\"b\\c"} 1`,
    "",
  ]);
});
