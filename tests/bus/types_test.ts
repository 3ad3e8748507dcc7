import assert from "node:assert/strict";
import { start } from "../support/process.ts";

async function compiles(program) {
  const args = ["check", "--config", "tests/deno.json", `tests/programs/${program}.ts`];
  const { code, err } = await start(Deno.execPath(), args).ended;
  assert.equal(code, 0, err);
}

Deno.test("a body's type flows from its codec to the publisher, and misuse fails to compile", () =>
  compiles("types"));

Deno.test("an event's key tells its body's type, and a wrong key or body fails to compile", () =>
  compiles("event_types"));

Deno.test("requests, streams and loops keep a body's type, and misuse fails to compile", () =>
  compiles("pattern_types"));
