/**
 * `deno task pack [FILE]`: Warren as an npm tarball, with JavaScript and type declarations. This
 * doesn't use `deno pack`, which needs JSR's own program and can't make RxJS a peer dependency.
 *
 * @module
 */
import { globSync } from "node:fs";
import { join, resolve } from "node:path";
import manifest from "../deno.json" with { type: "json" };
import { capture } from "./broker/programs.ts";

/** As in `"npm:rxjs@^7.5.4/internal/Subject"`: a name, a range of versions and a path. */
const NPM_SPECIFIER = /"npm:(@?[^@"]+)@([^/"]+)([^"]*)"/g;
const RELATIVE_SPECIFIER = /"(\.\.?\/[^"]+)\.ts"/g;
/** `deno transpile` starts each declaration file with the absolute path of its source. */
const MODULE_NAME = /^\/\/\/ <amd-module .*\n/;

/** Rewrites the imports of the files in `folder` for Node, and gives the packages that they name. */
function rewriteImports(folder: string): Record<string, string> {
  const packages: Record<string, string> = {};
  for (const file of globSync("**/*.{js,d.ts}", { cwd: folder })) {
    const code = Deno.readTextFileSync(join(folder, file));
    for (const [, name, range] of code.matchAll(NPM_SPECIFIER)) packages[name] = range;
    const rewritten = code
      .replace(MODULE_NAME, "")
      .replace(NPM_SPECIFIER, '"$1$3"')
      .replace(RELATIVE_SPECIFIER, '"$1.js"');
    Deno.writeTextFileSync(join(folder, file), rewritten);
  }
  return packages;
}

function packageJson({ rxjs, ...dependencies }: Record<string, string>): string {
  const { name, version, license, engines } = manifest;
  const exports = Object.fromEntries(
    Object.entries(manifest.exports).map(([path, file]) => [path, file.replace(/ts$/, "js")]),
  );
  const fields = { name, version, license, engines, type: "module", main: exports["."], exports };
  return `${JSON.stringify({ ...fields, dependencies, peerDependencies: { rxjs } }, null, 2)}\n`;
}

// A task runs in the project's root, but a path is meant from where it was typed.
const output = resolve(Deno.env.get("INIT_CWD") ?? ".", Deno.args[0] ?? "warren.tgz");
const temporary = Deno.makeTempDirSync({ prefix: "warren-pack-" });
using cleanup = new DisposableStack();
cleanup.defer(() => Deno.removeSync(temporary, { recursive: true }));
const folder = join(temporary, "package");

const sources = [...Object.values(manifest.exports), ...globSync("{streams,lint}/**/*.ts")];
await capture([Deno.execPath(), "transpile", "--declaration", "--outdir", folder, ...sources]);
Deno.writeTextFileSync(join(folder, "package.json"), packageJson(rewriteImports(folder)));
for (const file of ["README.md", "LICENSE"]) Deno.copyFileSync(file, join(folder, file));
await capture(["tar", "-czf", output, "-C", temporary, "package"]);
console.log(output);
