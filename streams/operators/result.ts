// A handler's result may itself be unfinished work. This brings each form of that to one of three:
// a finished value, a promise, or an Observable.
import { holdsWork, isIterator } from "../flow/unfinished.ts";
import type { NoResult } from "../message/message.ts";
import { isObservable, type Observable } from "../support/rx.ts";
import { isPlainObject, isThenable } from "../support/values.ts";
import { pull } from "./pull.ts";

/** What a handler's result emits: itself, a promise's value, or an Observable's or iterator's. */
export type Emitted<R> = Awaited<R> extends infer V ? V extends Observable<infer U> ? Finished<U>
  : V extends NoResult ? never
  : V extends IterableIterator<infer U> | AsyncIterable<infer U> ? Finished<U>
  : Finished<V>
  : never;

/** A value once its promises, and those in its arrays and objects, have been waited for. */
export type Finished<V, Depth extends 0[] = []> = V extends PromiseLike<infer U> ? Finished<U>
  : Depth["length"] extends 3 ? V
  : V extends readonly unknown[] | Record<string, unknown>
    ? V extends { [K in keyof V]: Finished<V[K], [...Depth, 0]> } ? V
    : { [K in keyof V]: Finished<V[K], [...Depth, 0]> }
  : V;

/** Refuses a handler that returns a Subscription, since Warren can't see how that work ends. */
export type Trackable<R> = 0 extends 1 & R ? unknown
  : [Extract<Awaited<R>, { unsubscribe(): void; closed: boolean }>] extends [never] ? unknown
  : "Return the Observable from the handler, and not its Subscription";

/** Thrown for work that nothing would ever start, or wait for. */
export class NeverRun extends Error {}

export function unfold(result: unknown): unknown {
  if (isThenable(result)) return Promise.resolve(result).then(unfold);
  if (typeof result !== "object" || result === null || isObservable(result)) return result;
  return isIterator(result) || Symbol.asyncIterator in result
    ? pull(result as Iterable<unknown>)
    : finish(result);
}

/** `value` itself or, if it is or holds promises, a promise of it with their values in their place. */
export function finish(value: unknown): unknown {
  if (isThenable(value)) return Promise.resolve(value).then(finish);
  return holdsWork(value) ? finishParts(value as object) : value;
}

async function finishParts(whole: object): Promise<unknown> {
  if (!Array.isArray(whole) && !isPlainObject(whole)) throw new NeverRun();
  // All must have ended, or the next attempt would overlap this one.
  const parts = (await Promise.allSettled(Object.values(whole).map(finish)))
    .map((part) => part.status === "fulfilled" ? part.value : raise(part.reason));
  return Array.isArray(whole)
    ? parts
    : Object.fromEntries(Object.keys(whole).map((name, i) => [name, parts[i]]));
}

function raise(error: unknown): never {
  throw error;
}
