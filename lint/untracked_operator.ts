import { ADVICE } from "../streams/flow/advice.ts";
import { isHandler, type Step, stepsOf, untilAcknowledged, usesWarren } from "./pipelines.ts";
import { isFunction, type Node } from "./syntax.ts";

const words = (text: string): string[] => text.split(" ");

const DROP = words(
  "filter distinct distinctUntilChanged distinctUntilKeyChanged skip skipWhile pairwise",
);
const SKIP_BY_TIME = words("debounceTime throttleTime auditTime sampleTime sample");
const KEEP = words("bufferTime bufferCount toArray reduce last delay");
const FLATTEN = words("mergeMap concatMap switchMap exhaustMap");
/** Behind these, deliveries still come one by one, and nothing else acknowledges them. */
const PASS_ON = words("tap finalize retry timeout take takeUntil first where mapBody");

/** Reports the stock operators that fail with UNTRACKED on `consume()`, or make it stall. */
export const untrackedOperator: Deno.lint.Rule = {
  create(context) {
    if (!usesWarren(context.sourceCode.ast)) return {};
    const textOf = (node: Node) => context.sourceCode.getText(node);
    const reported = new Set<number>();
    return {
      CallExpression(call) {
        const { node, advice } = firstMistake(stepsOf(call) ?? [], textOf) ?? {};
        if (!node || reported.has(node.range[0])) return;
        reported.add(node.range[0]);
        const message = "Warren can't follow a durable subscription's messages through this.";
        context.report({ node, message, hint: advice });
      },
    };
  },
};

/** It looks no further than the first step whose effect on a delivery it isn't sure of. */
function firstMistake(
  all: Step[],
  textOf: (node: Node) => string,
): { node: Node; advice: string } | undefined {
  const steps = untilAcknowledged(all);
  let handler: Step | undefined;
  for (const [i, step] of steps.entries()) {
    if (isHandler(step)) {
      handler = step;
      continue;
    }
    // The program settles messages by hand here, and may do so for those that it drops.
    if (/\.(ack|park|requeue)\(/.test(textOf(step.argument ?? step.node))) return undefined;
    const handlerFollows = steps.slice(i).some(isHandler);
    const advice = handler
      ? (handlerFollows || returnsValue(handler.argument)) && adviceAfterHandler(step)
      : adviceBeforeHandler(step, handlerFollows, textOf);
    if (advice && step.library === "rxjs") return { node: step.node, advice };
    if (!PASS_ON.includes(step.name!) && !(handler && step.name === "map")) return undefined;
  }
}

function adviceBeforeHandler(
  { name = "", argument }: Step,
  handlerFollows: boolean,
  textOf: (node: Node) => string,
): string | undefined {
  if (DROP.includes(name)) return ADVICE.dropped;
  if (SKIP_BY_TIME.includes(name)) return ADVICE.neverAcknowledged;
  // With no handler, acknowledge() or the program's own code may settle what these leave.
  if (!handlerFollows) return undefined;
  if (["last", "switchMap", "exhaustMap"].includes(name)) return ADVICE.neverAcknowledged;
  // The callbacks of scan() and reduce() get the delivery second.
  const position = name === "scan" || name === "reduce" ? 1 : 0;
  if (!losesDelivery(argument, position, textOf)) return undefined;
  if (name === "map" || name === "scan") return ADVICE.replaced;
  return FLATTEN.includes(name) || name === "reduce" ? ADVICE.neverAcknowledged : undefined;
}

function adviceAfterHandler({ name = "", argument }: Step): string | undefined {
  if (DROP.includes(name)) return ADVICE.dropped;
  const waits = FLATTEN.includes(name) && isFunction(argument) && argument.async;
  const keeps = KEEP.includes(name) || SKIP_BY_TIME.includes(name);
  return waits || keeps ? ADVICE.keptResult : undefined;
}

/** Whether a callback uses its delivery only to read fields, so that it can't pass the delivery on. */
function losesDelivery(
  callback: Node | undefined,
  position: number,
  textOf: (node: Node) => string,
): boolean {
  if (!isFunction(callback) || !callback.body) return false;
  const delivery = callback.params.at(position);
  if (delivery?.type !== "Identifier") return !delivery || delivery.type === "ObjectPattern";
  const otherUse = new RegExp(
    `(?<![\\w$])${RegExp.escape(delivery.name)}(?![\\w$]|\\.(body|key|id|headers)\\b)`,
  );
  return !otherUse.test(textOf(callback.body));
}

/** Whether a handler is certain to give a result. One that returns nothing has ended the work. */
function returnsValue(handler: Node | undefined): boolean {
  if (!isFunction(handler) || handler.generator || !handler.body) return false;
  const { body } = handler;
  const last = body.type === "BlockStatement" ? body.body.at(-1) : undefined;
  const result = last?.type === "ReturnStatement" ? last.argument : body;
  return /^(ObjectExpression|ArrayExpression|BinaryExpression|MemberExpression|(Template)?Literal)$/
    .test(result?.type ?? "");
}
