/**
 * Fails if an import, of values or of types, breaks the project's layering.
 *
 *     deno run -A tools/check_imports.ts [ROOT]
 *
 * @module
 */
import { globSync } from "node:fs";
import { join, relative, resolve, sep } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { capture } from "./broker/programs.ts";

/** From the top down. A file may import from its own layer, and from those after it. */
const LAYERS = [
  "streams/",
  "streams/patterns/",
  "streams/inspect/",
  "streams/consume/",
  "streams/publish/",
  "streams/operators/",
  "streams/amqp/",
  "streams/message/",
  "streams/flow/",
  "streams/support/",
];
const SCRIPTS = ["publisher.ts", "subscriber.ts"];

/** What each file imports: paths from the root, and packages as they were written. */
type Graph = Map<string, string[]>;

/** The parts of a module in `deno info --json` that are read here. */
interface ModuleInfo {
  specifier: string;
  error?: string;
  dependencies?: { specifier: string }[];
}

/** Deno's own parser finds the imports, so one in a comment or a string isn't taken for real. */
async function readGraph(root: string): Promise<Graph> {
  const files = globSync(["*.ts", "{streams,cli}/**/*.ts"], { cwd: root }).sort();
  const urls = files.map((file) => pathToFileURL(join(root, file)).href);
  const entry = await Deno.makeTempFile({ prefix: "warren-", suffix: ".ts" });
  await Deno.writeTextFile(entry, urls.map((url) => `import ${JSON.stringify(url)};`).join("\n"));
  const offline = ["--no-config", "--no-lock", "--no-npm", "--no-remote"];
  const info = await capture([Deno.execPath(), "info", "--json", ...offline, entry])
    .finally(() => Deno.remove(entry));
  const modules: ModuleInfo[] = JSON.parse(info).modules;

  const pathOf = (url: string | URL): string =>
    relative(root, fileURLToPath(url)).replaceAll(sep, "/");
  return new Map(urls.map((url) => {
    const { error, dependencies = [] } = modules.find(({ specifier }) => specifier === url)!;
    if (error) throw new Error(`Cannot read the imports of ${pathOf(url)}: ${error}`);
    const imports = dependencies.map(({ specifier }) => {
      if (/^(\.|\/|file:)/.test(specifier)) return pathOf(new URL(specifier, url));
      // A package may import itself by name.
      const own = /^@warren\/rx(?:\/(.+))?$/.exec(specifier);
      return own ? `${own[1] ?? "mod"}.ts` : specifier;
    });
    return [pathOf(url), imports];
  }));
}

function layerOf(path: string): string | undefined {
  return /^streams\/([^/]+\/)?/.exec(path)?.[0];
}

function isScript(path: string): boolean {
  return path.startsWith("cli/") || SCRIPTS.includes(path);
}

/** The rule that `from` breaks by importing `to`, if any. */
function brokenRule(from: string, to: string, graph: Graph): string | undefined {
  const [source, target] = [layerOf(from), layerOf(to)];
  if (/^(npm:)?amqplib($|[@/])/.test(to) && source !== "streams/amqp/") {
    return "only streams/amqp/ may import amqplib";
  }
  if (!graph.has(to)) return;
  if (isScript(from) && !isScript(to) && to !== "mod.ts") {
    return "the scripts may import the library only through mod.ts";
  }
  if (!source) return;
  if (isScript(to)) return "streams/ may not import cli/ or the scripts";
  if (source === "streams/operators/" && target === "streams/amqp/") {
    return "streams/operators/ may not import streams/amqp/";
  }
  if (target && !LAYERS.includes(target)) return;
  if (!target || LAYERS.indexOf(target) < LAYERS.indexOf(source)) {
    return `${target ?? to} is above ${source}`;
  }
}

/** A cycle for each import that leads back to a file whose own imports are being followed. */
function findCycles(graph: Graph): string[][] {
  const cycles: string[][] = [];
  const visited = new Set<string>();
  function visit(file: string, trail: string[]): void {
    if (trail.includes(file)) cycles.push([...trail.slice(trail.indexOf(file)), file]);
    if (visited.has(file) || !layerOf(file)) return;
    visited.add(file);
    for (const next of graph.get(file) ?? []) visit(next, [...trail, file]);
  }
  for (const file of graph.keys()) visit(file, []);
  return cycles;
}

function* problemsOf(graph: Graph): Generator<string> {
  if (![...graph.keys()].some(layerOf)) yield "There is no TypeScript in streams/ to check.";
  for (const [file, imports] of graph) {
    const layer = layerOf(file);
    if (layer && !LAYERS.includes(layer)) yield `${file} is in ${layer}, which is not a layer.`;
    for (const imported of imports) {
      const rule = brokenRule(file, imported, graph);
      if (rule) yield `${file} imports ${imported}: ${rule}.`;
    }
  }
  for (const cycle of findCycles(graph)) yield `A cycle: ${cycle.join(" → ")}`;
}

const root = Deno.realPathSync(Deno.args[0] ?? resolve(import.meta.dirname!, ".."));
const problems = [...problemsOf(await readGraph(root))];
for (const problem of problems) console.error(problem);
Deno.exit(problems.length > 0 ? 1 : 0);
