// Everything that reaches into RxJS's internals, so as to see what stock operators do with a value.
//
// Each operator subscribes with a Subscriber whose `destination` is the next operator's. Following
// those leads to an End: a Warren stage, or the final observer. Every Subscriber on the way is made
// to note on the current Trail what passes it. A chain that isn't built as expected ends in an End
// at which nothing is ever seen to arrive, and what isn't seen to arrive is not acknowledged.
import { Observable, type Observer, Subject, Subscriber } from "../support/rx.ts";
import { isThenable } from "../support/values.ts";

/** What is read and replaced of a Subscriber. */
interface Link extends Observer<unknown> {
  closed?: boolean;
  destination?: Partial<Link> & { partialObserver?: Partial<Observer<unknown>> };
}

/** The input of a Warren handler or publisher, which takes over the values that reach it. */
export class Stage<T> extends Subscriber<T> {
  /** Where its own results go. */
  output: End | undefined;
}

/** What was seen of one value during its emission. */
export class Trail {
  static current: Trail | undefined;
  /** The end of the chain, and the ends of the branches behind it. */
  readonly ends: End[];
  /** How many values reached one of those. */
  arrivals = 0;
  /** The value that the final observer's callback has, while that is running. */
  observed: { value: unknown } | undefined;
  /** What an operator or a callback threw on the way. */
  thrown: { error: unknown } | undefined;
  /** Promises that reached the final observer, or that its callback returned. */
  unfinished: PromiseLike<unknown>[] | undefined;

  constructor(end: End) {
    this.ends = [end];
  }
}

/** Runs `work` as part of the given emission, or of none. */
export function during<T>(trail: Trail | undefined, work: () => T): T {
  const outer = Trail.current;
  Trail.current = trail;
  try {
    return work();
  } finally {
    Trail.current = outer;
  }
}

/** One value's stay in one stock operator. */
export interface Visit {
  readonly link: unknown;
  readonly value: unknown;
  /** Whether the operator passed the same value on, as `tap` does. */
  wentOn: boolean;
}

let visit: Visit | undefined;

export function currentVisit(): Visit | undefined {
  return visit;
}

const ends = new WeakMap<object, End>();

/** The end of the chain that begins at `subscriber`. Ask while the subscriber is still open. */
export function endOf(subscriber: Observer<never>): End {
  const link = subscriber as Link;
  const known = ends.get(link);
  if (known) return known;
  const last = link instanceof Stage || !link.destination || !("destination" in link.destination) ||
    link.destination instanceof Subject;
  const end = last ? new End(link) : endOf(link.destination as Link);
  ends.set(link, end);
  const { next, error } = link;
  link.next = (value) => {
    const outer = visit;
    if ((outer?.link as Link)?.destination === link && outer!.value === value) {
      outer!.wentOn = !(last && end.idle);
    }
    if (last) return end.receive(value, next);
    visit = { link, value, wentOn: false };
    try {
      next.call(link, value);
    } finally {
      visit = outer;
    }
  };
  link.error = (thrown) => {
    if (Trail.current?.ends.includes(end)) Trail.current.thrown ??= { error: thrown };
    if (last && !link.closed) end.error ??= { error: thrown };
    error.call(link, thrown);
  };
  return end;
}

/** A callback that only hands its value over, as that of `share()` does, however it is minified. */
const HANDS_OVER = /^(?:function\s*)?\(?(\w+)\)?\s*(?:=>|\{\s*return)\s*\w+\.next\(\1\)[;\s}]*$/;

/** Where a chain of stock operators ends. */
export class End {
  /** The error that ended the stream here. */
  error: { error: unknown } | undefined;
  /** Whether a stock operator on the way here has ever kept or dropped a value. */
  leaky = false;
  /** Whether it has been told that a result didn't arrive. */
  warned = false;
  /** Whether it is a `subscribe()` with no callback. */
  readonly idle: boolean = false;
  #link: Link;
  /** The Subject of a `share()` or the like: `null` if there is none, undefined until that is known. */
  #subject: Subject<unknown> | null | undefined = null;
  #branches: End[] = [];
  #isForEach = false;
  #completed = false;

  constructor(link: Link) {
    this.#link = link;
    const { destination } = link;
    const observer = destination?.partialObserver ?? destination;
    if (observer instanceof Subject) this.#subject = observer;
    else if (observer && !(link instanceof Stage)) {
      this.idle = !observer.next;
      this.#isForEach = `${observer.next}` === forEachCallback();
      if (HANDS_OVER.test(`${observer.next}`)) this.#subject = undefined;
      if (destination!.partialObserver) destination!.partialObserver = this.#watched(observer);
    }
  }

