// A pipeline as Warren sees it. Each RxJS Subscriber in it is a Link, which knows the next ones:
//
//   source ─▶ map ─▶ share ─┬▶ tap ─▶ handle     a stage: a Warren handler, publisher or loop
//                           └▶ subscribe(fn)     a callback of the program's
//
// Stages and callbacks are the "ends". Everything before them is a stock operator.
import type { Subscriber } from "../support/rx.ts";
import { NONE } from "../support/values.ts";

export class Link {
  /** The links that it passes values to. For a stage, that is where its results go. */
  next: () => Link[] = () => NONE;
  /** Whether it can emit a value later, as `delay` can. `map` and `filter` answer at once or never. */
  mayEmitLater: () => boolean = () => true;
  /** Whether it is the input of a Warren stage, which takes over the values that reach it. */
  isStage = false;
  /** Whether it is the input of `acknowledge()`, which needs no `Delivery` in its value. */
  isAcknowledge = false;
  /** Whether it calls an Observer, whose code may hand the value to any stage. */
  callsObserver = false;
  /** Whether that Observer may belong to an operator, so that the true end is out of sight. */
  hidesEnd = false;
  /** Whether unsubscribing on a value, as `firstValueFrom` does, counts as that value's arrival. */
  unsubscribeMeansDone = false;
  /** Whether it has subscribed to something for a value, as `concatMap` does and `bufferCount` doesn't. */
  hasInnerSubscriptions = false;
  /** How many links have been made that lead straight to it. */
  inputs = 0;
  /** How many values it has got. */
  received = 0;
  /** The error that ended the stream here, if this is an end. */
  endedWith: { error: unknown } | undefined;
  /** Whether it is the last link of a pipeline that has had an `UNTRACKED` error. */
  hadUntrackedError = false;
  #itself = [this];
  #walking = false;

  constructor(readonly subscriber: Subscriber<unknown>) {}

  get closed(): boolean {
    return this.subscriber.closed;
  }

  /** Calls `listener` when the link has closed. Gives a way to stop that. */
  onClose(listener: () => void): () => void {
    this.subscriber.add(listener);
    return () => this.subscriber.remove(listener);
  }

  /** The end of each branch that begins here. An end that two branches share is listed twice. */
  ends(): Link[] {
    const next = this.isStage ? NONE : this.next();
    if (next.length === 0) return this.#itself;
    // A pipeline can feed itself through a Subject.
    if (this.#walking) return NONE;
    this.#walking = true;
    const ends = next.length === 1 ? next[0].ends() : next.flatMap((link) => link.ends());
    this.#walking = false;
    return ends;
  }

  /** This link and all that follow it, also behind stages. */
  downstream(): Link[] {
    const found = new Set<Link>([this]);
    for (const link of found) link.next().forEach((next) => found.add(next));
    return [...found];
  }

  /** Whether a value that enters here is on its way to one of `ends`. */
  leadsTo(ends: Link[]): boolean {
    if (ends[0] === this || ends.includes(this.ends()[0])) return true;
    return this.downstream().some((link) => ends.includes(link));
  }

  get hasStage(): boolean {
    return this.ends().some((end) => end.isStage);
  }

  /** The error that ended the stream here or further on. */
  get failure(): { error: unknown } | undefined {
    return this.downstream().find((link) => link.endedWith)?.endedWith;
  }
}

/** The subscribers that one subscription of an operator emits to. `share()` has several. */
export class Branches {
  /** Whether an Observer has been taken to emit to them. */
  inUse = false;
  #links: Link[] = [];

  add(link: Link): this {
    this.#links = [...this.#links.filter((it) => !it.closed), link];
    return this;
  }

  /**
   * The branches that are open or have failed. If all have unsubscribed, as they can with `shareReplay`,
   * the closed links stay. With none, the operator would look like a final callback, and what it gets
   * would be acknowledged.
   */
  readonly links = (): Link[] => {
    if (!this.#links.some((link) => link.closed)) return this.#links;
    const remaining = this.#links.filter((link) => !link.closed || link.failure);
    return remaining.length > 0 ? this.#links = remaining : this.#links;
  };
}
