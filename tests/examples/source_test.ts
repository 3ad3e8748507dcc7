import assert from "node:assert/strict";
import { start } from "../support/process.ts";
import { notebook } from "./jupyter.ts";
import { examples, startTask } from "./service.ts";

async function check(...paths) {
  const args = ["check", "--frozen", "--config", "deno.json", ...paths];
  const { code, err } = await start(Deno.execPath(), args, { cwd: examples }).ended;
  assert.equal(code, 0, err);
}

Deno.test("the programs pass the type check", () => check("ticker", "registration", "recipes"));

Deno.test("the notebook's cells, read as one module, pass the type check", async () => {
  const file = await Deno.makeTempFile({ suffix: ".ts" });
  try {
    const cells = notebook.cells.filter((cell) => cell.cell_type === "code");
    await Deno.writeTextFile(file, cells.map((cell) => cell.source.join("")).join("\n"));
    await check(file);
  } finally {
    await Deno.remove(file);
  }
});

Deno.test("the registration's unit tests pass with no broker and no permission", async () => {
  const { code, out, err } = await startTask("test").ended;
  assert.equal(code, 0, out + err);
  assert.match(out, /[1-9]\d* passed/);
});
