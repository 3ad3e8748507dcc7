import type { StandardSchemaV1 } from "npm:@standard-schema/spec@^1.1.0";
import { andThen, type MaybePromise } from "../support/values.ts";
import { parseJson, stringifyJson } from "./json.ts";

/** @internal */
export type Schema<T> = StandardSchemaV1<unknown, T>;

export function validate<T>(schema: Schema<T>, value: unknown): MaybePromise<T> {
  return andThen(schema["~standard"].validate(value), (result) => {
    if (!result.issues) return result.value;
    const issues = result.issues.slice(0, 5).map(({ path = [], message }) => {
      const keys = Array.from(path, (step) => String(typeof step === "object" ? step.key : step));
      return `${["body", ...keys].join(".")}: ${message}`;
    });
    throw new TypeError(issues.join("; "));
  });
}

/**
 * The JSON to send for `body`: what the schema makes of it, so that nothing stripped is sent.
 * Receivers run the schema on that again, so it must then change nothing more.
 */
export function conform<T>(schema: Schema<T>, body: T): MaybePromise<string> {
  const asReceived = (written: string) =>
    andThen(validate(schema, parseJson(written)), stringifyJson);
  const published = stringifyJson(body);
  return andThen(asReceived(published), (sent) => {
    if (sent === published) return sent;
    return andThen(asReceived(sent), (received) => {
      if (received === sent && !distorts(parseJson(published), parseJson(sent))) return sent;
      throw new TypeError(
        "the schema transforms it, so receivers would get another value than was published. " +
          "Publish with a schema that has no such transform, and transform in mapBody().",
      );
    });
  });
}

/** Whether a value has become another. Text may be tidied, and fields added or left out. */
function distorts(before: unknown, after: unknown): boolean {
  if (typeof before !== "object" || typeof after !== "object" || !before || !after) {
    if (before === null || (typeof before === "string" && typeof after === "string")) return false;
    return String(before) !== String(after);
  }
  return Object.entries(after).some(([name, value]) =>
    name in before && distorts(before[name as keyof object], value)
  );
}
