import assert from "node:assert/strict";
import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { start } from "../support/process.ts";

const ORDER = [
  "",
  "patterns/",
  "inspect/",
  "consume/",
  "publish/",
  "operators/",
  "amqp/",
  "message/",
  "flow/",
]
  .concat("support/").map((folder) => `streams/${folder}`);
const LEAVES = Object.fromEntries(ORDER.map((layer) => [`${layer}leaf.ts`, ""]));

/** What the check says of a tree with these files, and an empty `leaf.ts` in each layer. */
async function problems(files) {
  using folder = mkdtempDisposableSync(`${tmpdir()}/warren-imports-`);
  for (const [path, text] of Object.entries({ "mod.ts": "", ...LEAVES, ...files })) {
    await Deno.mkdir(dirname(join(folder.path, path)), { recursive: true });
    await Deno.writeTextFile(join(folder.path, path), text);
  }
  const args = ["run", "-A", "tools/check_imports.ts", folder.path];
  const { code, err } = await start(Deno.execPath(), args).ended;
  assert.equal(code, err ? 1 : 0, err);
  return err.split("\n").filter(Boolean);
}

Deno.test("a tree whose imports all run downward passes the import check", async () => {
  const found = await problems({
    "mod.ts": 'export * from "./streams/bus.ts";',
    "otel.ts": 'import "./streams/message/leaf.ts";',
    "publisher.ts": 'import "./mod.ts"; import "./cli/run.ts";',
    "cli/run.ts": 'import "../mod.ts"; import "node:util";',
    "streams/bus.ts": 'import "./leaf.ts"; import "./amqp/link.ts"; import "rxjs";',
    "streams/amqp/link.ts": 'import "amqplib";\n// import "../bus.ts";\n`import "../bus.ts"`;',
  });
  assert.deepEqual(found, []);
});

Deno.test("of all imports between layers, the upward ones and operators' of amqp fail", async () => {
  const importsOf = (layer) => {
    const up = layer === "streams/" ? "../" : "../../";
    return ORDER.map((other) => `import "${up}${other}leaf.ts";`).join("\n");
  };
  const found = await problems(Object.fromEntries(ORDER.map((l) => [`${l}a.ts`, importsOf(l)])));
  const expected = ORDER.flatMap((layer, index) =>
    ORDER.slice(0, index).map((above) => `${layer}a.ts imports ${above}leaf.ts`)
  ).concat("streams/operators/a.ts imports streams/amqp/leaf.ts");
  assert.deepEqual(found.map((line) => line.split(":")[0]).sort(), expected.sort());
});

Deno.test("a cycle fails the import check, whichever kind of import closes it", async () => {
  const found = await problems({
    "streams/flow/a.ts": 'import type { B } from "./b.ts";',
    "streams/flow/b.ts": 'export type B = import("./c.ts").C;',
    "streams/flow/c.ts": 'export * from "./d.ts";',
    "streams/flow/d.ts": 'await import("./a.ts");',
  });
  const cycle = [..."abcda"].map((name) => `streams/flow/${name}.ts`);
  assert.deepEqual(found, [`A cycle: ${cycle.join(" → ")}`]);
});

for (
  const [file, text, rule] of [
    ["streams/consume/a.ts", 'import type { Channel } from "amqplib";', /only streams\/amqp/],
    ["streams/a.ts", 'import "npm:amqplib@2.4.6/lib/defs.js";', /only streams\/amqp/],
    ["cli/a.ts", 'import "amqplib";', /only streams\/amqp/],
    ["streams/a.ts", 'import "../cli/run.ts";', /may not import cli/],
    ["streams/a.ts", 'import "../mod.ts";', /mod.ts is above streams/],
    ["streams/a.ts", 'import "@warren/rx";', /mod.ts is above streams/],
    ["cli/a.ts", 'import type {} from "../streams/leaf.ts";', /only through mod.ts/],
    ["publisher.ts", 'import "./streams/support/leaf.ts";', /only through mod.ts/],
    ["subscriber.ts", 'import "./testing.ts";', /only through mod.ts/],
    ["streams/extra/a.ts", "export {};", /streams\/extra\/, which is not a layer/],
  ]
) {
  Deno.test(`${file} fails the import check if it says ${text}`, async () => {
    const found = await problems({ "cli/run.ts": "", "testing.ts": "", [file]: text });
    assert.equal(found.length, 1, found.join("\n"));
    assert.ok(found[0].startsWith(file), found[0]);
    assert.match(found[0], rule);
  });
}

Deno.test("a file that doesn't parse fails the import check", async () => {
  const found = await problems({ "streams/a.ts": "import {" });
  assert.match(found[0], /Cannot read the imports of streams\/a.ts/);
});
