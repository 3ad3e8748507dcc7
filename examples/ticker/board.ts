import type { Price } from "./prices.ts";

/** A price, and the time when it was published. */
export interface Quote {
  price: Price;
  time: number;
}

/** A pair is forgotten when other pairs have had prices for this many milliseconds, and it none. */
const FORGET_AFTER = 10_000;

/** The newest price of each pair that is being quoted. */
export class Board {
  #entries = new Map<string, { quote: Quote; heardAt: number }>();
  /** A clock that runs only while prices come, so that an outage makes it forget nothing. */
  #feedTime = 0;
  #lastPriceAt = performance.now();

  get pairs(): string[] {
    return [...this.#entries.keys()];
  }

  get quotes(): Quote[] {
    return [...this.#entries.values()].map(({ quote }) => quote);
  }

  /** Returns false if the board has a newer price of the pair. */
  accept(quote: Quote): boolean {
    const known = this.#entries.get(quote.price.pair);
    if (known && quote.time < known.quote.time) return false;

    this.#feedTime += Math.min(performance.now() - this.#lastPriceAt, 1000);
    this.#lastPriceAt = performance.now();
    this.#entries.set(quote.price.pair, { quote, heardAt: this.#feedTime });
    for (const [pair, { heardAt }] of this.#entries) {
      if (this.#feedTime - heardAt > FORGET_AFTER) this.#entries.delete(pair);
    }
    return true;
  }
}
