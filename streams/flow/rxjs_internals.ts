// Everything that reads RxJS's internals. It makes a Link of each Subscriber, and has that one
// Subscriber's `next` and `error` report to the current Emission.
//
// A Subscriber that isn't built as expected becomes a link that hides its end. Nothing is seen to
// arrive there, so the pipeline fails with UNTRACKED, and no message is acknowledged.
import { isObservable, type Observable, type Observer, Subscriber } from "../support/rx.ts";
import { isThenable, NONE } from "../support/values.ts";
import { currentEmission, Emission } from "./emission.ts";
import { Branches, Link } from "./link.ts";

const LINK = Symbol("link");

/** The parts of a Subscriber that are used here. */
interface Internals extends Observer<unknown> {
  [LINK]?: Link;
  closed: boolean;
  add(teardown: unknown): void;
  /** The next operator's Subscriber, or what wraps the Observer that was given to `subscribe()`. */
  destination?: { partialObserver?: Partial<Observer<unknown>> } | null;
  /** An operator replaces this if it has something left to emit when its source completes. */
  _complete?: unknown;
  /** The Subscription that this one has been added to. */
  _parentage?: unknown;
}

/** While an operator subscribes to its source, the subscribers that it will emit to. */
let subscribingFor: Branches | undefined;

/** Runs `work` so that an Observer which it subscribes is known to lead to `branches`. */
export function onBehalfOf<T>(branches: Branches | undefined, work: () => T): T {
  const outer = subscribingFor;
  subscribingFor = branches;
  try {
    return work();
  } finally {
    subscribingFor = outer;
  }
}

/** It doesn't use `instanceof`, since the Subscriber may be from another copy of RxJS. */
export function isSubscriber(value: unknown): value is Subscriber<unknown> {
  const candidate = value as Partial<Subscriber<unknown>> | null | undefined;
  return !!candidate?.next && !!candidate.add && !!candidate.unsubscribe;
}

/**
 * The link of a Subscriber, which must still be open the first time. `given` tells what was passed to
 * the `subscribe()` of a TrackedObservable: callbacks, or this very Subscriber.
 */
export function linkOf(subscriber: Observer<never>, given?: "callbacks" | "subscriber"): Link {
  const internals = subscriber as Internals;
  if (internals[LINK]) return internals[LINK];
  const link = watch(internals);
  const { destination } = internals;
  if (isSubscriber(destination)) {
    const next = [linkOf(destination)];
    next[0].inputs++;
    link.next = () => next;
    link.mayEmitLater = () => internals._complete !== Object.getPrototypeOf(internals)._complete;
  } else {
    describeObserver(link, internals, given);
  }
  return link;
}

/** Makes `subscriber` the input of a stage whose results go to `output`. */
export function stageLink(subscriber: Observer<never>, output?: Link): Link {
  const link = watch(subscriber as Internals);
  const next = output ? [output] : NONE;
  link.isStage = true;
  link.next = () => next;
  return link;
}

const stagesByRoot = new WeakMap<object, Branches>();

/**
 * Subscribes a Warren operator to its source. After merge(), `pipe` is RxJS's own, so a share() in it
 * goes unseen. Its branches are then taken to be all Warren operators that are piped from that root.
 */
export function subscribeLink(source: Observable<unknown>, link: Link): void {
  let root = source;
  while (root.source) root = root.source;
  const branches = (stagesByRoot.get(root) ?? new Branches()).add(link);
  stagesByRoot.set(root, branches);
  onBehalfOf(branches, () => source.subscribe(link.subscriber));
}

function watch(subscriber: Internals): Link {
  const link = subscriber[LINK] = new Link(subscriber as unknown as Subscriber<unknown>);
  const [next, error, add] = [subscriber.next.bind(subscriber), subscriber.error, subscriber.add];
  subscriber.next = (value) => {
    // A value can come while an operator is subscribing. What it sets off isn't that operator's.
    if (subscribingFor) onBehalfOf(undefined, () => Emission.passThrough(link, value, next));
    else Emission.passThrough(link, value, next);
  };
  subscriber.error = (thrown) => {
    const emission = currentEmission();
    if (emission && link.leadsTo(emission.ends)) emission.thrown ??= { error: thrown };
    if (!link.closed && link.ends()[0] === link) link.endedWith = { error: thrown };
    error.call(subscriber, thrown);
  };
  // An operator's Subscriber adds itself to its destination, so this finds the links upstream.
  subscriber.add = (teardown) => {
    if ((teardown as Internals | undefined)?.destination === subscriber) {
      linkOf(teardown as Internals);
    }
    add.call(subscriber, teardown);
  };
  return link;
}

/** Works out what follows a Subscriber that calls an Observer, and not another Subscriber. */
function describeObserver(link: Link, subscriber: Internals, given: string | undefined): void {
  const { destination } = subscriber;
  const observer = destination?.partialObserver ?? destination;
  link.callsObserver = true;
  if (isObservable(observer)) {
    // A Subject, as in connect() or subscribe(subject).
    const subject = observer as { observers?: Observer<never>[] | null };
    link.next = () => subject.observers?.map((it) => linkOf(it)) ?? NONE;
  } else if (!destination?.partialObserver) {
    link.hidesEnd = true;
  } else if (subscribingFor) {
    // share(), or an operator that is written as new Observable((out) => source.subscribe({ … })).
    subscribingFor.inUse = true;
    link.next = subscribingFor.links;
    watchCallback(link, destination);
  } else {
    // After merge(), such an operator returns this Subscriber as its teardown, so `_parentage` is the
    // Subscriber that it emits to.
    link.next = () => isSubscriber(subscriber._parentage) ? [linkOf(subscriber._parentage)] : NONE;
    // share() and RxJS's own forEach() look like any Observer that has a `complete`.
    link.hidesEnd = given !== "callbacks" && !!destination.partialObserver.complete;
    link.unsubscribeMeansDone = given === "subscriber";
    watchCallback(link, destination);
  }
}

/** RxJS hides from a source what a callback throws or returns, so this notes it on the emission. */
function watchCallback(link: Link, wrapper: NonNullable<Internals["destination"]>): void {
  const observer = wrapper.partialObserver!;
  const next = (value: unknown) => {
    const emission = currentEmission();
    if (!emission || !link.leadsTo(emission.ends)) return observer.next?.(value);
    try {
      const returned: unknown = observer.next?.(value);
      if (isThenable(value)) (emission.promises ??= []).push(value);
      if (isThenable(returned)) (emission.promises ??= []).push(returned);
    } catch (error) {
      emission.thrown ??= { error };
      throw error;
    }
  };
  const error = observer.error?.bind(observer);
  wrapper.partialObserver = { next, error, complete: () => observer.complete?.() };
}

/** The Subscriber that RxJS's `subscribe()` would make of its arguments. */
export function subscriberFor(...callbacks: unknown[]): Subscriber<unknown> {
  return Subscriber.create(...callbacks as []);
}
