// The one place where a delivery's fate is decided.
//
//   held ──(last holder lets go)──▶ settled, if anyone has given a verdict
//     ▲                        └──▶ undecided, until a verdict or a new holder comes
//
// Verdicts are collected while the delivery is held, and the gravest wins. So one part of a
// pipeline that succeeds can never hide another that failed or didn't finish.
import { messageOf } from "../support/errors.ts";
import type { End } from "./downstream.ts";
import { Hold, type PrefetchWindow } from "./window.ts";

/** How a delivery ended. `"postponed"` is a failure that `retryLater` sends round again. */
export type Outcome =
  | { type: "acked" }
  | { type: "requeued" }
  | { type: "postponed"; reason: string; delay: number }
  | { type: "parked"; reason: string; attempts: number };

const GRAVITY = { acked: 1, requeued: 2, postponed: 3, parked: 4 };
const ACKED: Outcome = { type: "acked" };
const REQUEUED: Outcome = { type: "requeued" };

/** A mistake in a pipeline that shows only in how its deliveries fare. */
export type Mistake = "replaced" | "late";

/** The channel that a delivery came on, which carries out its outcome. */
export interface Settler {
  /** Whether the channel is gone, so that the broker will deliver its messages again. */
  readonly lost: boolean;
  settle(settlement: Settlement, outcome: Outcome): void;
  /** Every holder has let go, and nobody has given a verdict. */
  undecided(settlement: Settlement): void;
  notice(mistake: Mistake): void;
}

/** How the failure of a value's last attempt is dealt with. */
export interface Failure {
  error: unknown;
  attempts: number;
  /** The waits after which a delivery goes round again before it is parked. */
  retryLater?: readonly number[];
}

/** The hold on a delivery. */
export class Settlement extends Hold {
  settled = false;
  /** What was thrown, if the outcome is a failure. */
  error: unknown;
  /** Whether the program itself asked for the requeue. */
  requeuedByHand = false;
  /** The ends of the chain that it was emitted into. */
  route: End[] = [];
  /** Whether a Warren stage got some other value in its place. */
  replaced = false;
  /** How often it has been claimed outside an emission. */
  strays = 0;
  /** Lets a holder that only waits for a verdict let go. */
  onVerdict: (() => void) | undefined;
  #outcome: Outcome | undefined;

  /** `round` is how often `retryLater` has sent the message round already. */
  constructor(window: PrefetchWindow, readonly settler: Settler, readonly round = 0) {
    super(window);
  }

  /** Whether work on it is void, because the broker will deliver it again. */
  get lost(): boolean {
    return !this.settled && this.settler.lost;
  }

  /** The work on it ended well. */
  acknowledge(): void {
    this.decide(ACKED);
  }

  /** The work on it wasn't done, through no fault of the message. */
  giveBack(): void {
    this.decide(REQUEUED);
  }

  /** The work on it failed. */
  fail({ error, attempts, retryLater }: Failure): void {
    // During a shutdown, the shutdown is the likelier cause than the message.
    if (this.window.state !== "open") return this.giveBack();
    const delay = retryLater?.[this.round];
    if (delay === undefined) this.park(error, attempts * (this.round + 1));
    else this.decide({ type: "postponed", reason: messageOf(error), delay }, error);
  }

  park(error: unknown, attempts: number): void {
    this.decide({ type: "parked", reason: messageOf(error), attempts }, error);
  }

  protected decide(outcome: Outcome, error?: unknown): void {
    if (this.settled) return;
    if (this.#outcome && GRAVITY[this.#outcome.type] >= GRAVITY[outcome.type]) return;
    this.#outcome = outcome;
    this.error = error;
    if (this.holders === 0) this.freed();
    else this.onVerdict?.();
  }

  protected override freed(): void {
    if (this.settled || this.settler.lost) return;
    if (!this.#outcome) return this.settler.undecided(this);
    this.settled = true;
    this.settler.settle(this, this.#outcome);
  }
}
