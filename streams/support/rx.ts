// The parts of RxJS that Warren uses. Loading its index would take longer than all the rest of a
// script's start. The types are aliased because `deno doc` takes those of npm packages for private.
import type * as rx from "npm:rxjs@^7.5.4";
import { Observable as ObservableClass } from "npm:rxjs@^7.5.4/internal/Observable";
import { timeoutProvider } from "npm:rxjs@^7.5.4/internal/scheduler/timeoutProvider";

export { Subject } from "npm:rxjs@^7.5.4/internal/Subject";
export { Subscriber } from "npm:rxjs@^7.5.4/internal/Subscriber";
export { isObservable } from "npm:rxjs@^7.5.4/internal/util/isObservable";

/** @internal */
export const Observable: typeof rx.Observable = ObservableClass;
/** @internal */
export type Observable<T> = rx.Observable<T>;
/** @internal */
export type Observer<T> = rx.Observer<T>;
/** @internal */
export type Operator<T, R> = rx.Operator<T, R>;
/** @internal */
export type OperatorFunction<T, R> = rx.OperatorFunction<T, R>;
/** @internal */
export type Subscription = rx.Subscription;

/** Calls `work` after `ms`, in a TestScheduler's time if one is running. Gives a way to cancel. */
export function later(ms: number, work: () => void): () => void {
  const timer = timeoutProvider.setTimeout(work, ms);
  return () => timeoutProvider.clearTimeout(timer);
}
