// Finds the deliveries in a value, after stock operators may have wrapped or replaced them.
import { isPlainObject, NONE } from "../support/values.ts";
import { type Settlement, settlementOf } from "./settlement.ts";

/** How many levels of arrays and objects are searched. */
const MAX_DEPTH = 4;

/**
 * The deliveries that a stage settles when it gets `value`: the value itself, or those in an array,
 * such as `bufferTime` and `zip` emit. After `map((m) => ({ m }))`, the handler must call `m.ack()`.
 */
export function deliveriesIn(value: unknown): Settlement[] {
  const settlement = settlementOf(value);
  if (settlement) return settlement.asArray;
  if (!Array.isArray(value)) return NONE;
  return [...new Set(value.flat(MAX_DEPTH).flatMap((item) => settlementOf(item) ?? NONE))];
}

/**
 * Whether code that has only `value` could still call `ack()` on all of `deliveries`. It can't after
 * `map((m) => m.body)`, and can after `map((m) => ({ m }))`. A function or an instance of a class
 * may refer to anything, so it gets the benefit of the doubt.
 */
export function canReach(value: unknown, deliveries: Settlement[]): boolean {
  const missing = new Set(deliveries);
  const search = (part: unknown, depth: number): boolean => {
    const settlement = settlementOf(part);
    if (settlement) return missing.delete(settlement) && missing.size === 0;
    if (Array.isArray(part) || isPlainObject(part)) {
      return depth < MAX_DEPTH && Object.values(part).some((it) => search(it, depth + 1));
    }
    return part instanceof Object && !(part instanceof Date || ArrayBuffer.isView(part));
  };
  return search(value, 0);
}
