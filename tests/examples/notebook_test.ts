import assert from "node:assert/strict";
import { connect } from "@warren/rx";
import { numbers, until } from "../support/helpers.ts";
import { broker, list } from "./broker.ts";
import { launchBrowser } from "./browser.ts";
import { startKernel } from "./kernel.ts";
import { codeCell, execute, notebook, notebookText, shown } from "./jupyter.ts";
import { examples } from "./service.ts";

const env = { AMQP_URL: broker.url };
const find = (cells, id) => cells.find((cell) => cell.id === id);

/** The rows of the table of bars. */
function barsIn(cell) {
  const rows = shown(cell).split("\n").filter((line) => /^│ +\d/.test(line));
  return rows.map((row) => {
    const [, second, open, high, low, close, london, tokyo] = row.match(/[\d.]+/g).map(Number);
    return { second, open, high, low, close, london, tokyo };
  });
}

/** How many rows the table of messages has. */
function ticksIn(cell) {
  return shown(cell).match(
    /Z │ "fx\.london" │ "" +│ \{ pair: "\w+\/USD", bid: [\d.]+, ask: [\d.]+ \}/g,
  )?.length ??
    0;
}

/** How many ticks the chart of the last minutes has. */
function historyIn(cell) {
  return Number(/^EUR\/USD: (\d+) ticks/.exec(shown(cell))[1]);
}

async function assertOutputs(cells) {
  const peek = shown(find(cells, "peek"));
  assert.match(peek, /receivedAt +│ timestamp +│ exchange +│ key +│ body/);
  assert.equal(ticksIn(find(cells, "peek")), 5);

  const bars = barsIn(find(cells, "bars"));
  assert.ok(bars.length >= 2 && bars.length <= 3, `${bars.length} bars`);
  for (const { open, high, low, close } of bars) {
    assert.ok(low <= Math.min(open, close) && Math.max(open, close) <= high);
    assert.ok(Math.abs(close - 1.0855) < 0.05, `${close} is not a price of EUR/USD`);
  }
  assert.ok(bars.some(({ london, tokyo }) => london > 0 && tokyo > 0));

  // A slow machine may spend the first second or two on subscribing.
  const chart = find(cells, "chart");
  assert.equal(chart.outputs.length, 1);
  const count = Number(/^EUR\/USD: (\d+) bars$/.exec(shown(chart))[1]);
  assert.ok(count >= 17 && count <= 20, `${count} bars`);

  // As a file of its own, the way a static viewer shows it, a malformed SVG draws nothing.
  await using browser = await launchBrowser();
  const page = await browser.newPage();
  await page.goto(`data:image/svg+xml,${encodeURIComponent(shown(chart, "image/svg+xml"))}`);
  assert.equal(await page.locator("parsererror").count(), 0);
  assert.equal(await page.locator("[aria-label=rule] line").count(), count * 2);

  const history = find(cells, "history");
  assert.ok(historyIn(history) > 200, shown(history));
  await page.goto(`data:image/svg+xml,${encodeURIComponent(shown(history, "image/svg+xml"))}`);
  assert.equal(await page.locator("parsererror").count(), 0);
  const points = (await page.locator("[aria-label=line] path").getAttribute("d")).split("L");
  assert.ok(points.length > count, `${points.length} seconds`);
  return count;
}

Deno.test("the committed notebook has its outputs, and no path or error among them", async () => {
  await assertOutputs(notebook.cells);
  assert.doesNotMatch(
    notebookText,
    /file:\/\/|\/(home|root|Users|tmp|work)\/|"stderr"|"traceback"/,
  );
});

