import assert from "node:assert/strict";
import { start } from "./support/process.ts";

Deno.test("a body's type flows from its codec to the publisher, and misuse fails to compile", async () => {
  const args = ["check", "--config", "tests/deno.json", "tests/programs/types.ts"];
  const { code, err } = await start(Deno.execPath(), args).ended;
  assert.equal(code, 0, err);
});
