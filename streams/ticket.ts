import { messageOf } from "./errors.ts";
import { Hold, type Window } from "./hold.ts";

/** How a delivery ended. */
export type Outcome =
  | { type: "acked" }
  | { type: "requeued" }
  | { type: "parked"; reason: string; attempts: number };

export const ACKED: Outcome = { type: "acked" };
export const REQUEUED: Outcome = { type: "requeued" };

/** When holders disagree, failure wins over success. */
const RANK = { acked: 1, requeued: 2, parked: 3 };

/** Whoever hands out tickets and carries out their outcomes. */
export interface Issuer {
  /** Whether the channel that the tickets came on is gone. */
  readonly lost: boolean;
  settle(ticket: Ticket, outcome: Outcome): void;
  /** Every holder has let go, and nobody has said what should become of the delivery. */
  undecided(ticket: Ticket): void;
  /** A Warren operator or publisher received the delivery after it was settled. */
  late(): void;
}

/** The hold on a delivery. It settles once someone has decided, and every holder has let go. */
export class Ticket extends Hold {
  /** Whether a Warren operator or publisher has received it, or anything made from it. */
  reached = false;
  settled = false;
  #outcome: Outcome | undefined;

  constructor(window: Window, readonly issuer: Issuer, readonly tag: number) {
    super(window);
  }

  override get lost(): boolean {
    return !this.settled && this.issuer.lost;
  }

  override get parks(): boolean {
    return !this.settled;
  }

  decide(outcome: Outcome): void {
    if (this.#outcome && RANK[this.#outcome.type] >= RANK[outcome.type]) return;
    this.#outcome = outcome;
    if (this.holders === 0) this.freed();
  }

  override fail(error: unknown, attempts: number): boolean {
    if (this.settled) return false;
    // During a shutdown, the shutdown is the likelier cause than the message.
    if (this.window.draining) this.abandon();
    else this.decide({ type: "parked", reason: messageOf(error), attempts });
    return true;
  }

  override abandon(): void {
    this.decide(REQUEUED);
  }

  protected override freed(): void {
    if (this.settled || this.issuer.lost) return;
    if (!this.#outcome) return this.issuer.undecided(this);
    this.settled = true;
    this.issuer.settle(this, this.#outcome);
  }
}
