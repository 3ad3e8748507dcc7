import assert from "node:assert/strict";
import { existsSync, globSync, mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { url } from "../support/broker.ts";
import { until } from "../support/helpers.ts";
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

for (const [n, example] of codeBlocks("README.md").entries()) {
  Deno.test(`the README's example ${n + 1} prints what it says, and keeps running`, async () => {
    using folder = mkdtempDisposableSync(`${tmpdir()}/warren-docs-`);
    const file = join(folder.path, "example.ts");
    const afterwards = "setTimeout(() => console.log(bus.state), 500);";
    Deno.writeTextFileSync(file, example.replace("amqp://localhost", url) + afterwards);
    await using program = start(Deno.execPath(), ["run", "-N", "-c", "tests/deno.json", file]);
    const expected = `${/\/\/ Prints: (.*)/.exec(example)[1]}\nconnected\n`;
    await until(() => program.out.length >= expected.length || program.err);
    assert.deepEqual([program.out, program.err], [expected, ""]);
  });
}

/** The anchors that GitHub gives a page's headings. */
function anchorsOf(path) {
  return [...read(path).matchAll(/^#+ (.*)/gm)]
    .map(([, heading]) => heading.toLowerCase().replace(/[^\w -]/g, "").replaceAll(" ", "-"));
}

Deno.test("every link in the docs leads to a file, and to a heading in it", () => {
  for (const page of pages) {
    for (const [, file, anchor] of read(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)) {
      const target = file ? join(dirname(page), file) : page;
      assert.ok(existsSync(join(root, target)), `${page} links to ${file}`);
      assert.ok(!anchor || anchorsOf(target).includes(anchor), `${page} links to #${anchor}`);
    }
  }
});
