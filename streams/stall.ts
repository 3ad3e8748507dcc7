import type { Context } from "./context.ts";
import { quote } from "./errors.ts";
import type { Window } from "./hold.ts";
import type { Ticket } from "./ticket.ts";

const PATIENCE = 5000;

const ADVICE = {
  mapped: "a stock operator such as map() replaced a delivery, so nothing can acknowledge it. " +
    "Use mapBody().",
  dropped:
    "deliveries are not being acknowledged. End with handle() or a publisher, or call ack(). " +
    "Use where() in place of filter() and other operators that drop, and mapBody() for map().",
  overdue: "work was still under way drainTimeout after take() or unsubscribe ended the " +
    "subscription, so its deliveries went back. Use the limit option, which has no deadline.",
  late: "a delivery reached an operator after it was settled, so a failure there would lose it. " +
    "After share(), each branch must reach handle() or a publisher synchronously.",
};

/** Watches the deliveries that no operator holds and nobody has settled, and names the mistake. */
export class StallWatch {
  readonly undecided = new Set<Ticket>();
  /** Whether they have gone so long with no progress that waiting for them is no use. */
  stuck = false;
  #context: Context;
  #window: Window;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #progressAt = 0;
  #said = new Set<boolean>();

  constructor(context: Context, window: Window) {
    this.#context = context;
    this.#window = window;
  }

  add(ticket: Ticket): void {
    if (this.undecided.size === 0) this.#progressAt = Date.now();
    this.undecided.add(ticket);
    if (ticket.reached) this.report("mapped");
    this.#timer ??= setTimeout(() => this.#look(), PATIENCE);
  }

  settled(ticket: Ticket): void {
    if (this.undecided.size === 0) return;
    this.undecided.delete(ticket);
    this.#progressAt = Date.now();
    this.stuck = false;
    this.#window.check();
  }

  /** Forgets the deliveries of a channel that is gone. */
  reset(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.undecided.clear();
    this.stuck = false;
    this.#window.check();
  }

  /** Says once that deliveries go unsettled, and once that they are settled too early. */
  report(mistake: keyof typeof ADVICE): void {
    if (this.#said.has(mistake === "late")) return;
    this.#said.add(mistake === "late");
    const queue = this.#window.name;
    const message = `On queue ${quote(queue)}, ${ADVICE[mistake]}`;
    this.#context.report({ type: "stalled", queue, message });
  }

  #look(): void {
    this.#timer = undefined;
    // After an operator such as delay(), a handler may have taken it up after all.
    for (const ticket of this.undecided) if (ticket.holders > 0) this.undecided.delete(ticket);
    if (this.undecided.size === 0) return;
    const quiet = Date.now() - this.#progressAt;
    this.#timer = setTimeout(() => this.#look(), quiet < PATIENCE ? PATIENCE - quiet : PATIENCE);
    if (quiet < PATIENCE) return;
    this.stuck = true;
    this.report("dropped");
    this.#window.check();
  }
}
