/**
 * A `deno lint` plugin that finds mistakes in pipelines on `consume()`, such as a forgotten `await`.
 * It reports only what is certain from the one file. Give its path or URL in `deno.json`:
 *
 * ```json
 * { "lint": { "plugins": ["../warren/lint.ts"] } }
 * ```
 *
 * @module
 */
import { unawaitedWork } from "./lint/unawaited_work.ts";
import { untrackedOperator } from "./lint/untracked_operator.ts";

/** The rules `warren/unawaited-work` and `warren/untracked-operator`. */
const plugin: Deno.lint.Plugin = {
  name: "warren",
  rules: { "unawaited-work": unawaitedWork, "untracked-operator": untrackedOperator },
};

export default plugin;
