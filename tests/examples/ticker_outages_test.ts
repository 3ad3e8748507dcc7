import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, get } from "node:http";
import { pipeline } from "node:stream";
import { numbers, until } from "../support/helpers.ts";
import { broker } from "./broker.ts";
import { startService, startTask } from "./service.ts";
import { agesOn, cardsBecome, PHONE, pricesMove, startVisitor } from "./ticker_page.ts";
import { statusBecomes, statusOf } from "./ticker_page.ts";

const env = { AMQP_URL: broker.url };

/** A reverse proxy that answers 502 while nothing listens behind it. */
async function startGateway(upstream) {
  const server = createServer((request, response) => {
    get(upstream + request.url, { agent: false }, (answer) => {
      pipeline(answer, response.writeHead(answer.statusCode, answer.headers), () => {});
    }).on("error", () => response.headersSent ? response.destroy() : response.writeHead(502).end());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    [Symbol.dispose]: () => server.close().closeAllConnections(),
  };
}

async function openLive(visitor, url) {
  const page = await visitor.open(url);
  await cardsBecome(page, 6);
  await statusBecomes(page, "Live");
  return page;
}

function allShowAges(page, least = 1) {
  return until(async () => (await agesOn(page)).filter((age) => age >= least).length === 6, 15_000);
}

async function recovers(page) {
  await statusBecomes(page, "Live");
  await pricesMove(page);
  assert.deepEqual(await agesOn(page), []);
}

Deno.test("when the feed stops, prices fade and count their age, also scrolled down on a phone", async () => {
  await using ticker = await startService("ticker", env);
  await using feed = startTask("ticker:feed", env);
  await using visitor = await startVisitor(PHONE);
  const page = await openLive(visitor, ticker.url);
  const last = page.locator("article").last();
  const colour = () => last.locator(".mid").evaluate((mid) => getComputedStyle(mid).color);
  const liveColour = await colour();
  await last.scrollIntoViewIfNeeded();
  assert.ok(await page.evaluate("scrollY") > PHONE.viewport.height / 2);

  await feed.kill();
  await statusBecomes(page, "Stale");
  await allShowAges(page, Math.max(...await agesOn(page)) + 1);
  assert.notEqual(await colour(), liveColour);
  for (const warning of [page.getByRole("status"), last.getByText("s old")]) {
    const { x, y, width, height } = await warning.boundingBox();
    assert.ok(y >= 0 && y + height <= PHONE.viewport.height, `${warning} is at y = ${y}`);
    assert.ok(x >= 0 && x + width <= PHONE.viewport.width, `${warning} is at x = ${x}`);
  }

  await using _again = startTask("ticker:feed", env);
  await recovers(page);
});

Deno.test("a new visitor sees at once how old the prices are, even with a wrong clock", async () => {
  await using ticker = await startService("ticker", env);
  await using feed = startTask("ticker:feed", env);
  await using visitor = await startVisitor();
  const early = await openLive(visitor, ticker.url);
  await feed.kill();
  await allShowAges(early, 6);

  await visitor.context.clock.setSystemTime(Date.now() - 3600_000);
  const late = await visitor.open(ticker.url);
  await cardsBecome(late, 6);
  assert.notEqual(await statusOf(late), "Live");
  assert.equal((await agesOn(late)).filter((age) => age >= 5).length, 6);
  await statusBecomes(late, "Stale");
});

Deno.test("while the server is suspended the prices show their age, and then they move again", async () => {
  await using ticker = await startService("ticker", env);
  await using _feed = startTask("ticker:feed", env);
  await using visitor = await startVisitor();
  const page = await openLive(visitor, ticker.url);

  ticker.child.kill("SIGSTOP");
  await statusBecomes(page, "Reconnecting");
  await allShowAges(page);

  ticker.child.kill("SIGCONT");
  await recovers(page);
  await until(async () => (await ticker.health()).clients === 1);
});

Deno.test("during a broker alarm the prices are stale, for a new visitor too", async () => {
  await using ticker = await startService("ticker", env);
  await using _feed = startTask("ticker:feed", env);
  await using visitor = await startVisitor();
  const page = await openLive(visitor, ticker.url);

  await broker.ctl("set_vm_memory_high_watermark", "absolute", "1MB");
  try {
    await statusBecomes(page, "Stale");
    await allShowAges(page);
    const late = await visitor.open(ticker.url);
    await cardsBecome(late, 6);
    assert.equal((await agesOn(late)).length, 6);
    await statusBecomes(late, "Stale");
  } finally {
    await broker.ctl("set_vm_memory_high_watermark", "0.6");
  }
  await recovers(page);
});

Deno.test("the page reconnects through a proxy that answers 502 while the server restarts", async () => {
  await using ticker = await startService("ticker", env);
  await using _feed = startTask("ticker:feed", env);
  using gateway = await startGateway(ticker.url);
  await using visitor = await startVisitor();
  const page = await openLive(visitor, gateway.url);

  const refused = page.waitForResponse((r) => r.url().endsWith("/prices") && r.status() === 502);
  assert.equal((await ticker.kill("SIGTERM")).code, 0);
  await refused;
  await statusBecomes(page, "Reconnecting");

  await using again = await startService("ticker", env, ticker.port);
  await recovers(page);
  assert.equal((await again.health()).clients, 1);
});

// Six streams take every connection that a browser allows itself to one HTTP/1.1 server.
Deno.test("six tabs all say when the broker is killed, and are live again when it is back", async () => {
  await using ticker = await startService("ticker", env);
  await using _feed = startTask("ticker:feed", env);
  await using visitor = await startVisitor();
  const tabs = [];
  for (const _ of numbers(6)) tabs.push(await visitor.open(ticker.url));
  for (const tab of tabs) await cardsBecome(tab, 6);
  await statusBecomes(tabs[0], "Live");

  await broker.kill();
  try {
    for (const tab of tabs) await statusBecomes(tab, "No broker");
  } finally {
    await broker.start();
  }
  await until(async () => await statusOf(tabs[0]) === "Live", 60_000);
  for (const tab of tabs) await recovers(tab);
});
