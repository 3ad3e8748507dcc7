import assert from "node:assert/strict";
import { until } from "../support/helpers.ts";
import { launchBrowser } from "./browser.ts";

export const PHONE = { viewport: { width: 360, height: 640 }, isMobile: true };

/** One browser profile, whose tabs share its connections. Disposal fails if a page has thrown. */
export async function startVisitor(options) {
  const browser = await launchBrowser();
  const context = await browser.newContext(options);
  const errors = [];
  context.on("weberror", (error) => errors.push(error.error()));
  return {
    context,
    async open(url) {
      const page = await context.newPage();
      await page.goto(url);
      return page;
    },
    async [Symbol.asyncDispose]() {
      await browser.close();
      assert.deepEqual(errors, []);
    },
  };
}

export function statusOf(page) {
  return page.getByRole("status").textContent();
}

/** The limit is well below the half minute in which a heartbeat would notice a dead link. */
export async function statusBecomes(page, text) {
  await until(async () => await statusOf(page) === text, 15_000)
    .catch(async () => assert.equal(await statusOf(page), text));
}

export function cardsBecome(page, count) {
  return until(async () => await page.locator("article").count() === count);
}

/** The ages that the cards show, of those that show one in seconds. */
export async function agesOn(page) {
  const text = await page.locator("main").innerText();
  return [...text.matchAll(/(\d+) s old/g)].map(([, seconds]) => Number(seconds));
}

export async function pricesMove(page) {
  const mid = page.locator(".mid").first();
  const first = await mid.textContent();
  await until(async () => await mid.textContent() !== first, 15_000);
}
