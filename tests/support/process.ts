import { Buffer } from "node:buffer";
import { fileURLToPath } from "node:url";

export const root = fileURLToPath(new URL("../..", import.meta.url));

/** Starts a process whose output gathers in `out` and `err`. Disposing of it kills it. */
export function start(command, args, { input, env, cwd = root, read = true } = {}) {
  const child = new Deno.Command(command, {
    args,
    cwd,
    env: { NO_COLOR: "1", ...env },
    stdin: input === undefined ? "null" : "piped",
    stdout: "piped",
    stderr: "piped",
  }).spawn();
  const gather = async (stream, chunks) => {
    for await (const chunk of stream) chunks.push(chunk);
  };
  const [out, err] = [[], []];
  const reading = [gather(child.stderr, err), read && gather(child.stdout, out)];
  if (input !== undefined) {
    const stream = input instanceof ReadableStream ? input : new Blob([input]).stream();
    stream.pipeTo(child.stdin).catch(() => {});
  }
  const process = {
    child,
    get bytes() {
      return Buffer.concat(out);
    },
    get out() {
      return Buffer.concat(out).toString();
    },
    get err() {
      return Buffer.concat(err).toString();
    },
    kill(signal = "SIGKILL") {
      try {
        child.kill(signal);
      } catch {
        // It has ended already.
      }
      return process.ended;
    },
    ended: child.status.then(async ({ code }) => {
      await Promise.all(reading);
      return { code, out: process.out, err: process.err, bytes: process.bytes };
    }),
    [Symbol.asyncDispose]: () => process.kill(),
  };
  return process;
}

/** Starts one of the programs in tests/programs. */
export function program(name, ...args) {
  const flags = ["-A", "--config", "tests/deno.json"];
  return start(Deno.execPath(), [
    "run",
    ...flags,
    `tests/programs/${name}.ts`,
    ...args.map(String),
  ]);
}
