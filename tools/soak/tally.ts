/** Keeps count of which numbers were sent and which have arrived. */
export class Tally {
  /** How many numbers the publisher has been given. */
  offered = 0;
  /** How many different numbers have arrived. */
  arrived = 0;
  duplicates = 0;
  readonly startedAt: number = performance.now();
  #seen: Uint8Array;
  #movedAt = performance.now();
  #longestPause = 0;

  constructor(readonly total: number) {
    this.#seen = new Uint8Array(total);
  }

  /** How many numbers were offered and haven't arrived. */
  get missing(): number {
    return this.offered - this.arrived;
  }

  /** For how many milliseconds no new number has arrived, though some were under way. */
  get pause(): number {
    return this.missing > 0 ? performance.now() - this.#movedAt : 0;
  }

  get longestPause(): number {
    return Math.max(this.#longestPause, this.pause);
  }

  /** Gives the next number to send. */
  offer(): number {
    if (this.missing === 0) this.#movedAt = performance.now();
    return this.offered++;
  }

  arrive(n: number): void {
    if (!Number.isInteger(n) || n < 0 || n >= this.offered) {
      throw new RangeError(`The number ${n} arrived, but was never sent.`);
    }
    if (this.#seen[n]) return void this.duplicates++;
    this.#longestPause = this.longestPause;
    this.#movedAt = performance.now();
    this.#seen[n] = 1;
    this.arrived++;
  }

  /** The lowest number that hasn't arrived. */
  firstMissing(): number {
    return this.#seen.indexOf(0);
  }
}
