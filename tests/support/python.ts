import assert from "node:assert/strict";

const PYTHONS = [Deno.env.get("WARREN_PYTHON"), "python3", "/usr/bin/python3"].filter(Boolean);

/**
 * Finds a Python that has `module`, and gives it with a `Deno.test` for the tests that need it.
 * Without one, those tests are skipped or, in CI, fail.
 */
export function pythonWith(module) {
  const missing = `no Python has ${module}: run \`pip install ${module}\`, or set WARREN_PYTHON`;
  const python = PYTHONS.find((command) => {
    try {
      return new Deno.Command(command, { args: ["-c", `import ${module}`] }).outputSync().success;
    } catch {
      return false;
    }
  });
  const test = (name, fn) => {
    if (python) Deno.test(name, fn);
    else if (Deno.env.get("CI")) Deno.test(name, () => assert.fail(missing));
    else Deno.test.ignore(`${name} (${missing})`, fn);
  };
  return { python, test };
}

/** Waits for a program to succeed, and gives the values that it printed as lines of JSON. */
export async function shownBy(program) {
  const { code, out, err } = await program.ended;
  assert.equal(code, 0, err);
  return out.split("\n").filter(Boolean).map((line) => JSON.parse(line));
}
