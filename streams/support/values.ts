// Small helpers for values.
import process from "node:process";

/** A value that is ready, or a promise of one. Waiting only for a real promise keeps order cheap. */
export type MaybePromise<T> = T | Promise<T>;

/** An empty array that is shared, to spare an allocation for each message. Never change it. */
export const NONE: never[] = [];

/** The items of both arrays, each once. It is `items` itself if that has all of `more` already. */
export function union<T>(items: T[], more: T[]): T[] {
  if (more === items || more.length === 0 || (more.length === 1 && items.includes(more[0]))) {
    return items;
  }
  return [...new Set(items.concat(more))];
}

export function includesAll<T>(items: T[], some: T[]): boolean {
  return union(items, some).length === items.length;
}

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === "function";
}

/** Calls `next` with the value, at once unless it is a promise. */
export function andThen<T, R>(
  value: MaybePromise<T>,
  next: (value: T) => MaybePromise<R>,
): MaybePromise<R> {
  return isThenable(value) ? Promise.resolve(value).then(next) : next(value);
}

/** The method by which `console.log` and a notebook show an object. */
export const INSPECT: unique symbol = Symbol.for("nodejs.util.inspect.custom");

/** An object as `console.log` should show it, such as `Queue { name: "jobs" }`. */
export function describe(kind: string, fields: Record<string, string>): string {
  const shown = Object.entries(fields).map(([name, it]) => `${name}: ${JSON.stringify(it)}`);
  return `${kind} { ${shown.join(", ")} }`;
}

export function sha256(data: string | Uint8Array): string {
  // Loaded on first use, since importing it takes a fifth of a script's start.
  return process.getBuiltinModule("node:crypto").hash("sha256", data);
}

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null;
}

export function mapValues<V, R>(
  object: Record<string, V>,
  map: (value: V, name: string) => R,
): Record<string, R> {
  return Object.fromEntries(Object.entries(object).map(([name, it]) => [name, map(it, name)]));
}

/**
 * A deep copy of data. Unlike `structuredClone` it never throws: what isn't data, such as a
 * database client inside a body, is shared.
 */
export function snapshot<T>(value: T, ancestors: unknown[] = []): T {
  if (typeof value !== "object" || value === null || ancestors.includes(value)) return value;
  if (value instanceof Uint8Array) return Uint8Array.prototype.slice.call(value) as T;
  const plain = Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype;
  if (plain || isPlainObject(value) || isTopLevelRecord(value, ancestors)) {
    const copy = (Array.isArray(value) ? [...value] : { ...value }) as Record<string, unknown>;
    let path: unknown[] | undefined;
    for (const key of Array.isArray(copy) ? copy.keys() : Object.keys(copy)) {
      if (typeof copy[key] === "object") {
        copy[key] = snapshot(copy[key], path ??= [...ancestors, value]);
      }
    }
    return plain ? copy as T : Object.setPrototypeOf(copy, Object.getPrototypeOf(value));
  }
  if (value instanceof Map) return new Map(snapshot([...value], [...ancestors, value])) as T;
  if (value instanceof Set) return new Set(snapshot([...value], [...ancestors, value])) as T;
  return value instanceof Date ? new Date(value) as T : value;
}

/** A codec may decode to an instance of a class, as those for Protocol Buffers do. */
function isTopLevelRecord(value: object, ancestors: unknown[]): boolean {
  return ancestors.length === 0 && Object.prototype.toString.call(value) === "[object Object]";
}
