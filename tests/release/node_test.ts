import assert from "node:assert/strict";
import { globSync, mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter } from "node:path";
import { pathToFileURL } from "node:url";
import { condaEnvironment } from "../../tools/broker/mod.ts";
import { open, unique, url } from "../support/broker.ts";
import { root, start } from "../support/process.ts";

const bin = `${await condaEnvironment("nodejs-26", ["nodejs=26"])}/bin`;
const folder = mkdtempDisposableSync(`${tmpdir()}/warren-node-`);
Deno.test.afterAll(() => folder.remove());

async function run(where, command, ...args) {
  const cwd = `${folder.path}/${where}`;
  const env = { PATH: bin + delimiter + Deno.env.get("PATH"), INIT_CWD: cwd };
  const result = await start(command, args, { cwd, env }).ended;
  assert.equal(result.code, 0, `${command} ${args.join(" ")}\n${result.err}`);
  return result;
}

// The last commit is packed, and installed in an empty Node project.
await run(".", "git", "clone", pathToFileURL(root).href, "warren");
await Deno.mkdir(`${folder.path}/app`);
await Deno.writeTextFile(`${folder.path}/app/package.json`, "{}");
await run("warren", Deno.execPath(), "task", "pack", "../app/warren.tgz");
await Deno.remove(`${folder.path}/warren`, { recursive: true });
await run("app", `${bin}/npm`, "install", "--engine-strict", "./warren.tgz", "rxjs@7");
const installed = `${folder.path}/app/node_modules/@warren/rx`;

Deno.test("the tarball publishes and consumes on Node 26", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("node"));
  await Deno.copyFile(`${root}/tests/programs/on_node.mjs`, `${folder.path}/app/main.mjs`);
  const { out, err } = await run("app", `${bin}/node`, "main.mjs", url, queue.name);
  const { node, handled } = JSON.parse(out);
  assert.match(node, /^26\./);
  assert.deepEqual([handled, err, await queue.depth()], [[1, 2, 3], "", 0]);
  await queue.delete();
});

Deno.test("the tarball states that it needs Node 26 or later, and one amqplib", async () => {
  const manifest = JSON.parse(await Deno.readTextFile(`${installed}/package.json`));
  assert.deepEqual(manifest.engines, { node: ">=26" });
  assert.equal(manifest.dependencies.amqplib, "2.4.6");
});

Deno.test("the tarball has types for each entry point", () => {
  const declarations = globSync("*.d.ts", { cwd: installed }).sort();
  assert.deepEqual(declarations, ["lint.d.ts", "mod.d.ts", "otel.d.ts", "testing.d.ts"]);
});

// A declaration names a type by its absolute path if the source has no annotation for it.
Deno.test("the tarball names no file of the machine that packed it", () => {
  for (const file of globSync("**/*.{js,d.ts}", { cwd: installed })) {
    assert.doesNotMatch(Deno.readTextFileSync(`${installed}/${file}`), /file:\/\//, file);
  }
});
