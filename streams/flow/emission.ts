// The rule: Warren acknowledges only work that it saw end.
//
// An Emission is one synchronous call of subscriber.next(), from a source or a stage. Every link
// that the value passes reports to it, so afterwards it knows whether the value reached an end, or
// which stock operator dropped, replaced or kept it.
import { includesAll, isThenable, NONE } from "../support/values.ts";
import { canReach, deliveriesIn } from "./carried.ts";
import { Claim } from "./claim.ts";
import { currentCall } from "./handler_call.ts";
import { Lineage, type ResultPlace } from "./lineage.ts";
import type { Link } from "./link.ts";
import type { Settlement } from "./settlement.ts";
import { holdsWork, isWork } from "./unfinished.ts";
import { type Mistake, raiseUntracked } from "./untracked.ts";

/** Gives a value to a link's Subscriber. */
type Deliver = (value: unknown) => void;

let current: Emission | undefined;

/** The emission that the running code is part of. */
export function currentEmission(): Emission | undefined {
  return current;
}

/** The claim of the emission or the handler call that the running code is part of. */
export function enclosingClaim(): Claim | undefined {
  return current?.claim ?? currentCall()?.claim;
}

/** Runs code that must not be taken for part of the current emission, such as a handler. */
export function outsideEmission<T>(work: () => T): T {
  const outer = current;
  current = undefined;
  try {
    return work();
  } finally {
    current = outer;
  }
}

export class Emission {
  readonly ends: Link[];
  /** How many values have reached a stage or a callback. */
  arrivals = 0;
  /** What an operator or a callback threw. */
  thrown: { error: unknown } | undefined;
  /** Promises that reached a callback, or that it returned. */
  promises: PromiseLike<unknown>[] | undefined;
  /** The link that is being called, and the value that it got. */
  #link: Link | undefined;
  #value: unknown;
  /** Rises whenever the value gets further, so a link that leaves it unchanged stopped the value. */
  #steps = 0;
  /** The value that it began with. */
  #original: unknown;
  #mistake: Mistake | undefined;

  /** `result` is given if the value is a handler's result, and not a source's own. */
  constructor(readonly first: Link, readonly claim: Claim, readonly result?: ResultPlace) {
    this.ends = first.ends();
  }

  /** Emits a source's value, and ends the claim. */
  emitFromSource(value: unknown, deliver?: Deliver): void {
    const { claim, first } = this;
    this.#run(value, deliver);
    // A handler in one branch of share() must not acknowledge while a callback in another is at work.
    if (this.promises && claim.canPark && first.hasStage) releaseAfter(this.promises, claim.copy());
    if (this.thrown) claim.fail({ error: this.thrown.error, attempts: 1 });
    // An operator has lost the message, or the pipeline has ended in an error.
    else if (this.#mistake || (first.closed && first.failure)) claim.requeue(false);
    else claim.release();
    this.#raiseMistake();
  }

  /**
   * Emits a handler's result. If an operator or a callback throws, its deliveries are parked. If an
   * operator drops it or keeps it for later, they are requeued and the stream fails with UNTRACKED.
   * An `undefined` result need not arrive anywhere, unless a stage follows.
   */
  emitResult(value: unknown): void {
    const { claim, first } = this;
    this.#run(value);
    if (!claim.canPark || claim.insideHandler) return;
    if (this.thrown) return void claim.copy().fail({ error: this.thrown.error, attempts: 1 });
    const missed = this.#mistake || this.arrivals === 0;
    // A handler that returns nothing has ended the work, unless another stage follows.
    if (missed && (value !== undefined || first.hasStage || this.#mistake === "neverRun")) {
      claim.copy().requeue(false);
      this.#mistake ??= "dropped";
      return this.#raiseMistake();
    }
    if (this.promises) releaseAfter(this.promises, claim.copy());
  }

  /** For `consume().forEach(async …)`, where the callback calls `ack()` and nothing else would settle. */
  parkOnRejection(work: PromiseLike<unknown>): void {
    const { deliveries, insideHandler } = this.claim;
    if (this.result || insideHandler) return;
    work.then(undefined, (error) => deliveries.forEach((it) => it.fail({ error, attempts: 1 })));
  }

  /** Whether the stage at `link` is getting this emission's value, and not one from elsewhere. */
  feeds(link: Link): boolean {
    const callsObserver = !!this.#link && !this.#link.isStage && this.#link.kind !== "operator";
    return callsObserver || link.leadsTo(this.ends);
  }

  /** Whether `link` gets a message just as its source made it. */
  isStraightFromSource(link: Link): boolean {
    const { lineage, holds } = this.claim;
    return link === this.first && lineage === Lineage.SOURCE && !!holds[0].message;
  }

  noteThrow(error: unknown): void {
    this.thrown ??= { error };
  }

  /** Notes what a callback got and what it returned, either of which may be unfinished work. */
  noteReturn(given: unknown, returned: unknown): void {
    if (isThenable(given)) (this.promises ??= []).push(given);
    if (isThenable(returned)) (this.promises ??= []).push(returned);
    else if (this.result && isWork(returned)) this.#mistake = "neverRun";
  }

  /** Notes that a stage or a callback has taken the value. */
  arrive(): void {
    this.arrivals++;
    this.#steps++;
  }

  /**
   * Every Subscriber's `next` goes through this. There are three cases:
   *
   * 1. The value belongs to the current emission, as after `tap` or `map`. The step is recorded.
   * 2. It has deliveries that no emission holds, as after `delay` or `bufferTime`. A new one starts.
   * 3. It is neither, as when a `timer` fires. It is just passed on.
   */
  static passThrough(link: Link, value: unknown, deliver: Deliver): void {
    link.countValue();
    const onRoute = current && link.leadsTo(current.ends) ? current : undefined;
    const unchanged = onRoute && (value === onRoute.#value || onRoute.result);
    const deliveries = unchanged ? NONE : reappearingIn(value, link);
    if (deliveries.length === 0) {
      return onRoute ? onRoute.#visit(link, value, deliver) : deliver(value);
    }
    if (onRoute) onRoute.#steps++;
    Emission.#resume(link, value, deliver, deliveries);
  }

  /** An operator such as delay() or bufferTime() has let go of deliveries, which travel on from `link`. */
  static #resume(link: Link, value: unknown, deliver: Deliver, deliveries: Settlement[]): void {
    const claim = new Claim(deliveries, deliveries, { lineage: deliveries[0].reappear() });
    for (const delivery of deliveries) delivery.noteKept(undefined);
    const emission = new Emission(link, claim);
    emission.emitFromSource(value, () => emission.#visit(link, value, deliver));
  }

  #run(value: unknown, deliver?: Deliver): void {
    const outer = current;
    current = this;
    this.#value = this.#original = value;
    try {
      if (deliver) deliver(value);
      else this.first.subscriber.next(value);
    } finally {
      current = outer;
    }
  }

  #visit(link: Link, value: unknown, deliver: Deliver): void {
    const previous = this.#link;
    const previousValue = this.#value;
    this.#steps++;
    if (value !== previousValue && this.#replacesDelivery(link, value)) {
      this.#mistake = "replaced";
      return;
    }
    if (this.#missesStage(link)) {
      this.#mistake = "branchLeft";
      return;
    }
    if (link.closed) return;
    this.#link = link;
    this.#value = value;
    const next = link.isStage ? NONE : link.next();
    if (link.isStage) deliver(value);
    else if (next.length === 0) this.#visitCallback(link, value, deliver);
    else this.#visitOperator(link, next, value, deliver);
    this.#link = previous;
    this.#value = previousValue;
  }

  /** Whether a branch that has a stage has left, before this value came or on its way there. */
  #missesStage(link: Link): boolean {
    const hasLeft = link.closed ? link.hasStage && this.#isInBranch(link) : link.lacksStage?.();
    return !!hasLeft && this.claim.canPark && !this.claim.insideHandler;
  }

