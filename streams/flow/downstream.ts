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
  /** How often a value other than a promise went from one operator to the next. */
  steps = 0;
  /** Whether the final observer's callback is running. */
  atObserver = false;
  /** What an operator or a callback threw on the way. */
  thrown: { error: unknown } | undefined;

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

const ends = new WeakMap<object, End>();

/** The end of the chain that begins at `subscriber`. Ask while the subscriber is still open. */
export function endOf(subscriber: Observer<never>): End {
  const link = subscriber as Link;
  let end = ends.get(link);
  if (end) return end;
  const last = link instanceof Stage || !link.destination || !("destination" in link.destination) ||
    link.destination instanceof Subject;
  const found = end = last ? new End(link) : endOf(link.destination as Link);
  ends.set(link, end);
  const { next, error } = link;
  link.next = (value) => {
    const trail = Trail.current;
    if (!trail?.ends.includes(found)) return next.call(link, value);
    if (last) return found.receive(trail, value, next);
    if (!isThenable(value)) trail.steps++;
    next.call(link, value);
  };
  link.error = (thrown) => {
    if (Trail.current?.ends.includes(found)) Trail.current.thrown ??= { error: thrown };
    if (last && !link.closed) found.error ??= { error: thrown };
    error.call(link, thrown);
  };
  return end;
}

/** Where a chain of stock operators ends. */
export class End {
  /** The error that ended the stream here. */
  error: { error: unknown } | undefined;
  /** Whether a stock operator on the way here has ever kept or dropped a value. */
  leaky = false;
  /** Whether it has been told that a result didn't arrive. */
  warned = false;
  #link: Link;
  /** The Subject of a `share()` or the like. It is `null` once it is known that there is none. */
  #subject: Subject<unknown> | null | undefined;
  #branches: End[] = [];
  #isForEach = false;
  /** Whether it is a `subscribe()` with no callback. */
  #idle = false;
  #completed = false;

  constructor(link: Link) {
    this.#link = link;
    const { destination } = link;
    const observer = destination?.partialObserver ?? destination;
    if (link instanceof Stage || !observer) this.#subject = null;
    else if (observer instanceof Subject) this.#subject = observer;
    else {
      this.#idle = !observer.next;
      this.#isForEach = `${observer.next}` === forEachCallback();
      if (this.#idle || this.#isForEach) this.#subject = null;
      if (destination!.partialObserver) destination!.partialObserver = this.#watched(observer);
    }
  }

  /** Whether a Warren stage is known to get what arrives here. */
  get hasStage(): boolean {
    return this.#link instanceof Stage || this.#branches.some((it) => it.#link instanceof Stage);
  }

  /** Whether one might, since a `share()` shows only when its first value arrives. */
  get mayHaveStage(): boolean {
    return this.hasStage || this.#subject === undefined;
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
    this.#link.error(error);
  }

  /** Passes on a value that came during `trail`'s emission. */
  receive(trail: Trail, value: unknown, next: (value: unknown) => void): void {
    const link = this.#link;
    if (link.closed) return;
    if (!this.#idle && !isThenable(value)) trail.steps++;
    if (link instanceof Stage) {
      trail.arrivals++;
      return next.call(link, value);
    }
    // Once a branch with work to do has died, the others must not go on acknowledging without it.
    const dead = this.#branches.find((it) => it.hasStage && it.failure);
    if (dead) return during(undefined, () => this.fail(dead.failure!.error));
    const { atObserver } = trail;
    trail.atObserver = true;
    if (this.#subject === undefined) this.#lookForSubject(trail, value, next);
    else {
      if (link.destination) this.#enter(trail);
      next.call(link, value);
    }
    trail.atObserver = atObserver;
    // forEach() keeps the error to itself, and leaves for no other reason.
    if (this.#isForEach && link.closed && !this.error && !this.#completed) {
      this.error = trail.thrown ??= { error: new Error("The callback of forEach() threw.") };
    }
  }

  /** With branches behind it, a value has arrived only when it has reached the end of one. */
  #enter(trail: Trail): void {
    if (this.#subject) this.#branches = this.#subject.observers.map(endOf);
    trail.atObserver = this.#branches.length === 0;
    if (trail.atObserver) trail.arrivals++;
    else trail.ends.push(...this.#branches);
  }

  /** `share()` keeps its Subject in a closure, so the way to find it is to see who gets the value. */
  #lookForSubject(trail: Trail, value: unknown, next: (value: unknown) => void): void {
    const { prototype } = Subject;
    const original = prototype.next;
    const meet = (subject: Subject<unknown> | null) => {
      if (this.#subject !== undefined) return;
      prototype.next = original;
      this.#subject = subject;
      this.#enter(trail);
    };
    prototype.next = function (passed) {
      meet(Object.is(passed, value) ? this : null);
      original.call(this, passed);
    };
    try {
      next.call(this.#link, value);
    } finally {
      meet(null);
    }
  }

  /** RxJS hides a callback's throw from the source, so it is noted before RxJS catches it. */
  #watched(observer: Partial<Observer<unknown>>): Partial<Observer<unknown>> {
    return {
      next: (value) => {
        try {
          observer.next?.(value);
        } catch (error) {
          if (Trail.current?.ends.includes(this)) Trail.current.thrown ??= { error };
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
