import type { PrefetchWindow } from "../flow/window.ts";
import type { Settlement } from "../flow/settlement.ts";
import { quote } from "../support/errors.ts";

const PATIENCE = 5000;

const INSIDE = "Put stock operators inside a handler: handle((m) => of(m).pipe(…)).";

const ADVICE = {
  replaced: "a stock operator such as map() replaced a delivery, so nothing can acknowledge it. " +
    `${INSIDE} Use mapBody() for a plain map().`,
  dropped: `deliveries are not being acknowledged. ${INSIDE} Use where() in place of filter(), ` +
    "and end with handle() or a publisher, or call ack().",
  overdue: "work was still under way drainTimeout after take() or unsubscribe ended the " +
    "subscription, so its deliveries went back. Use the limit option, which has no deadline.",
  late: "a delivery reached an operator after it was settled, so a failure there would lose it. " +
    "After share(), each branch must reach handle() or a publisher synchronously.",
};

/** Watches the deliveries that no operator holds and nobody has settled, and names the mistake. */
export class StallWatch {
  readonly undecided: Set<Settlement> = new Set();
  #window: PrefetchWindow;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #progressAt = 0;
  #said = new Set<boolean>();

  constructor(window: PrefetchWindow) {
    this.#window = window;
  }

  add(settlement: Settlement): void {
    if (this.undecided.size === 0) this.#progressAt = performance.now();
    this.undecided.add(settlement);
    this.#window.opaque = true;
    if (settlement.replaced) this.report("replaced");
    this.#timer ??= setTimeout(() => this.#look(), PATIENCE);
  }

  settled(settlement: Settlement): void {
    if (this.undecided.size === 0) return;
    this.undecided.delete(settlement);
    this.#progressAt = performance.now();
    this.#window.check();
  }

  /** Forgets the deliveries of a channel that is gone. */
  reset(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.undecided.clear();
  }

  /** Says once that deliveries go unsettled, and once that they are settled too early. */
  report(mistake: keyof typeof ADVICE): void {
    if (this.#said.has(mistake === "late")) return;
    this.#said.add(mistake === "late");
    const { name: queue, report } = this.#window.origin!;
    report({ type: "stalled", queue, message: `On queue ${quote(queue)}, ${ADVICE[mistake]}` });
  }

  #look(): void {
    this.#timer = undefined;
    // After an operator such as delay(), a handler may have taken it up after all.
    for (const it of this.undecided) if (it.holders > 0 || it.lost) this.undecided.delete(it);
    if (this.undecided.size === 0) return;
    const quiet = performance.now() - this.#progressAt;
    if (quiet >= PATIENCE) this.report("dropped");
    else this.#timer = setTimeout(() => this.#look(), PATIENCE - quiet);
  }
}
