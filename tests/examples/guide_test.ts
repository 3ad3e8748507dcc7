import assert from "node:assert/strict";
import { join } from "node:path";
import { interval, map } from "rxjs";
import { connect } from "@warren/rx";
import { metrics } from "../../examples/registration/metrics.ts";
import { until } from "../support/helpers.ts";
import { codeUnder } from "../support/pages.ts";
import { broker, list } from "./broker.ts";
import { startKernel } from "./kernel.ts";
import { examples } from "./service.ts";

const guide = (heading) => codeUnder("notebooks-and-services.md", heading, broker.url);
const [connecting, sampling] = guide("In a notebook");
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

Deno.test("a dataframe of messages has their times, exchange, key and body as columns", async () => {
  await using _feed = await startFeed();
  await using kernel = await newKernel();
  await kernel.run(connecting);

  const frame = await kernel.run(guide("Dataframes")[0]);

  assert.match(
    frame,
    /│ receivedAt +┆ timestamp +┆ exchange ┆ key +┆ body +│[^]*│ (datetime\[ms\] +┆ ){2}(str +┆ ){2}struct/,
  );
  assert.equal(
    frame.match(/│ (\d{4}-[\d-]+ [\d:.]+ +┆ ){2}fx +┆ fx\.eur ┆ \{1\.5\} +│/g).length,
    3,
  );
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

Deno.test("the guide's metrics are the example's, with one series for a name, whatever it holds", async () => {
  const source = Deno.readTextFileSync(join(examples, "registration/metrics.ts"));
  assert.deepEqual(guide("Health checks"), [source]);

  await using bus = await connect(broker.url);
  const odd = bus.fanout('a"b\\c');
  odd.listen().subscribe();
  odd.listen().subscribe();
  await bus.ready();

  assert.deepEqual(metrics(bus).split("\n"), [
    "warren_ok 1",
    "warren_published_total 0",
    String.raw`warren_acknowledged_total{name="a\"b\\c"} 0`,
    String.raw`warren_parked_total{name="a\"b\\c"} 0`,
    String.raw`warren_stalled{name="a\"b\\c"} 0`,
    "",
  ]);
});
