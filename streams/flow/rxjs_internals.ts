// Everything that reads RxJS's internals. It makes a Link of each Subscriber, and has that one
// Subscriber's `next` and `error` report to the current Emission.
//
// A Subscriber that isn't built as expected becomes an "unknownObserver". Nothing is seen to
// arrive there, so the pipeline fails with UNTRACKED, and no message is acknowledged.
import { isObservable, type Observable, type Observer, Subscriber } from "../support/rx.ts";
import { NONE } from "../support/values.ts";
import { Branches } from "./branches.ts";
import { currentEmission, Emission } from "./emission.ts";
import { Link, type LinkTraits } from "./link.ts";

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
  const { destination } = internals;
  if (!isSubscriber(destination)) return linkOfObserver(internals, given);
  const next = [linkOf(destination)];
  const mayEmitLater = () => internals._complete !== Object.getPrototypeOf(internals)._complete;
  return watch(internals, { kind: "operator", next: () => next, mayEmitLater });
}

/** Makes `subscriber` the input of a stage whose results go to `output`. */
export function stageLink(
  subscriber: Observer<never>,
  output?: Link,
  traits?: Partial<LinkTraits>,
): Link {
  const next = output ? [output] : NONE;
  return watch(subscriber as Internals, { kind: "stage", next: () => next, ...traits });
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

function watch(subscriber: Internals, traits: LinkTraits): Link {
  const link = subscriber[LINK] = new Link(subscriber as unknown as Subscriber<unknown>, traits);
  const [next, error, add] = [subscriber.next.bind(subscriber), subscriber.error, subscriber.add];
  subscriber.next = (value) => {
    // A value can come while an operator is subscribing. What it sets off isn't that operator's.
    if (subscribingFor) onBehalfOf(undefined, () => Emission.passThrough(link, value, next));
    else Emission.passThrough(link, value, next);
  };
  subscriber.error = (thrown) => {
    const emission = currentEmission();
    if (emission && link.leadsTo(emission.ends)) emission.noteThrow(thrown);
    link.noteError(thrown);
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
function linkOfObserver(subscriber: Internals, given: string | undefined): Link {
  const { destination } = subscriber;
  const observer = destination?.partialObserver ?? destination;
  if (isObservable(observer)) return watch(subscriber, subjectTraits(observer));
  if (!destination?.partialObserver) {
    return watch(subscriber, { kind: "unknownObserver", next: () => NONE });
  }
  // share(), or an operator that is written as new Observable((out) => source.subscribe({ … })).
  subscribingFor?.use();
  const traits: LinkTraits = subscribingFor
    ? { kind: "observer", next: subscribingFor.links, lacksStage: subscribingFor.lacksStage }
    : callbackTraits(subscriber, given);
  const link = watch(subscriber, traits);
  watchCallback(link, destination);
  return link;
}

/** For a Subject, as in connect() or subscribe(subject). */
function subjectTraits(subject: object): LinkTraits {
  const branches = new Branches();
  const next = () => (subject as { observers?: Observer<never>[] }).observers?.map(toLink) ?? NONE;
  const toLink = (observer: Observer<never>) => linkOf(observer);
  const lacksStage = () => {
    for (const link of next()) branches.add(link);
    return branches.lacksStage();
  };
  return { kind: "observer", next, lacksStage };
}

function callbackTraits(subscriber: Internals, given: string | undefined): LinkTraits {
  // After merge(), an operator returns this Subscriber as its teardown, so `_parentage` is the
  // Subscriber that it emits to.
  const next = () => isSubscriber(subscriber._parentage) ? [linkOf(subscriber._parentage)] : NONE;
  // share() and RxJS's own forEach() look like any Observer that has a `complete`.
  const isKnown = given === "callbacks" || !subscriber.destination!.partialObserver!.complete;
  if (isKnown) return { kind: "observer", next };
  return { kind: given === "subscriber" ? "firstValue" : "unknownObserver", next };
}

/** RxJS hides from a source what a callback throws or returns, so this notes it on the emission. */
function watchCallback(link: Link, wrapper: NonNullable<Internals["destination"]>): void {
  const observer = wrapper.partialObserver!;
  const next = (value: unknown) => {
    const emission = currentEmission();
    if (!emission || !link.leadsTo(emission.ends)) return observer.next?.(value);
    try {
      emission.noteReturn(value, observer.next?.(value));
    } catch (error) {
      emission.noteThrow(error);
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
