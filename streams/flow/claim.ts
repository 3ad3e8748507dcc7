// The rule: Warren acknowledges only work that it saw end.
//
// A stage that receives a value makes a Claim, which keeps the value's holds until the stage says
// how its work ended. A stage's results are emitted under its claim, and must be seen to reach the
// next stage or the final observer, or else their deliveries go back to the queue.
import { WarrenError } from "../support/errors.ts";
import type { Observer } from "../support/rx.ts";
import { during, type End, Trail } from "./downstream.ts";
import type { Hold } from "./hold.ts";
import { type Failure, Settlement } from "./settlement.ts";
import { currentWork } from "./work.ts";

const NONE: never[] = [];

/** One stage's share in the work on a value. */
export class Claim {
  /** The delivery that the value itself is, which success acknowledges. */
  own: Settlement | undefined;
  /** Whether an outer handler answers for `owed`, and will see this work end in its own way. */
  supervised = false;
  /** Whether the work is beside the pipeline: it can delay an acknowledgement, and no more. */
  aside = false;
  /** Where the value stands among all those made from the same messages; empty if unknown. */
  path = "";

  /** `owed` are the deliveries among `holds` whose fate depends on this work. */
  constructor(readonly holds: Hold[], readonly owed: Settlement[] = NONE) {
    for (const hold of holds) hold.retain();
  }

  /** The claim of a source on the value that it emits. */
  static on(hold: Hold): Claim {
    return new Claim([hold], hold instanceof Settlement ? [hold] : NONE);
  }

  /** The claim on a result that was made from several values. */
  static join(claims: Claim[]): Claim {
    const joint = new Claim(
      [...new Set(claims.flatMap((claim) => claim.holds))],
      [...new Set(claims.flatMap((claim) => claim.owed))],
    );
    joint.supervised = claims.every((claim) => claim.supervised);
    joint.aside = claims.every((claim) => claim.aside);
    joint.path = claims.map((claim) => claim.path).join();
    return joint;
  }

  /** Whether the work is void, because the broker will deliver it again or the bus has closed. */
  get lost(): boolean {
    return this.owed.length > 0
      ? this.owed.some((it) => it.lost)
      : this.holds.some((it) => it.window.state === "closed");
  }

  get draining(): boolean {
    return this.holds.some((hold) => hold.window.state !== "open");
  }

  /** Whether a failure has somewhere to put the message. */
  get parks(): boolean {
    return this.owed.some((it) => !it.settled);
  }

  /** The work ended well. */
  done(): void {
    this.own?.acknowledge();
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

/** One value on its way from a source or a stage through stock operators. */
export class Emission extends Trail {
  /** `result` numbers a stage's results. It is undefined for a source's own values. */
  constructor(end: End, readonly claim: Claim, readonly result?: number) {
    super(end);
  }

  /** Whether what reaches `end` now is this value's work, as opposed to something on the side. */
  leadsTo(end: End | undefined): boolean {
    if (!end) return this.atObserver;
    // A stage inside a mergeMap() hands its results on to the same end.
    return this.ends.includes(end) || end.onward.some((it) => this.ends.includes(it));
  }
}

export function currentEmission(): Emission | undefined {
  return Trail.current as Emission | undefined;
}

/**
 * Claims a value for the stage at `end`, or for a `publish()`, which has none. `own` is the
 * value's settlement if it is a delivery.
 */
export function claim(own: Settlement | undefined, end?: End): Claim {
  const emission = currentEmission();
  const outer = emission?.claim ?? currentWork<Claim>()?.claim;
  const inLine = emission?.leadsTo(end) ?? false;
  const isResult = inLine && emission!.result !== undefined;
  // A side pipeline that gets the delivery itself can't speak for the stage that it is bound for.
  if (own && end && emission && !inLine && emission.ends[0].hasStage && outer!.owed.includes(own)) {
    own = undefined;
  }
  let made: Claim;
  if (!own) made = inLine ? claimInLine(emission!) : new Claim(outer?.holds ?? NONE);
  else if (isResult && !outer!.owed.includes(own)) {
    made = new Claim([...outer!.holds, own], [...outer!.owed, own]);
  } else made = new Claim(outer?.holds.includes(own) ? outer.holds : [own], [own]);
  made.own = own;
  made.aside = !own && (!inLine || outer!.aside);
  made.supervised = emission ? outer!.supervised : !!own && !!outer?.owed.includes(own);
  if (inLine && end) {
    if (!emission!.ends.includes(end)) emission!.arrivals++;
    made.path = `${outer!.path}/${emission!.result ?? ""}.${emission!.arrivals}`;
  } else if (own) made.path = `#${own.strays++}`;
  if (own?.settled) own.settler.notice("late");
  // Behind groupBy() or delay(), a handler's appetite says little of what the pipeline needs.
  if (own && end && !made.supervised && !emission?.ends.includes(end)) own.window.opaque = true;
  return made;
}

/** A claim on a value that stock operators made of the one being emitted. */
function claimInLine({ claim: { holds, owed }, result, ends }: Emission): Claim {
  if (result !== undefined) return new Claim(holds, owed);
  for (const settlement of owed) settlement.replaced = true;
  // Behind an operator that keeps deliveries, the value may have been made from an earlier one.
  return new Claim(holds, ends[0].leaky ? NONE : owed);
}

/** Emits a source's value, under its hold. */
export function emit<T>(subscriber: Observer<T>, end: End, value: T, hold: Hold): void {
  const emission = new Emission(end, Claim.on(hold));
  during(emission, () => subscriber.next(value));
  const { claim, thrown, arrivals } = emission;
  if (hold instanceof Settlement) hold.boundForStage = end.hasStage;
  if (thrown && !end.leaky) claim.fail({ error: thrown.error, attempts: 1 });
  else if (end.error || thrown) claim.giveBack(false);
  else claim.release();
  end.leaky ||= arrivals === 0;
}

/** Emits the nth result of the work that `claim` is for, and enforces the rule. */
export function emitResult<T>(
  subscriber: Observer<T> & { closed: boolean },
  end: End,
  value: T,
  claim: Claim,
  nth: number,
): void {
  const wasClosed = subscriber.closed;
  const emission = new Emission(end, claim, nth);
  during(emission, () => subscriber.next(value));
  if (!claim.parks || claim.supervised) return;
  // A handler that returns nothing is the end of the work, unless another stage follows.
  if (value === undefined && !(wasClosed ? end.mayHaveStage : end.hasStage)) return;
  const { thrown, arrivals } = emission;
  if (thrown) claim.owed.forEach((it) => it.fail({ error: thrown.error, attempts: 1 }));
  else if (arrivals === 0) {
    refuse(subscriber, end, claim, "A stock operator kept or dropped a handler's result");
  }
}

/** Gives a claim's deliveries back and errors the stream, because Warren has lost sight of them. */
export function refuse(subscriber: Observer<never>, end: End, claim: Claim, cause: string): void {
  for (const settlement of claim.owed) settlement.giveBack();
  const error = new WarrenError(
    "UNTRACKED",
    `${cause}, so Warren can't see its work end, and the message stays in its queue. Put stock ` +
      "operators inside the handler: handle((m) => of(m).pipe(…)). If the work is done when the " +
      "handler is, follow it with acknowledge().",
  );
  // The fault is the program's. A retry() would repeat it until the message's deliveries ran out.
  const last = end.onward.at(-1)!;
  if (last.warned) last.fail(error);
  last.warned = true;
  during(undefined, () => subscriber.error(error));
}
