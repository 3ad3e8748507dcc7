import { NONE } from "../support/values.ts";
import { Lineage } from "./lineage.ts";
import { type Failure, Settlement } from "./settlement.ts";
import type { Hold } from "./window.ts";

export interface ClaimOptions {
  /** The deliveries that `done` acknowledges: those that the value itself is or contains. */
  toAcknowledge?: Settlement[];
  /** Whether this is part of a pipeline inside a handler, whose completion Warren sees anyway. */
  insideHandler?: boolean;
  /** How the value was made from the messages that are held, if it is known to be made from them. */
  lineage?: Lineage;
}

/**
 * One piece of work on a value, such as a handler's call or a publish. It retains the holds of the
 * messages that the value was made from, which delays their acknowledgement. It must end with
 * exactly one call of `done`, `fail`, `requeue` or `release`.
 */
export class Claim {
  readonly toAcknowledge: Settlement[];
  readonly insideHandler: boolean;
  readonly lineage: Lineage | undefined;

  /** `deliveries` are those of the `holds` that a failure of this work parks. */
  constructor(
    readonly holds: Hold[],
    readonly deliveries: Settlement[] = NONE,
    { toAcknowledge = NONE, insideHandler = false, lineage }: ClaimOptions = {},
  ) {
    this.toAcknowledge = toAcknowledge;
    this.insideHandler = insideHandler;
    this.lineage = lineage;
    for (const hold of holds) hold.retain();
  }

  /** The claim on a result that was made from several values. */
  static join(claims: Claim[]): Claim {
    const holds = new Set<Hold>();
    const deliveries = new Set<Settlement>();
    for (const claim of claims) {
      for (const hold of claim.holds) holds.add(hold);
      for (const delivery of claim.deliveries) deliveries.add(delivery);
    }
    const lineages = claims.map((claim) => claim.lineage);
    return new Claim([...holds], [...deliveries], {
      insideHandler: claims.every((claim) => claim.insideHandler),
      lineage: lineages.every((it) => it !== undefined) ? Lineage.join(lineages) : undefined,
    });
  }

  /** The received messages that the value is known to be made from. */
  get causes(): unknown[] {
    return this.lineage ? this.holds.map((hold) => hold.message).filter(Boolean) : NONE;
  }

  /** A second claim on the same messages, which can end on its own. */
  copy(): Claim {
    return new Claim(this.holds, this.deliveries);
  }

  /** Whether the work is pointless, because the broker will deliver it again or the bus has closed. */
  get lost(): boolean {
    return this.deliveries.length > 0
      ? this.deliveries.every((it) => it.lost)
      : this.holds.some((it) => it.window.state === "closed");
  }

  /** Whether a source of the value is shutting down. */
  get shuttingDown(): boolean {
    return this.holds.some((hold) => hold.window.state !== "open");
  }

  /** Whether a failure would park a message. If not, it has to error the stream. */
  get canPark(): boolean {
    return this.deliveries.some((it) => !it.settled);
  }

  /** Whether all of its deliveries are going to be parked or requeued, whatever this work does. */
  get isGivenUp(): boolean {
    const { deliveries } = this;
    return deliveries.length > 0 &&
      deliveries.every((it) => it.outcome && it.outcome.type !== "acked");
  }

  /** Adds the value to its windows' `handling` count (1), or takes it off again (-1). */
  countAsHandling(change: 1 | -1): this {
    for (const { window, places } of this.holds) window.countHandling(change * places);
    return this;
  }

  /** The work succeeded. */
  done(): void {
    for (const delivery of this.toAcknowledge) delivery.acknowledge();
    this.release();
  }

  /** The work failed. Returns false if nothing could be parked, so the caller must raise the error. */
  fail(failure: Failure): boolean {
    const handled = this.canPark || this.lost;
    for (const delivery of this.deliveries) delivery.fail(failure);
    this.release();
    return handled;
  }

  /**
   * The work won't be done, so its deliveries are requeued. In a shutdown that goes for all that it
   * holds, or a `publish()` in a `tap` would be dropped while its message is acknowledged.
   */
  requeue(shutdown: boolean = this.shuttingDown): void {
    for (const hold of shutdown ? this.holds : this.deliveries) {
      if (hold instanceof Settlement) hold.requeue();
    }
    this.release();
  }

  /** Ends the claim, and leaves the outcome to others. */
  release(): void {
    for (const hold of this.holds) hold.release();
  }
}
