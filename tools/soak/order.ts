/** Checks that numbers arrive in order and once, but for those that were under way during a fault. */
export class OrderCheck {
  /** How many arrivals have been checked. */
  checked = 0;
  /** The numbers that came after a higher one, or came again. */
  readonly outOfOrder: number[] = [];
  #faults = 0;
  /** The first number that was sent after the last fault. Its arrival shows that all have recovered. */
  #firstAfterFault: number | undefined;
  #checkFrom = 0;
  #last = -1;

  /** `sent` tells how many numbers have been sent so far. */
  constructor(readonly sent: () => number) {}

  faultBegan(): void {
    this.#faults++;
    this.#checkFrom = Infinity;
  }

  faultEnded(): void {
    this.#faults--;
    this.#firstAfterFault = this.sent();
  }

  arrive(n: number): void {
    if (this.#faults === 0 && n >= (this.#firstAfterFault ?? Infinity)) {
      this.#firstAfterFault = undefined;
      this.#checkFrom = this.sent();
    }
    if (n < this.#checkFrom) return;
    this.checked++;
    if (n <= this.#last) this.outOfOrder.push(n);
    else this.#last = n;
  }
}
