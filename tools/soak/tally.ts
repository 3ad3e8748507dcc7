/** Keeps count of which numbers were sent, and which have arrived or are parked. */
export class Tally {
  /** How many numbers the publisher has been given. */
  offered = 0;
  /** How many different numbers have arrived. */
  arrived = 0;
  duplicates = 0;
  readonly startedAt: number = performance.now();
  #seen: Uint8Array;
  /** The numbers that were seen in a parked queue, and haven't also arrived. */
  #parked = new Set<number>();
  #movedAt = performance.now();
  #longestPause = 0;

  constructor(readonly total: number) {
    this.#seen = new Uint8Array(total);
  }

  get parked(): ReadonlySet<number> {
    return this.#parked;
  }

  /** How many numbers were offered, and have neither arrived nor been parked. */
  get missing(): number {
    return this.offered - this.arrived - this.#parked.size;
  }

  /** For how many milliseconds no new number has arrived or been parked, though some were under way. */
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

  hasArrived(n: number): boolean {
    return this.#seen[n] === 1;
  }

  arrive(n: number): void {
    this.#requireSent(n);
    if (this.#seen[n]) return void this.duplicates++;
    this.#move();
    this.#seen[n] = 1;
    this.#parked.delete(n);
    this.arrived++;
  }

  /** Notes a number that lies in a parked queue. */
  park(n: number): void {
    this.#requireSent(n);
    if (this.#seen[n] || this.#parked.has(n)) return;
    this.#move();
    this.#parked.add(n);
  }

  /** Counts the parked numbers as missing, until they are seen again. */
  forgetParked(): void {
    this.#move();
    this.#parked.clear();
  }

  /** The lowest number that has neither arrived nor been parked. */
  firstMissing(): number {
    return this.#seen.findIndex((seen, n) => !seen && !this.#parked.has(n));
  }

  #requireSent(n: number): void {
    if (!Number.isInteger(n) || n < 0 || n >= this.offered) {
      throw new RangeError(`The number ${n} turned up, but was never sent.`);
    }
  }

  #move(): void {
    this.#longestPause = this.longestPause;
    this.#movedAt = performance.now();
  }
}
