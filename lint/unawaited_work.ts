import { isHandler, stepsOf, untilAcknowledged, usesWarren } from "./pipelines.ts";
import { declarationOf, isFunction, isWithin, methodCall, type Node } from "./syntax.ts";
import { parentOf, resolve } from "./syntax.ts";

const LOST = "so the message is acknowledged before that work is done, and is lost if it fails.";

/** Reports asynchronous work on a delivery that nothing waits for. */
export const unawaitedWork: Deno.lint.Rule = {
  create(context) {
    if (!usesWarren(context.sourceCode.ast)) return {};
    const handlers: Node[] = [];
    const asyncTaps = new Map<number, Node>();
    const unawaited: Node[] = [];
    return {
      CallExpression(call) {
        const steps = untilAcknowledged(stepsOf(call) ?? []);
        for (const step of steps) {
          const { library, name, node, argument } = step;
          if (isHandler(step) && isFunction(argument)) handlers.push(argument);
          // A tap that calls ack() itself does so when its work is done.
          const isTap = library === "rxjs" && name === "tap" && isAsync(argument);
          if (isTap && !/\.ack\(/.test(context.sourceCode.getText(argument))) {
            asyncTaps.set(node.range[0], node);
          }
        }
      },
      ExpressionStatement({ expression }) {
        if (startsAsyncWork(expression)) unawaited.push(expression);
      },
      "Program:exit"() {
        for (const node of asyncTaps.values()) {
          const message = `tap() doesn't wait for an async function, ${LOST}`;
          context.report({ node, message, hint: "Do the work in handle()." });
        }
        for (const node of unawaited.filter((it) => handlers.some((fn) => isWithin(it, fn)))) {
          const message = `Nothing waits for this call, ${LOST}`;
          const hint = "Await it or return it. If it doesn't need to succeed, put void before it.";
          context.report({ node, message, hint });
        }
      },
    };
  },
};

/** An async generator does nothing until it is read, which is another mistake. */
function isAsync(node: Node | undefined): boolean {
  return isFunction(node) && node.async && !node.generator;
}

/** Whether `node` is certain to be a call that starts an async function. */
function startsAsyncWork(node: Node): boolean {
  if (node.type !== "CallExpression") return false;
  const method = methodCall(node);
  if (!method) {
    const isFetch = node.callee.type === "Identifier" && node.callee.name === "fetch";
    return isAsync(resolve(node.callee)) || (isFetch && !declarationOf("fetch", node));
  }
  if (["then", "catch", "finally"].includes(method.name)) return startsAsyncWork(method.object);
  if (method.name === "forEach") return node.arguments.some((it) => isAsync(resolve(it)));
  return method.object.type === "ThisExpression" && isAsync(methodOfThis(method.name, node));
}

/** The method of the class that `this` stands for at `from`. */
function methodOfThis(name: string, from: Node): Node | undefined {
  let scope = parentOf(from);
  while (scope && scope.type !== "FunctionExpression" && scope.type !== "FunctionDeclaration") {
    scope = parentOf(scope);
  }
  const owner = scope && parentOf(scope);
  if (owner?.type !== "MethodDefinition") return undefined;
  return (parentOf(owner) as Deno.lint.ClassBody).body
    .filter((member) => member.type === "MethodDefinition")
    .find(({ key }) => "name" in key && key.name === name)?.value;
}
