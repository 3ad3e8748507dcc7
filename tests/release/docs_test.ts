import assert from "node:assert/strict";
import { existsSync, globSync, mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { url } from "../support/broker.ts";
import { root, start } from "../support/process.ts";

const read = (path) => Deno.readTextFileSync(join(root, path));
const pages = globSync(["*.md", "docs/*.md"], { cwd: root });
const sources = globSync(["*.ts", "streams/**/*.ts"], { cwd: root });
const deno = (...args) =>
  start(Deno.execPath(), [args[0], "--config", "tests/deno.json", ...args.slice(1)]).ended;

function codeBlocks(path) {
  const text = path.endsWith(".ts") ? read(path).replace(/^ *\* ?/gm, "") : read(path);
  return [...text.matchAll(/^```ts\n(.*?)^```/gms)].map(([, code]) => `${code}\nexport {};\n`);
}

Deno.test("every code block in the docs and the doc comments type-checks", async () => {
  using folder = mkdtempDisposableSync(`${tmpdir()}/warren-docs-`);
  const files = [...pages, ...sources].flatMap((path) =>
    codeBlocks(path).map((code, n) => {
      const file = join(folder.path, `${path.replaceAll("/", "_")}_${n + 1}.ts`);
      Deno.writeTextFileSync(file, code);
      return file;
    })
  );
  assert.ok(files.length > 10);
  const { code, err } = await deno("check", ...files);
  assert.equal(code, 0, err);
});

Deno.test("the README's example prints what it says", async () => {
  using folder = mkdtempDisposableSync(`${tmpdir()}/warren-docs-`);
  const [example] = codeBlocks("README.md");
  const file = join(folder.path, "example.ts");
  Deno.writeTextFileSync(file, example.replace("amqp://localhost", url));
  const { code, out, err } = await deno("run", "-N", file);
  assert.deepEqual([code, out], [0, `${/\/\/ Prints: (.*)/.exec(example)[1]}\n`], err);
});

Deno.test("every link in the docs leads to a file", () => {
  for (const page of pages) {
    for (const [, target] of read(page).matchAll(/\]\((?!https?:|#)([^)#]+)/g)) {
      assert.ok(existsSync(join(root, dirname(page), target)), `${page} links to ${target}`);
    }
  }
});
