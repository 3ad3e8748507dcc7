// The rule: Warren acknowledges only work that it saw end.
//
// Every value is emitted under a claim. A stage that the emission reaches takes over from that with
// a claim of its own. A handler's result must be seen to reach the next stage or the final observer,
// or else its deliveries go back to their queue.
import { WarrenError } from "../support/errors.ts";
import type { Observer } from "../support/rx.ts";
import { Claim, NONE } from "./claim.ts";
import { currentVisit, during, type End, Trail } from "./downstream.ts";
import type { Hold } from "./window.ts";
import { Settlement } from "./settlement.ts";
import { currentCall } from "./handler_call.ts";

/** One value on its way from a source or a stage through stock operators. */
export class Emission extends Trail {
  /** `result` tells a stage's results apart. It is undefined for a source's own values. */
  constructor(end: End, readonly claim: Claim, readonly result?: string) {
    super(end);
  }
}

export function currentEmission(): Emission | undefined {
  return Trail.current as Emission | undefined;
}

/** Whether the stage at `end` is one of `ends`, or, as one inside a mergeMap() is, leads to one. */
function isOnWayTo(ends: End[], end: End): boolean {
  return ends.includes(end) || end.onward.some((it) => ends.includes(it));
}

/** Claims a value for the stage at `end`. `own` is the value's settlement if it is a delivery. */
export function claimAt(end: End, own: Settlement | undefined): Claim {
  const emission = currentEmission();
  if (!emission || !isOnWayTo(emission.ends, end)) {
    const claim = claimOutOfLine(own, own && isOnWayTo(own.route, end));
    if (claim.supervised) claim.passing = undefined;
    // Behind delay() or the like, a handler's capacity says little of what the pipeline needs.
    else if (own && !claim.passing?.()) own.window.opaque = true;
    return claim;
  }
  const { claim: { holds, owed, supervised, path }, result, ends } = emission;
  let claim: Claim;
  if (own && (holds.includes(own) || result === undefined)) {
    claim = new Claim(holds.includes(own) ? holds : [own], [own]);
  } else if (own) claim = new Claim([...holds, own], [...owed, own]);
  else if (result !== undefined) claim = new Claim(holds, owed);
  else {
    for (const settlement of owed) settlement.replaced = true;
    // Behind an operator that keeps deliveries, the value may have been made from an earlier one.
    claim = new Claim(holds, ends[0].leaky ? NONE : owed);
  }
  if (!ends.includes(end)) {
    emission.arrivals++;
    // Behind groupBy(), there may be more handlers to come.
    if (own && !supervised) own.window.opaque = true;
  }
  claim.own = own;
  claim.supervised = supervised;
  claim.path = path && `${path}/${result ?? ""}.${emission.arrivals}`;
  if (own?.settled) own.settler.notice("late");
  return claim;
}

/**
 * Claims a value for work that no emission leads to: a `publish()`, a side pipeline, or a stage
 * behind an operator that emits later, which is `onRoute`. Work that is `answerable` has no caller
 * to hear of its failure, so that counts against whatever is being handled.
 */
export function claimOutOfLine(
  own: Settlement | undefined,
  onRoute = false,
  answerable = false,
): Claim {
  const emission = currentEmission();
  const outer = emission?.claim ?? currentCall()?.claim;
  const holds = own && !outer?.holds.includes(own) ? [own] : outer?.holds ?? NONE;
  const claim = new Claim(holds, own ? [own] : answerable ? outer?.owed : NONE);
  claim.answerable = answerable;
  if (!own) return claim;
  const visit = currentVisit();
  claim.own = own;
  claim.path = `#${own.strays++}`;
  claim.supervised = emission ? outer!.supervised : !!outer?.owed.includes(own);
  if (!onRoute) {
    claim.passing = () =>
      claim.supervised || !!visit?.wentOn || own.route.some((it) => it.hasStage);
  }
  if (own.settled) own.settler.notice("late");
  return claim;
}

/** Emits a source's value, under its hold. */
export function emit<T>(subscriber: Observer<T>, end: End, value: T, hold: Hold): void {
  const claim = new Claim([hold], hold instanceof Settlement ? [hold] : NONE);
  const emission = new Emission(end, claim);
  claim.path = ".";
  if (hold instanceof Settlement) hold.route = emission.ends;
  during(emission, () => subscriber.next(value));
  const { thrown, arrivals } = emission;
  if (thrown && !end.leaky) claim.fail({ error: thrown.error, attempts: 1 });
  else if (end.error || thrown) claim.giveBack(false);
  else claim.release();
  end.leaky ||= arrivals === 0;
}

/** Emits one result of the work that `claim` is for, and enforces the rule. */
export function emitResult<T>(
  subscriber: Observer<T> & { closed: boolean },
  end: End,
  value: T,
  claim: Claim,
  result: string,
): void {
  const wasClosed = subscriber.closed;
  const emission = new Emission(end, claim, result);
  during(emission, () => subscriber.next(value));
  if (!claim.parks || claim.supervised) return;
  // A handler that returns nothing is the end of the work, unless another stage follows.
  if (value === undefined && !(wasClosed ? end.mayHaveStage : end.hasStage)) return;
  const { thrown, arrivals, unfinished } = emission;
  const rest = new Claim(claim.holds, claim.owed);
  const fail = (error: unknown) => rest.fail({ error, attempts: 1 });
  if (thrown) fail(thrown.error);
  else if (arrivals === 0) {
    rest.giveBack(false);
    if (!subscriber.closed) {
      refuse(subscriber, end, "A stock operator kept or dropped a handler's result");
    }
  } else if (unfinished) Promise.all(unfinished).then(() => rest.release(), fail);
  else rest.release();
}

/** Errors a stream, because Warren has lost sight of a message's work. */
export function refuse(subscriber: Observer<never>, end: End, cause: string): void {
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
