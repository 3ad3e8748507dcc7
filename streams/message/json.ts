import { messageOf } from "../support/errors.ts";

const MAX_DEPTH = 512;

/** Marks messages. Unlike their private fields, it survives `{ ...message }`. */
export const MESSAGE_MARK: unique symbol = Symbol("Warren message");

const { rawJSON } = JSON as unknown as { rawJSON(text: string): unknown };

/** `JSON.parse`, except that an integer too large for a number becomes a `bigint`. */
export function parseJson(text: string): unknown {
  const value = JSON.parse(text);
  if (!check(value)) return value;
  // A reviver is ten times slower, so it runs only where digits were lost.
  return JSON.parse(text, (_key, item, context?: { source?: string }) => {
    const digits = typeof item === "number" && !Number.isSafeInteger(item) && context?.source;
    return digits && /^-?\d+$/.test(digits) ? BigInt(digits) : item;
  });
}

/** `JSON.stringify`, except that it writes a `bigint` and refuses what it would distort. */
export function stringifyJson(value: unknown): string {
  if (!check(value)) return JSON.stringify(value);
  return JSON.stringify(value, (_, item) => typeof item === "bigint" ? rawJSON(`${item}`) : item);
}

/** Throws if JSON can't carry `value`. Tells whether it holds an integer too large for a number. */
function check(value: unknown): boolean {
  const path: (string | number)[] = [];
  try {
    return inspect(value, path);
  } catch (error) {
    if (path.length === 0 || path.length >= MAX_DEPTH) throw error;
    throw new TypeError(`body.${path.join(".")}: ${messageOf(error)}`, { cause: error });
  }
}

/** If it throws, `path` is left with the keys that lead to the culprit. */
function inspect(value: unknown, path: (string | number)[], depth = 0): boolean {
  if (typeof value === "string" || typeof value === "boolean" || value === null) return false;
  if (typeof value === "bigint") return true;
  if (typeof value === "number") {
    if (!Number.isFinite(value)) throw new RangeError(`JSON can't carry the number ${value}`);
    return Math.abs(value) > Number.MAX_SAFE_INTEGER;
  }
  if (typeof value !== "object") throw new TypeError(`JSON can't carry ${typeof value} values`);
  if (depth >= MAX_DEPTH) throw new RangeError(`it is nested more than ${MAX_DEPTH} levels deep`);

  let large = false;
  if (Array.isArray(value)) {
    for (let i = 0; i < value.length; i++) large = inspectField(value[i], i, path, depth) || large;
    return large;
  }
  const object = value as Record<string, unknown>;
  if (MESSAGE_MARK in object) throw new TypeError("it holds a Message; use the message's body");
  if (typeof object.toJSON === "function" && !ArrayBuffer.isView(object)) {
    return inspect(object.toJSON() ?? undefined, path, depth + 1);
  }
  if (Object.getPrototypeOf(object) !== Object.prototype) {
    const kind = Object.prototype.toString.call(object).slice("[object ".length, -1);
    if (kind !== "Object") throw new TypeError(`JSON can't carry ${kind} values`);
  }
  for (const key in object) {
    if (object[key] !== undefined) large = inspectField(object[key], key, path, depth) || large;
  }
  return large;
}

function inspectField(
  value: unknown,
  key: string | number,
  path: (string | number)[],
  depth: number,
): boolean {
  try {
    return inspect(value, path, depth + 1);
  } catch (error) {
    path.unshift(key);
    throw error;
  }
}
