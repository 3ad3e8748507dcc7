import { createHash } from "node:crypto";

/** Choices that depend only on the seed. */
export class Random {
  #draws = 0;

  constructor(readonly seed: number) {}

  /** A number from `low` up to, but not including, `high`. */
  between(low: number, high: number): number {
    const hash = createHash("sha256").update(`${this.seed}:${this.#draws++}`).digest();
    return low + (high - low) * hash.readUInt32BE() / 2 ** 32;
  }

  pick<T>(items: readonly T[]): T {
    return items[Math.floor(this.between(0, items.length))];
  }

  shuffled<T>(items: readonly T[]): T[] {
    return items.map((item) => ({ item, rank: this.between(0, 1) }))
      .sort((a, b) => a.rank - b.rank).map(({ item }) => item);
  }
}