  /** Whether a Warren stage is known to get what arrives here. */
  get hasStage(): boolean {
    return this.#link instanceof Stage || this.#branches.some((it) => it.#link instanceof Stage);
  }

  /** Whether one might, since a `share()` shows its branches only when its first value arrives. */
  get mayHaveStage(): boolean {
    return this.hasStage || (this.#subject !== null && this.#branches.length === 0);
  }

  /** This end, and those of the stages that follow. */
  get onward(): End[] {
    const next = (this.#link as Partial<Stage<unknown>>).output;
    return next ? [this, ...next.onward] : [this];
  }

  /** The error that ended the stream here or further on. */
  get failure(): { error: unknown } | undefined {
    return [this, ...this.#branches].flatMap((it) => it.onward).find((it) => it.error)?.error;
  }

  /** Errors the stream here, past any `retry()` on the way. */
  fail(error: unknown): void {
    during(undefined, () => this.#link.error(error));
  }

  /** Passes a value to the stage or the final observer. */
  receive(value: unknown, next: (value: unknown) => void): void {
    const link = this.#link;
    const trail = Trail.current;
    // A callback that passes its value on to a stage makes that stage one of its branches.
    const handedOver = link instanceof Stage && trail?.observed && trail.observed.value === value;
    if (handedOver) trail.ends.push(this);
    if (link.closed || !trail?.ends.includes(this)) return next.call(link, value);
    if (link instanceof Stage) {
      trail.arrivals++;
      return next.call(link, value);
    }
    // Once a branch with work to do has died, the others must not go on acknowledging without it.
    const dead = this.#branches.find((it) => it.hasStage && it.failure);
    if (dead) return this.fail(dead.failure!.error);
    const { observed } = trail;
    if (this.#subject === undefined) this.#lookForSubject(trail, value, next);
    else {
      if (link.destination) this.#enter(trail, value);
      next.call(link, value);
    }
    trail.observed = observed;
    // forEach() keeps the error to itself, and leaves for no other reason.
    if (this.#isForEach && link.closed && !this.error && !this.#completed) {
      this.error = trail.thrown ??= { error: new Error("The callback of forEach() threw.") };
    }
  }

  /** With branches behind it, a value has arrived only when it has reached the end of one. */
  #enter(trail: Trail, value: unknown): void {
    if (this.#subject) this.#branches = this.#subject.observers.map(endOf);
    if (this.#branches.length > 0) return void trail.ends.push(...this.#branches);
    trail.arrivals++;
    trail.observed = { value };
    if (isThenable(value)) (trail.unfinished ??= []).push(value);
  }

  /** `share()` keeps its Subject in a closure, so the way to find it is to see who gets the value. */
  #lookForSubject(trail: Trail, value: unknown, next: (value: unknown) => void): void {
    const { prototype } = Subject;
    const original = prototype.next;
    const meet = (subject: Subject<unknown> | null) => {
      if (this.#subject !== undefined) return;
      prototype.next = original;
      this.#subject = subject;
      this.#enter(trail, value);
    };
    prototype.next = function (passed) {
      meet(this);
      original.call(this, passed);
    };
    trail.observed = { value };
    try {
      next.call(this.#link, value);
    } finally {
      meet(null);
    }
  }

  /** RxJS hides from the source what a callback throws or returns, so that is noted first. */
  #watched(observer: Partial<Observer<unknown>>): Partial<Observer<unknown>> {
    return {
      next: (value) => {
        const trail = Trail.current?.ends.includes(this) ? Trail.current : undefined;
        try {
          const returned: unknown = observer.next?.(value);
          if (trail && isThenable(returned)) (trail.unfinished ??= []).push(returned);
        } catch (error) {
          if (trail) trail.thrown ??= { error };
          throw error;
        }
      },
      error: observer.error && ((error) => observer.error!(error)),
      complete: () => {
        this.#completed = true;
        observer.complete?.();
      },
    };
  }
}

let sample: string | undefined;

/** The source text of the callback that `forEach()` subscribes with. */
function forEachCallback(): string {
  if (sample === undefined) {
    new Observable((subscriber) => {
      sample = `${(subscriber as unknown as Link).destination?.partialObserver?.next}`;
    }).forEach(() => {});
  }
  return sample!;
}
