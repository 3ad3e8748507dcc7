// How sources and stages take part in emissions.
import { includesAll, NONE, union } from "../support/values.ts";
import { deliveriesIn } from "./carried.ts";
import { Claim } from "./claim.ts";
import { currentEmission, Emission, enclosingClaim } from "./emission.ts";
import type { Link } from "./link.ts";
import { Settlement } from "./settlement.ts";
import type { Hold } from "./window.ts";

/** Emits a source's value into the pipeline that begins at `first`. */
export function emit(first: Link, value: unknown, hold: Hold): void {
  const deliveries = hold instanceof Settlement ? hold.asArray : NONE;
  const claim = new Claim(deliveries.length > 0 ? deliveries : [hold], deliveries);
  claim.idPath = ".";
  const emission = new Emission(first, claim);
  if (hold instanceof Settlement) {
    hold.ends = emission.ends;
    if (!emission.ends.some((end) => end.isStage)) hold.window.bypassesHandlers = true;
  }
  emission.emitFromSource(value);
}

/** Claims a value that has reached the stage at `link`. */
export function claimAt(link: Link, value: unknown): Claim {
  const emission = currentEmission();
  const inValue = deliveriesIn(value);
  if (inValue.length > 0 && inValue.every((it) => it.settled)) inValue[0].source.warnOfLateUse();
  if (!emission?.feeds(link)) return claimInOtherPipeline(inValue);

  emission.arrive();
  const outer = emission.claim;
  const holds = union(outer.holds, inValue);
  // If a batch's result is one of its deliveries, a later failure concerns only that delivery.
  const narrower = inValue.length > 0 && holds.length === outer.holds.length;
  const claim = new Claim(holds, narrower ? inValue : union(outer.deliveries, inValue));
  claim.toAcknowledge = inValue;
  claim.insideHandler = outer.insideHandler;
  claim.idPath = outer.idPath &&
    `${outer.idPath}/${emission.resultIndex ?? ""}.${emission.arrivals}`;
  for (const delivery of inValue) delivery.claimed = true;
  // This stage is inside a mergeMap(), as after groupBy(), so more like it may be yet to come.
  if (link.isStage && !emission.ends.includes(link)) {
    for (const { window } of holds) window.bypassesHandlers = true;
  }
  return claim;
}

/** For a stage that is fed from a `tap()`, or is part of a pipeline inside a handler. */
function claimInOtherPipeline(inValue: Settlement[]): Claim {
  const outer = enclosingClaim();
  const insideHandler = inValue.some((it) => outer?.deliveries.includes(it)) &&
    (!currentEmission() || outer!.insideHandler);
  const claim = new Claim(holdsFor(inValue), insideHandler ? inValue : NONE);
  claim.insideHandler = insideHandler;
  if (insideHandler) claim.idPath = inValue[0].nextIdPath();
  return claim;
}

/**
 * Claims a value for `publish()`, so that the message which is being handled isn't acknowledged before
 * the confirm. With `parks`, as for `tap(publisher)`, a failed publish parks that message, since there
 * is no promise to reject.
 */
export function claimForPublish(value: unknown, { parks = false } = {}): Claim {
  const inValue = deliveriesIn(value);
  const atStake = inValue.length > 0 ? inValue : enclosingClaim()?.deliveries;
  const claim = new Claim(holdsFor(inValue), parks ? atStake : NONE);
  if (inValue.length > 0 && !inValue[0].claimed) claim.idPath = inValue[0].nextIdPath();
  return claim;
}

function holdsFor(inValue: Settlement[]): Hold[] {
  const outer = enclosingClaim()?.holds ?? NONE;
  return includesAll(outer, inValue) ? outer : inValue;
}
