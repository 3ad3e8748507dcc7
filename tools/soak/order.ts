/**
 * Checks that numbers arrive in order and once, but for those that were under way during a fault. A
 * deploy is no such fault: while two instances work, the order may change, but nothing may repeat.
 */
export class OrderCheck {
  /** How many arrivals have been checked. */
  checked = 0;
  /** The numbers that came after a higher one. */
  readonly outOfOrder: number[] = [];
  /** The numbers that came again. */
  readonly repeated: number[] = [];
  #afterFaults: Recovery;
  #afterDeploys: Recovery;
  #last = -1;

  /** `sent` tells how many numbers have been sent so far. */
  constructor(sent: () => number) {
    this.#afterFaults = new Recovery(sent);
    this.#afterDeploys = new Recovery(sent);
  }

  /** Whether the numbers that are sent now are checked for repeats. */
  get hasRecovered(): boolean {
    return this.#afterFaults.from < Infinity;
  }

  began(what: "fault" | "deploy"): void {
    (what === "fault" ? this.#afterFaults : this.#afterDeploys).began();
  }

  ended(what: "fault" | "deploy"): void {
    (what === "fault" ? this.#afterFaults : this.#afterDeploys).ended();
  }

  arrive(n: number, isRepeat: boolean): void {
    this.#afterFaults.arrive(n);
    this.#afterDeploys.arrive(n);
    if (n < this.#afterFaults.from) return;
    this.checked++;
    if (isRepeat) this.repeated.push(n);
    else if (n < this.#last && n >= this.#afterDeploys.from) this.outOfOrder.push(n);
    else this.#last = Math.max(this.#last, n);
  }
}

/** Finds the first number that was sent after everything had got over some trouble. */
class Recovery {
  from = 0;
  #troubles = 0;
  /** The first number that was sent after the last trouble. Its arrival shows that all have recovered. */
  #firstAfter = Infinity;

  constructor(readonly sent: () => number) {}

  began(): void {
    this.#troubles++;
    this.from = Infinity;
  }

  ended(): void {
    this.#troubles--;
    this.#firstAfter = this.sent();
  }

  arrive(n: number): void {
    if (this.#troubles > 0 || n < this.#firstAfter) return;
    this.#firstAfter = Infinity;
    this.from = this.sent();
  }
}
