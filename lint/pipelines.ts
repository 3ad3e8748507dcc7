// Finds the operators that are certain to get a durable subscription's messages.
import { importOf, methodCall, type Node, resolve } from "./syntax.ts";

/** One operator in a pipeline. */
export interface Step {
  node: Node;
  /** Undefined for an operator that this file doesn't show to be Warren's or RxJS's. */
  library?: "warren" | "rxjs";
  name?: string;
  /** Its first argument, which is most often a callback. */
  argument?: Node;
}

/** Warren has no fixed address, so it is known by its name or by that of its entry point. */
const WARREN = /warren|(^|\/)mod\.ts$/i;
const RXJS = /(^|[:/])rxjs($|[@/])/;

export function isHandler({ library, name }: Step): boolean {
  return library === "warren" && (name === "handle" || name === "handleBatch");
}

/** Whether the file imports Warren at all. Other libraries have a `consume()` too. */
export function usesWarren(program: Deno.lint.Program): boolean {
  return program.body.some((it) => it.type === "ImportDeclaration" && WARREN.test(it.source.value));
}

/** The operators between `consume()` and the end of `expression`, if that is where it starts. */
export function stepsOf(expression: Node): Step[] | undefined {
  const node = resolve(expression);
  const call = methodCall(node);
  if (node.type !== "CallExpression") return undefined;
  if (call?.name === "consume") return [];
  if (call?.name === "pipe") return stepsOf(call.object)?.concat(node.arguments.map(stepOf));
  // In a merge, the steps ahead aren't the same for every message, so only bare sources count.
  const isMerge = stepOf(node).library === "rxjs" && stepOf(node).name === "merge";
  return isMerge && node.arguments.every((it) => stepsOf(it)?.length === 0) ? [] : undefined;
}

/** The steps up to `acknowledge()`, or up to an operator of the program's own, which may call that. */
export function untilAcknowledged(steps: Step[]): Step[] {
  const end = steps.findIndex(({ library, name }) => !library || name === "acknowledge");
  return end < 0 ? steps : steps.slice(0, end);
}

function stepOf(given: Node): Step {
  const node = resolve(given);
  const imported = node.type === "CallExpression" ? importOf(node.callee) : undefined;
  if (node.type !== "CallExpression" || !imported) return { node };
  const { module, name } = imported;
  const library = RXJS.test(module) ? "rxjs" : WARREN.test(module) ? "warren" : undefined;
  return { node, library, name, argument: node.arguments[0] && resolve(node.arguments[0]) };
}
