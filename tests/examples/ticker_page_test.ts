import assert from "node:assert/strict";
import { connect } from "@warren/rx";
import { until } from "../support/helpers.ts";
import { broker } from "./broker.ts";
import { startService, startTask } from "./service.ts";
import { cardsBecome, pricesMove, startVisitor, statusBecomes, statusOf } from "./ticker_page.ts";

const env = { AMQP_URL: broker.url };

/** The ticker with no feed, a page that is reading its stream, and a way to publish prices. */
async function openTicker() {
  await using stack = new AsyncDisposableStack();
  const ticker = stack.use(await startService("ticker", env));
  const prices = stack.use(await connect(broker.url)).fanout("prices");
  const page = await stack.use(await startVisitor()).open(ticker.url);
  await until(async () => (await ticker.health()).clients === 1);
  return Object.assign(stack.move(), { page, prices });
}

const quote = (mid, pair = "EUR/USD") => ({ pair, bid: mid, ask: mid });
const ago = (seconds) => ({ timestamp: new Date(Date.now() - seconds * 1000) });

Deno.test("the page says how to start the feed, and then shows its six pairs moving", async () => {
  await using ticker = await openTicker();
  const { page } = ticker;
  await statusBecomes(page, "Waiting");
  const advice = /no prices yet.*deno task (ticker:feed)/is;
  const [, task] = advice.exec(await page.locator("body").innerText());

  await using _feed = startTask(task, env);
  await cardsBecome(page, 6);
  assert.deepEqual(
    await page.locator("h2").allTextContents(),
    ["AUD/USD", "EUR/GBP", "EUR/USD", "GBP/USD", "USD/CHF", "USD/JPY"],
  );
  const euro = page.locator("article", { hasText: "EUR/USD" }).locator(".mid");
  assert.match(await euro.textContent(), /^1\.\d{5}$/);
  await pricesMove(page);
  await statusBecomes(page, "Live");
  assert.doesNotMatch(await page.locator("body").innerText(), advice);
});

Deno.test("the page shows markup as text", async () => {
  await using ticker = await openTicker();
  const { page, prices } = ticker;
  const pair = "<b>EUR</b>\n\ndata: &amp;";
  await prices.publish({ pair, bid: 1, ask: 2 });

  await page.getByText("1.50000").waitFor();
  assert.deepEqual(await page.locator("h2").allTextContents(), [pair]);
  assert.equal(await page.locator("main b").count(), 0);
});

Deno.test("a price that can't be right makes no card, and changes none", async () => {
  await using ticker = await openTicker();
  const { page, prices } = ticker;
  await prices.publish(quote(1.25));
  const impossible = [
    { bid: 0, ask: 0 },
    { bid: -1, ask: 1 },
    { bid: 2, ask: 1 },
    { bid: Number.MIN_VALUE, ask: Number.MIN_VALUE },
    { bid: Number.MAX_VALUE, ask: Number.MAX_VALUE },
    { bid: "high" },
  ];
  for (const [n, sides] of impossible.entries()) {
    for (const pair of ["EUR/USD", `NEW/${n}`]) await prices.publish({ pair, ...sides });
  }
  for (const pair of ["X".repeat(2000), "", " "]) await prices.publish(quote(1, pair));
  await prices.publish(quote(150, "USD/JPY"));

  await page.getByText("USD/JPY").waitFor();
  assert.deepEqual(await page.locator("h2").allTextContents(), ["EUR/USD", "USD/JPY"]);
  assert.deepEqual(await page.locator(".mid").allTextContents(), ["1.25000", "150.000"]);
  assert.doesNotMatch(await page.locator("main").textContent(), /NaN|Infinity/);
});

Deno.test("the percentage says what period it covers, which is at most a minute", async () => {
  await using ticker = await openTicker();
  const { page, prices } = ticker;
  const card = page.locator("article");
  await prices.publish(quote(4), ago(90));
  await prices.publish(quote(2), ago(40));
  await prices.publish(quote(1.5), ago(20));
  await prices.publish(quote(1));

  await card.getByText("1.00000", { exact: true }).waitFor();
  const text = await card.innerText();
  assert.match(text, /▼ 50\.000%/);
  // A timestamp is exact only to the second.
  assert.match(text, /over (39|4\d) s/);
});

Deno.test("a pair's first price has no percentage", async () => {
  await using ticker = await openTicker();
  await ticker.prices.publish(quote(1));
  await cardsBecome(ticker.page, 1);
  assert.doesNotMatch(await ticker.page.locator("article").innerText(), /%|over/);
});

Deno.test("a price that arrives late is as old as its message, and only its card is stale", async () => {
  await using ticker = await openTicker();
  const { page, prices } = ticker;
  await prices.publish(quote(1, "EUR/USD"), ago(150));
  await prices.publish(quote(1, "GBP/USD"), ago(3.5 * 3600));
  await cardsBecome(page, 2);
  assert.notEqual(await statusOf(page), "Live");

  await prices.publish(quote(150, "USD/JPY"));
  await statusBecomes(page, "2 of 3 stale");
  const [euro, pound, yen] = await page.locator("article").allInnerTexts();
  assert.match(euro, /2 min old/);
  assert.match(pound, /3 h old/);
  assert.doesNotMatch(yen, /old/);
});

Deno.test("a price from a feed whose clock is ahead still goes stale", async () => {
  await using ticker = await openTicker();
  await ticker.prices.publish(quote(1), ago(-3600));
  await statusBecomes(ticker.page, "Stale");
});

Deno.test("a stray pair's card goes away while the feed runs, also for a new visitor", async () => {
  await using ticker = await openTicker();
  const { page, prices } = ticker;
  await using _feed = startTask("ticker:feed", env);
  await prices.publish(quote(1, "OOPS"));
  await cardsBecome(page, 7);
  await cardsBecome(page, 6);
  await statusBecomes(page, "Live");
  await page.reload();
  await statusBecomes(page, "Live");
  assert.equal(await page.getByText("OOPS").count(), 0);
});

Deno.test("an older message doesn't replace a newer price", async () => {
  await using ticker = await openTicker();
  const { page, prices } = ticker;
  await prices.publish(quote(1.25));
  await prices.publish(quote(9), ago(30));
  await prices.publish(quote(150, "USD/JPY"));
  await cardsBecome(page, 2);
  assert.deepEqual(await page.locator(".mid").allTextContents(), ["1.25000", "150.000"]);
});
