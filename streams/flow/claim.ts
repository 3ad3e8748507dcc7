import { NONE, union } from "../support/values.ts";
import { type Failure, Settlement } from "./settlement.ts";
import type { Hold } from "./window.ts";

/** Marks a step of a claim's `idPath` whose results may come in another order next time. */
export const UNORDERED = "~";

/**
 * One piece of work on a value, such as a handler's call or a publish. It retains the holds of the
 * messages that the value was made from, which delays their acknowledgement. It must end with
 * exactly one call of `done`, `fail`, `requeue` or `release`.
 */
export class Claim {
  /** The deliveries that `done` acknowledges: those that the value itself is or contains. */
  toAcknowledge: Settlement[] = NONE;
  /** Whether this is part of a pipeline inside a handler, whose completion Warren sees anyway. */
  insideHandler = false;
  /**
   * Tells the value from others that were made from the same messages, so that `derivedId` can give
   * each its own id. "." is a source's value, and each stage adds "/<result>.<arrival>". "#n" is the
   * nth time that a delivery has turned up outside its emission. It is empty if unknown.
   */
  idPath = "";

  /** `deliveries` are those of the `holds` that a failure of this work parks. */
  constructor(readonly holds: Hold[], readonly deliveries: Settlement[] = NONE) {
    for (const hold of holds) hold.retain();
  }

  /** The claim on a result that was made from several values. */
  static join(claims: Claim[]): Claim {
    const joint = new Claim(
      union(NONE, claims.flatMap((claim) => claim.holds)),
      union(NONE, claims.flatMap((claim) => claim.deliveries)),
    );
    joint.insideHandler = claims.every((claim) => claim.insideHandler);
    if (claims.every((claim) => claim.idPath)) {
      joint.idPath = claims.map((claim) => claim.idPath).join();
    }
    return joint;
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

  /** Adds the value to its windows' `handling` count (1), or takes it off again (-1). */
  countAsHandling(change: 1 | -1): this {
    for (const { window, places } of this.holds) {
      window.handling += change * places;
      // A publisher may still retain the hold, but the handler is free for the next message.
      if (change < 0) window.check();
    }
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
