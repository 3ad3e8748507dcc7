import { url } from "./broker.ts";
import { until } from "./helpers.ts";
import { start } from "./process.ts";

const PERMISSIONS = ["--allow-net", "--allow-read", "--allow-env=AMQP_URL"];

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

export function lines(text) {
  return text.split("\n").slice(0, -1);
}
