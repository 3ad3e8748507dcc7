// Tells a finished value from one that stands for work which is still to be done.
import { isObservable } from "../support/rx.ts";
import { isPlainObject, isThenable } from "../support/values.ts";

/** How many parts of a value, and how many levels deep, are searched. */
const [MAX_SEARCHED, MAX_DEPTH] = [2000, 8];

export function isIterator(value: object): boolean {
  return typeof (value as Iterator<unknown>).next === "function" &&
    (Symbol.iterator in value || Symbol.asyncIterator in value);
}

/** Whether `value` is a promise, an Observable, an iterator or a Subscription. */
export function isWork(value: unknown): boolean {
  if (typeof value !== "object" || value === null) return false;
  const isSubscription = "unsubscribe" in value && "add" in value && "closed" in value;
  return isThenable(value) || isObservable(value) || isIterator(value) || isSubscription;
}

/** Whether `value` is work, or has some in its arrays and plain objects. */
export function holdsWork(value: unknown): boolean {
  return typeof value === "object" && search(value, MAX_DEPTH, { left: MAX_SEARCHED });
}

function search(value: unknown, depth: number, budget: { left: number }): boolean {
  if (typeof value !== "object" || value === null) return false;
  if (isWork(value)) return true;
  if (depth === 0) return false;
  const parts = Array.isArray(value) ? value : isPlainObject(value) ? Object.values(value) : [];
  for (const part of parts) {
    // The items of a batch's result are all looked at, however many there are.
    if (budget.left-- <= 0 && depth < MAX_DEPTH) return false;
    if (search(part, depth - 1, budget)) return true;
  }
  return false;
}
