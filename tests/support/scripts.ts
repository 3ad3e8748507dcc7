import assert from "node:assert/strict";
import { url } from "./broker.ts";
import { until } from "./helpers.ts";
import { start } from "./process.ts";

const PERMISSIONS = ["--allow-net", "--allow-read", "--allow-run", "--allow-env=AMQP_URL"];

/** The arguments that make `deno` run a script. */
export function command(script, args = []) {
  return ["run", ...PERMISSIONS, `${script}.ts`, ...args.map(String)];
}

/** Starts the real script, on the tests' broker unless `args` has a `--url`. */
export function script(name, args, options = {}) {
  const env = { AMQP_URL: url, ...options.env };
  return start(Deno.execPath(), command(name, args), { ...options, env });
}

export function publish(args, input) {
  return script("publisher", args, { input }).ended;
}

export function subscribe(args) {
  return script("subscriber", args).ended;
}

/** Starts a subscriber, and waits until it says that it is bound. */
export async function subscriber(args, options) {
  const process = script("subscriber", args, options);
  await until(() => process.err.includes("Waiting for"));
  return process;
}

/** Runs a bash command line in which `pub` and `sub` are the scripts. */
export function shell(line, env = {}) {
  const define = (alias, name) => `${alias}() { "$DENO" ${command(name).join(" ")} "$@"; }; `;
  const prelude = define("pub", "publisher") + define("sub", "subscriber");
  return start("bash", ["-o", "pipefail", "-c", prelude + line], {
    env: { DENO: Deno.execPath(), AMQP_URL: url, ...env },
  });
}

/** Runs the command that a script suggested on the line that matches `pattern`. */
export function follow(err, pattern) {
  const line = lines(err).find((line) => pattern.test(line));
  assert.ok(line, `No line matches ${pattern} in:\n${err}`);
  return shell(/\. To (?:undo|list them): (.*)/.exec(line)[1].replace(/^deno/, '"$DENO"')).ended;
}

/** Waits for a script to exit with 0, and gives what it wrote. */
export async function succeeds(ended) {
  const result = await ended;
  assert.equal(result.code, 0, result.err);
  return result;
}

/** Waits for a script to exit with `code`, having said something that matches `pattern`. */
export async function fails(ended, pattern, code = 1) {
  const result = await ended;
  assert.equal(result.code, code, result.err);
  assert.match(result.err, pattern);
  return result;
}

export function lines(text) {
  return text.split("\n").slice(0, -1);
}