Deno.test("run from the top, the notebook builds bars from both feeds and redraws for each", async () => {
  const spy = `
    const frames = [], display = Deno.jupyter.display;
    Deno.jupyter.display = (data, options) => {
      frames.push({ text: data["text/plain"], at: Date.now() });
      return display(data, options);
    };`;
  const cells = await execute([
    codeCell("spy", spy),
    ...notebook.cells,
    codeCell("frames", "console.log(JSON.stringify(frames))"),
  ], env);

  const count = await assertOutputs(cells);
  const frames = JSON.parse(shown(find(cells, "frames"))).filter((f) => f.text.endsWith("bars"));
  assert.deepEqual(frames.map((f) => f.text), numbers(count + 1).map((n) => `EUR/USD: ${n} bars`));
  assert.ok(frames.at(-1).at - frames[1].at > 10_000, "the bars were drawn all at once");
});

Deno.test("cells run again, out of order and after close() leak nothing, and return on a silent feed", async () => {
  // The kernel calls this while it still runs, since its exit would clean up any leak.
  await using inspector = Deno.serve(
    { hostname: "127.0.0.1", port: 0, onListen() {} },
    async () => {
      await until(async () => (await list("queues", "name")).length === 1).catch(() => {});
      return Response.json({
        queues: (await list("queues", "name")).map(({ name }) => name),
        consumers: (await list("consumers", "queue_name")).length,
        connections: (await list("connections", "name")).length,
      });
    },
  );
  const own = [
    codeCell("close", "await bus.close();"),
    codeCell("forget", "await history.delete();"),
    codeCell("short-chart", `await liveChart("EUR/USD", 2);`),
    codeCell(
      "inspect",
      `console.log(await (await fetch("http://127.0.0.1:${inspector.addr.port}")).text());`,
    ),
  ];
  const run = (ids) => ids.split(" ").map((id) => find([...notebook.cells, ...own], id));
  const beforeFeeds = run("imports connect forget connect interrupt stop peek draw history");
  const live = run(
    "feeds close connect feeds feeds connect imports interrupt draw bars feeds peek draw short-chart",
  );
  const silent = run("stop stop connect bars peek short-chart history inspect");

  const cells = await execute([...beforeFeeds, ...live, ...silent], env);
  const [early, during, after] = [beforeFeeds, live, silent].map((p) => cells.splice(0, p.length));

  assert.equal(ticksIn(find(early, "peek")), 0);
  assert.equal(historyIn(find(early, "history")), 0);
  assert.ok(barsIn(find(during, "bars")).length > 0);
  assert.equal(ticksIn(find(during, "peek")), 5);
  assert.match(shown(find(during, "short-chart")), /: [12] bars/);

  // A feed that a second run had failed to replace would still be making bars here.
  assert.deepEqual(barsIn(find(after, "bars")), []);
  assert.equal(ticksIn(find(after, "peek")), 0);
  assert.ok(historyIn(find(after, "history")) > 0);
  assert.equal(shown(find(after, "short-chart")), "EUR/USD: 0 bars");
  assert.deepEqual(JSON.parse(shown(find(after, "inspect"))), {
    queues: ["fx.history"],
    consumers: 0,
    connections: 2,
  });
});

Deno.test("Stop ends the live chart, and the history leaves out what is older than it shows", async () => {
  await using kernel = await startKernel(examples, env);
  const run = (id) => kernel.run(find(notebook.cells, id).source.join(""));
  for (const id of ["imports", "connect", "interrupt", "bars", "draw"]) await run(id);

  const chart = kernel.run(`await liveChart("EUR/USD", 3600)`);
  await until(() => kernel.shown.includes("EUR/USD: 0 bars"));
  kernel.stop();
  await chart;

  await using bus = await connect(broker.url);
  await bus.stream("fx.history").delete();
  await run("connect");
  const tick = { pair: "EUR/USD", bid: 1, ask: 1 };
  await bus.fanout("fx.tokyo").publish(tick);
  assert.match(await run("history"), /: 1 ticks/);
  await kernel.run("const now = Date.now; Date.now = () => now() + 6 * 60_000;");
  assert.match(await run("history"), /: 0 ticks/);
});
