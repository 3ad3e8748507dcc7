// Decides what the broker is told about a delivery.
//
// While a delivery is held, each part of the pipeline may give it an outcome. The worst one wins, so
// a branch that succeeds can't hide one that failed. The broker is told at the last release.
// A delivery that has no outcome by then is "undecided": it waits for ack(), or in a stock operator.
import { messageOf } from "../support/errors.ts";
import { Lineage } from "./lineage.ts";
import type { Link } from "./link.ts";
import { Hold, type PrefetchWindow } from "./window.ts";

/** How a delivery ended. `"postponed"` is a failure that `retryLater` will try again. */
export type Outcome =
  | { type: "acked" }
  | { type: "requeued" }
  | { type: "postponed"; reason: string; delay: number }
  | { type: "parked"; reason: string; attempts: number };

const SEVERITY = { acked: 1, requeued: 2, postponed: 3, parked: 4 };
const ACKED: Outcome = { type: "acked" };
const REQUEUED: Outcome = { type: "requeued" };

/** The channel that a delivery came on, or its stand-in in `testDelivery`. */
export interface DeliverySource {
  /** Whether the channel is gone, so that the broker will deliver its messages again. */
  readonly lost: boolean;
  /** Its undecided deliveries, oldest first. */
  readonly undecided: Set<Settlement>;
  settle(settlement: Settlement, outcome: Outcome): void;
  /** Warns that a delivery reached a handler or a publisher after it had been settled. */
  warnOfLateUse(): void;
}

/** The failure of a value's last attempt. */
export interface Failure {
  error: unknown;
  attempts: number;
  /** The waits before each further try, after which the delivery is parked. */
  retryLater?: readonly number[];
}

/** The hold on a delivery, which also collects its outcome. */
export class Settlement extends Hold {
  /** An array of this alone. Every claim on it needs one, so they share it. */
  readonly asArray: Settlement[] = [this];
  outcome: Outcome | undefined;
  /** Whether the outcome has been passed to `source.settle`, after which it can't change. */
  settled = false;
  /** What was thrown, if the outcome is a failure. */
  error: unknown;
  /** Whether the program called `requeue()`. */
  requeuedByHand = false;
  /** The number of the latest attempt that a handler has begun on it, or 0. */
  attempt = 0;
  /** Whether its handler has `attempts: Infinity` for its error, and so is waiting out an outage. */
  retriesForever = false;
  /** Whether a stage has taken it, and so will give it an outcome. */
  reachedStage = false;
  /** Whether a callback of the program's has got it, and so may call `ack()`. */
  #reachedCallback = false;
  /** The ends of the pipeline that it was emitted into. A `testDelivery` has none. */
  #ends: Link[] | undefined;
  /** The callback that has it, or the link that the operator which keeps it would emit it to. */
  #keptFor: Link | undefined;
  /** If that operator is a buffer, how many values the link had got by then. */
  #bufferedAfter = -1;
  #outcomeListener: (() => void) | undefined;
  #reappearances = 0;
  declare readonly message: unknown;

  /** `round` is how often `retryLater` has postponed the message already. */
  constructor(
    window: PrefetchWindow,
    readonly source: DeliverySource,
    readonly round: number,
    makeDelivery: (settlement: Settlement) => unknown,
  ) {
    super(window);
    this.message = makeDelivery(this);
  }

  /** Whether work on it is pointless, because the broker will deliver it again. */
  get lost(): boolean {
    return !this.settled && this.source.lost;
  }

  /** Whether only the rest of its pipeline can still acknowledge it. */
  get isUnclaimed(): boolean {
    return !this.outcome && !this.reachedStage && !this.#reachedCallback;
  }

  /** Whether an operator such as `bufferCount` has kept it, and has emitted nothing since. */
  get isInBuffer(): boolean {
    return this.#keptFor?.received === this.#bufferedAfter;
  }

  /** Whether an error has ended the part of `pipeline` that has it, so that no `ack()` is likely. */
  isStrandedIn(pipeline: Link): boolean {
    return (this.#keptFor ?? pipeline).hadError;
  }

  /** Whether it is `link`'s to work on, if it turns up there outside its emission. */
  belongsAt(link: Link): boolean {
    const ends = this.#ends;
    if (this.settled) return false;
    // A pipeline that ends in a callback may hand its deliveries on, as to of(m).pipe(handle(f)).
    return !ends || link.leadsTo(ends) || (this.#reachedCallback && !ends.some((it) => it.isStage));
  }

  noteEmitted(ends: Link[]): void {
    this.#ends = ends;
    if (!ends.some((end) => end.isStage)) this.window.noteBypass();
  }

  noteStage(): void {
    this.reachedStage = true;
  }

  noteCallback(link: Link): void {
    this.#reachedCallback = true;
    this.noteKept(link);
  }

  /** An operator has kept it, and will emit it to `output`. Give none when the operator lets go. */
  noteKept(output: Link | undefined, isBuffer = false): void {
    this.#keptFor = output;
    this.#bufferedAfter = isBuffer ? output!.received : -1;
  }

  noteAttempt(attempt: number): void {
    this.attempt = attempt;
  }

  noteRetry(allowedAttempts: number): void {
    this.retriesForever = allowedAttempts === Infinity;
  }

  /** Calls `listener` when it gets an outcome, which lets `for await` release it at once. */
  onOutcome(listener: () => void): void {
    this.#outcomeListener = listener;
  }

  /** The lineage of a claim on it that is made outside its first emission. */
  reappear(): Lineage {
    return Lineage.reappearance(this.#reappearances++);
  }

  acknowledge(): void {
    this.decide(ACKED);
  }

  /** Requeues it: the work wasn't done, through no fault of the message. */
  requeue(): void {
    this.decide(REQUEUED);
  }

  requeueByHand(): void {
    this.requeuedByHand = true;
    this.requeue();
  }

  fail({ error, attempts, retryLater }: Failure): void {
    // During a shutdown, the shutdown is a likelier cause of the failure than the message.
    if (this.window.state !== "open") return this.requeue();
    const delay = retryLater?.[this.round];
    if (delay === undefined) this.park(error, attempts * (this.round + 1));
    else this.decide({ type: "postponed", reason: messageOf(error), delay }, error);
  }

  park(error: unknown, attempts: number): void {
    this.decide({ type: "parked", reason: messageOf(error), attempts }, error);
  }

  override retain(): void {
    if (this.source.undecided.size > 0) this.source.undecided.delete(this);
    super.retain();
  }

  protected decide(outcome: Outcome, error?: unknown): void {
    if (this.settled) return;
    if (this.outcome && SEVERITY[this.outcome.type] >= SEVERITY[outcome.type]) return;
    this.outcome = outcome;
    this.error = error;
    this.retain();
    this.#outcomeListener?.();
    this.release();
  }

  protected override onFree(): void {
    if (this.settled || this.source.lost) return;
    if (this.outcome) {
      this.settled = true;
      this.source.settle(this, this.outcome);
    } else {
      this.source.undecided.add(this);
      this.window.noteBypass();
    }
  }
}

/** The key under which a message gives its settlement. */
export const SETTLEMENT: unique symbol = Symbol("settlement");

/** The settlement of a `Delivery`, and undefined for any other value. */
export function settlementOf(value: unknown): Settlement | undefined {
  if (typeof value !== "object" || value === null) return undefined;
  return (value as { [SETTLEMENT]?: Settlement })[SETTLEMENT];
}
