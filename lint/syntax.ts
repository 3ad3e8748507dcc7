// Finds out what a name stands for, as far as one file tells.

export type Node = Deno.lint.Node;
export type FunctionNode =
  | Deno.lint.ArrowFunctionExpression
  | Deno.lint.FunctionExpression
  | Deno.lint.FunctionDeclaration;

export function parentOf(node: Node): Node | undefined {
  return (node as { parent?: Node }).parent ?? undefined;
}

export function isWithin(inner: Node, outer: Node): boolean {
  return outer.range[0] <= inner.range[0] && inner.range[1] <= outer.range[1];
}

export function isFunction(node: Node | undefined): node is FunctionNode {
  return node?.type === "ArrowFunctionExpression" || node?.type === "FunctionExpression" ||
    node?.type === "FunctionDeclaration";
}

/** The name and the receiver of a call such as `object.name()`. */
export function methodCall(node: Node | undefined): { name: string; object: Node } | undefined {
  if (node?.type !== "CallExpression" || node.callee.type !== "MemberExpression") return undefined;
  const { object, property, computed } = node.callee;
  return !computed && "name" in property ? { name: property.name, object } : undefined;
}

/** What gives `name` its meaning at `from`: a declaration, an import or a parameter. */
export function declarationOf(name: string, from: Node): Node | undefined {
  for (let scope: Node | undefined = from; scope; scope = parentOf(scope)) {
    const found = declarationsIn(scope).find(([pattern]) => namesIn(pattern).includes(name));
    if (found) return found[1];
  }
}

/** `node` itself or, if it names a constant or a function of this file, what that holds. */
export function resolve(node: Node, depth = 0): Node {
  if (node.type !== "Identifier" || depth > 10) return node;
  const declared = declarationOf(node.name, node);
  if (declared?.type === "FunctionDeclaration") return declared;
  const isConstant = declared?.type === "VariableDeclarator" && declared.parent.kind === "const";
  return isConstant && declared.id.type === "Identifier" && declared.init
    ? resolve(declared.init, depth + 1)
    : node;
}

/** The module that a name was imported from, and what that calls it. `rx.filter` counts too. */
export function importOf(node: Node): { module: string; name: string } | undefined {
  const base = node.type === "MemberExpression" ? node.object : node;
  const declared = base.type === "Identifier" ? declarationOf(base.name, base) : undefined;
  if (declared?.type !== (base === node ? "ImportSpecifier" : "ImportNamespaceSpecifier")) return;
  const name = node.type === "MemberExpression"
    ? node.property
    : (declared as Deno.lint.ImportSpecifier).imported;
  const module = (parentOf(declared) as Deno.lint.ImportDeclaration).source.value;
  return name.type === "Identifier" ? { module, name: name.name } : undefined;
}

/** Each pattern that binds names in a scope, with the node that declares it. */
function declarationsIn(scope: Node): [pattern: Node | null, declaration: Node][] {
  if (isFunction(scope)) return (scope.params as Node[]).map((it) => [it, it]);
  if (scope.type === "CatchClause") return [[scope.param, scope]];
  return statementsOf(scope).flatMap((given): [Node | null, Node][] => {
    const it = given?.type === "ExportNamedDeclaration" ? given.declaration : given;
    if (it?.type === "VariableDeclaration") return it.declarations.map((one) => [one.id, one]);
    if (it?.type === "ImportDeclaration") return it.specifiers.map((one) => [one.local, one]);
    const isNamed = it?.type === "FunctionDeclaration" || it?.type === "ClassDeclaration";
    return isNamed ? [[it.id, it]] : [];
  });
}

function statementsOf(scope: Node): (Node | null)[] {
  if (scope.type === "Program" || scope.type === "BlockStatement") return scope.body;
  if (scope.type === "SwitchCase") return scope.consequent;
  if (scope.type === "ForOfStatement" || scope.type === "ForInStatement") return [scope.left];
  return scope.type === "ForStatement" ? [scope.init] : [];
}

function namesIn(pattern: Node | null): string[] {
  switch (pattern?.type) {
    case "Identifier":
      return [pattern.name];
    case "AssignmentPattern":
      return namesIn(pattern.left);
    case "RestElement":
      return namesIn(pattern.argument);
    case "ArrayPattern":
      return pattern.elements.flatMap(namesIn);
    case "ObjectPattern":
      return pattern.properties.flatMap(namesIn);
    case "Property":
      return namesIn(pattern.value);
    default:
      return [];
  }
}
