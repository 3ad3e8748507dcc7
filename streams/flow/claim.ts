// A stage that receives a value makes a Claim, which keeps the value's holds until the stage says
// how its work ended. Any claim delays an acknowledgement. What it can cause depends on the work:
//
//   in the pipeline, on a delivery         its success acknowledges, and its failure parks
//   in the pipeline, on a value made of it its failure parks
//   on the side                            nothing, unless a shutdown keeps it from being done
import type { Hold } from "./window.ts";
import { type Failure, Settlement } from "./settlement.ts";

export const NONE: never[] = [];
/** Marks a step of a `path` at which results may come in another order next time. */
export const UNORDERED = "~";

/** One stage's share in the work on a value. */
export class Claim {
  /** The delivery that the value itself is. */
  own: Settlement | undefined;
  /** Tells whether that delivery goes further, which makes this work only a step on its way. */
  passing: (() => boolean) | undefined;
  /** Whether a failure is for this claim to deal with, even where the delivery goes further. */
  answerable = false;
  /** Whether an outer handler answers for `owed`, and will see this work end in its own way. */
  supervised = false;
  /** Where the value stands among all those made from the same messages; empty if unknown. */
  path = "";
  #owed: Settlement[];

  constructor(readonly holds: Hold[], owed: Settlement[] = NONE) {
    this.#owed = owed;
    for (const hold of holds) hold.retain();
  }

  /** The claim on a result that was made from several values. */
  static join(claims: Claim[]): Claim {
    const joint = new Claim(
      [...new Set(claims.flatMap((claim) => claim.holds))],
      [...new Set(claims.flatMap((claim) => claim.owed))],
    );
    joint.supervised = claims.every((claim) => claim.supervised);
    if (claims.every((claim) => claim.path)) joint.path = claims.map((claim) => claim.path).join();
    return joint;
  }

  /** The deliveries among `holds` whose fate depends on this work. */
  get owed(): Settlement[] {
    return !this.answerable && this.passing?.() ? NONE : this.#owed;
  }

  /** Whether the work is void, because the broker will deliver it again or the bus has closed. */
  get lost(): boolean {
    return this.#owed.length > 0
      ? this.#owed.some((it) => it.lost)
      : this.holds.some((it) => it.window.state === "closed");
  }

  get draining(): boolean {
    return this.holds.some((hold) => hold.window.state !== "open");
  }

  /** Whether a failure has somewhere to put the message. */
  get parks(): boolean {
    return this.owed.some((it) => !it.settled);
  }

  /** Counts the value as one that waits for a handler or is with one (1), or no longer is (-1). */
  countAsHandling(change: 1 | -1): this {
    for (const { window, places } of this.holds) window.handling += change * places;
    return this;
  }

  /** The work ended well. */
  done(): void {
    if (!this.passing?.()) this.own?.acknowledge();
    this.release();
  }

  /** The work failed. Returns false if nothing could be parked, so the caller must raise the error. */
  fail(failure: Failure): boolean {
    const dealtWith = this.parks || this.lost;
    for (const settlement of this.owed) settlement.fail(failure);
    this.release();
    return dealtWith;
  }

  /** The work won't be done. If that is for a shutdown, even work on the side must be made up. */
  giveBack(shutdown: boolean = this.draining): void {
    for (const hold of shutdown ? this.holds : this.owed) {
      if (hold instanceof Settlement) hold.giveBack();
    }
    this.release();
  }

  release(): void {
    for (const hold of this.holds) hold.release();
  }
}
