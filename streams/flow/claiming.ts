// How sources and stages take part in emissions.
import { NONE, union } from "../support/values.ts";
import { deliveriesIn } from "./carried.ts";
import { Claim } from "./claim.ts";
import { currentEmission, Emission } from "./emission.ts";
import { currentCall } from "./handler_call.ts";
import type { Link } from "./link.ts";
import { Settlement } from "./settlement.ts";
import type { Hold } from "./window.ts";

/** Emits a source's value into the pipeline that begins at `first`. */
export function emit(first: Link, value: unknown, hold: Hold): void {
  const deliveries = hold instanceof Settlement ? hold.alone : NONE;
  const claim = new Claim(deliveries.length > 0 ? deliveries : [hold], deliveries);
  claim.path = ".";
  const emission = new Emission(first, claim);
  if (hold instanceof Settlement) {
    hold.ends = emission.ends;
    if (!emission.ends.some((end) => end.isStage)) hold.window.capacityUnknown = true;
  }
  emission.emitFromSource(value);
}

/** Claims a value that has reached the stage at `link`. */
export function claimAt(link: Link, value: unknown): Claim {
  const emission = currentEmission();
  const inValue = deliveriesIn(value);
  if (inValue.length > 0 && inValue.every((it) => it.settled)) inValue[0].source.warnOfLateUse();
  if (!emission?.feeds(link)) return claimInSidePipeline(inValue);

  emission.arrive();
  const outer = emission.claim;
  const holds = union(outer.holds, inValue);
  // If a batch's result is one of its deliveries, a later failure concerns only that delivery.
  const narrower = inValue.length > 0 && holds.length === outer.holds.length;
  const claim = new Claim(holds, narrower ? inValue : union(outer.deliveries, inValue));
  claim.toAcknowledge = inValue;
  claim.insideHandler = outer.insideHandler;
  claim.path = outer.path && `${outer.path}/${emission.result ?? ""}.${emission.arrivals}`;
  for (const delivery of inValue) delivery.claimed = true;
  // This stage is inside a mergeMap(), as after groupBy(), so more like it may be yet to come.
  if (link.isStage && !emission.ends.includes(link)) {
    for (const { window } of holds) window.capacityUnknown = true;
  }
  return claim;
}

/** For a stage that is fed from a `tap()`, or is part of a pipeline inside a handler. */
function claimInSidePipeline(inValue: Settlement[]): Claim {
  const outer = enclosingClaim();
  const insideHandler = inValue.some((it) => outer?.deliveries.includes(it)) &&
    (!currentEmission() || outer!.insideHandler);
  const claim = new Claim(holdsFor(inValue), insideHandler ? inValue : NONE);
  claim.insideHandler = insideHandler;
  if (insideHandler) claim.path = `#${inValue[0].reappearances++}`;
  return claim;
}

/**
 * Claims a value for a `publish()`, which only delays the acknowledgement of what is being handled.
 * A publisher that is fed by hand has no caller to reject, so its failure `parks` that instead.
 */
export function claimOnTheSide(value: unknown, { parks = false } = {}): Claim {
  const inValue = deliveriesIn(value);
  const atStake = inValue.length > 0 ? inValue : enclosingClaim()?.deliveries;
  const claim = new Claim(holdsFor(inValue), parks ? atStake : NONE);
  if (inValue.length > 0 && !inValue[0].claimed) claim.path = `#${inValue[0].reappearances++}`;
  return claim;
}

/** The claim of the emission or the handler call that the running code is part of. */
function enclosingClaim(): Claim | undefined {
  return currentEmission()?.claim ?? currentCall()?.claim;
}

function holdsFor(inValue: Settlement[]): Hold[] {
  const outer = enclosingClaim()?.holds ?? NONE;
  return union(outer, inValue).length === outer.length ? outer : inValue;
}