  #visitCallback(link: Link, value: unknown, deliver: Deliver): void {
    const { arrivals, claim, result } = this;
    if (!result) { for (const delivery of claim.deliveries) delivery.noteCallback(link); }
    // map(save) can make an Observable of a handler's result. A promise is waited for.
    else if (value !== this.#original && !isThenable(value) && holdsWork(value)) {
      this.#mistake = "neverRun";
    }
    deliver(value);
    if (link.kind === "observer" || (link.kind === "firstValue" && link.closed)) this.arrive();
    else if (this.arrivals === arrivals && result) this.#mistake = "hiddenEnd";
  }

  #visitOperator(link: Link, next: Link[], value: unknown, deliver: Deliver): void {
    const steps = this.#steps;
    link.feedOperator(next[0], deliver, value);
    if (this.#steps !== steps || this.thrown || !this.claim.canPark) return;
    if (link.mayEmitLater() && !link.closed) this.#keptBy(link, next[0]);
    // filter(), or takeWhile() as it ends. In a branch that is fine, since another may take it.
    else if (!this.#isInBranch(link) && this.#unclaimed().length > 0) this.#mistake = "dropped";
  }

  /**
   * The operator at `link` has kept the value for later. That is a mistake in `handle(f), delay(1)`,
   * and in one branch of `share()`. It is allowed in `concatMap(…), handle(f)`, and also in
   * `bufferCount(9), handle(f)`, where the prefetch must grow and a stall is reported later.
   */
  #keptBy(link: Link, output: Link): void {
    if (this.result) this.#mistake = "keptResult";
    else if (this.#isInBranch(link)) this.#mistake = "keptInBranch";
    else this.claim.deliveries.forEach((it) => it.noteKept(output, !link.hasInnerSubscriptions));
  }

  /** Whether a map() has just emitted `value` to `link`, in place of a delivery that is then lost. */
  #replacesDelivery(link: Link, value: unknown): boolean {
    const operator = this.#link;
    if (!operator || operator.mayEmitLater() || !operator.next().includes(link)) return false;
    const deliveries = this.#unclaimed();
    if (deliveries.length === 0 || this.#isInBranch(link)) return false;
    if (this.ends.every((end) => end.kind === "acknowledge")) return false;
    return !canReach(value, deliveries) && canReach(this.#value, deliveries);
  }

  #isInBranch(link: Link): boolean {
    return link.ends().length < this.ends.length;
  }

  /** The deliveries that only the rest of this pipeline can still acknowledge. */
  #unclaimed(): Settlement[] {
    return this.claim.deliveries.filter((it) => it.isUnclaimed);
  }

  #raiseMistake(): void {
    const { first } = this;
    const mistake = this.#mistake;
    if (mistake && !first.closed) outsideEmission(() => raiseUntracked(first, mistake));
  }
}

function releaseAfter(promises: PromiseLike<unknown>[], claim: Claim): void {
  Promise.all(promises).then(() => claim.release(), (error) => claim.fail({ error, attempts: 1 }));
}

/** The deliveries in `value` that are `link`'s to work on, unless an emission holds them already. */
function reappearingIn(value: unknown, link: Link): Settlement[] {
  const all = deliveriesIn(value);
  if (all.length === 0) return NONE;
  if (includesAll(enclosingClaim()?.holds ?? NONE, all)) return NONE;
  return all.filter((delivery) => delivery.belongsAt(link));
}
