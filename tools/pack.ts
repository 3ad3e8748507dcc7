/**
 * `deno task pack [FILE]`: the tarball of `deno pack`, with a better package.json. By itself
 * `deno pack` leaves out `engines`, widens amqplib's exact version to a range, and lets Warren bring
 * a copy of RxJS instead of using the program's own.
 *
 * @module
 */
import { join, resolve } from "node:path";
import manifest from "../deno.json" with { type: "json" };
import { capture } from "./broker/programs.ts";

/** `deno pack` warns of each module that no public type refers to. */
const NEEDS_NO_TYPES = /Could not generate types for '.*\/streams\/\w+\//;

async function pack(output: string): Promise<number> {
  await using cleanup = new AsyncDisposableStack();
  const folder = await Deno.makeTempDir({ prefix: "warren-pack-" });
  cleanup.defer(() => Deno.remove(folder, { recursive: true }));
  const plain = join(folder, "plain.tgz");
  const { code, stderr } = await new Deno.Command(Deno.execPath(), {
    args: ["pack", "--output", plain],
    cwd: resolve(import.meta.dirname!, ".."),
  }).output();
  const lines = new TextDecoder().decode(stderr).trimEnd().split("\n");
  console.error("%s", lines.filter((line) => !NEEDS_NO_TYPES.test(line)).join("\n"));
  if (code !== 0) return code;

  await capture(["tar", "-xzf", plain, "-C", folder]);
  const path = join(folder, "package/package.json");
  const stated = { ...JSON.parse(await Deno.readTextFile(path)), engines: manifest.engines };
  const { amqplib, rxjs, ...others } = stated.dependencies;
  stated.dependencies = { ...others, amqplib: amqplib.replace("^", "") };
  stated.peerDependencies = { rxjs };
  await Deno.writeTextFile(path, `${JSON.stringify(stated, null, 2)}\n`);
  await capture(["tar", "-czf", output, "-C", folder, "package"]);
  console.log(output);
  return 0;
}

// A task runs in the project's root, but a path is meant from where it was typed.
Deno.exit(await pack(resolve(Deno.env.get("INIT_CWD") ?? ".", Deno.args[0] ?? "warren.tgz")));
