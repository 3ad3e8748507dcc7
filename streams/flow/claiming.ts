// How sources and stages take part in emissions.
import { includesAll, NONE, union } from "../support/values.ts";
import { deliveriesIn } from "./carried.ts";
import { Claim } from "./claim.ts";
import { currentEmission, Emission, enclosingClaim } from "./emission.ts";
import { Lineage } from "./lineage.ts";
import type { Link } from "./link.ts";
import { Settlement } from "./settlement.ts";
import type { Hold } from "./window.ts";

/** Emits a source's value into the pipeline that begins at `first`. */
export function emit(first: Link, value: unknown, hold: Hold): void {
  const deliveries = hold instanceof Settlement ? hold.asArray : NONE;
  const holds = deliveries.length > 0 ? deliveries : [hold];
  const emission = new Emission(first, new Claim(holds, deliveries, { lineage: Lineage.SOURCE }));
  if (hold instanceof Settlement) hold.noteEmitted(emission.ends);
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
  const claim = new Claim(holds, narrower ? inValue : union(outer.deliveries, inValue), {
    toAcknowledge: inValue,
    insideHandler: outer.insideHandler,
    lineage: outer.lineage?.atStage(emission.result, emission.arrivals),
  });
  for (const delivery of inValue) delivery.noteStage();
  // This stage is inside a mergeMap(), as after groupBy(), so more like it may be yet to come.
  if (link.isStage && !emission.ends.includes(link)) {
    for (const { window } of holds) window.noteBypass();
  }
  return claim;
}

/** For a stage that is fed from a `tap()`, or is part of a pipeline inside a handler. */
function claimInOtherPipeline(inValue: Settlement[]): Claim {
  const outer = enclosingClaim();
  const insideHandler = inValue.some((it) => outer?.deliveries.includes(it)) &&
    (!currentEmission() || outer!.insideHandler);
  if (!insideHandler) return new Claim(holdsFor(inValue));
  return new Claim(holdsFor(inValue), inValue, { insideHandler, lineage: inValue[0].reappear() });
}

/**
 * Claims a value for `publish()`, so that the message which is being handled isn't acknowledged before
 * the confirm. With `parks`, as for `tap(publisher)`, a failed publish parks that message, since there
 * is no promise to reject.
 */
export function claimForPublish(value: unknown, { parks = false } = {}): Claim {
  const inValue = deliveriesIn(value);
  const atStake = inValue.length > 0 ? inValue : enclosingClaim()?.deliveries;
  const lineage = inValue.length > 0 && !inValue[0].reachedStage
    ? inValue[0].reappear()
    : undefined;
  return new Claim(holdsFor(inValue), parks ? atStake : NONE, { lineage });
}

function holdsFor(inValue: Settlement[]): Hold[] {
  const outer = enclosingClaim()?.holds ?? NONE;
  return includesAll(outer, inValue) ? outer : inValue;
}
