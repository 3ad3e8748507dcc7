/**
 * `deno task pack [FILE]`: the tarball of `deno pack`, with the `engines` of deno.json added to its
 * package.json, since `deno pack` has no way to state them.
 *
 * @module
 */
import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import manifest from "../deno.json" with { type: "json" };
import { capture } from "./broker/programs.ts";

async function pack(output: string): Promise<number> {
  using folder = mkdtempDisposableSync(join(tmpdir(), "warren-pack-"));
  const plain = join(folder.path, "plain.tgz");
  const { code } = await new Deno.Command(Deno.execPath(), {
    args: ["pack", "--output", plain],
    cwd: resolve(import.meta.dirname!, ".."),
  }).spawn().status;
  if (code !== 0) return code;

  await capture(["tar", "-xzf", plain, "-C", folder.path]);
  const path = join(folder.path, "package/package.json");
  const stated = { ...JSON.parse(await Deno.readTextFile(path)), engines: manifest.engines };
  await Deno.writeTextFile(path, `${JSON.stringify(stated, null, 2)}\n`);
  await capture(["tar", "-czf", output, "-C", folder.path, "package"]);
  console.log(output);
  return 0;
}

// A task runs in the project's root, but a path is meant from where it was typed.
Deno.exit(await pack(resolve(Deno.env.get("INIT_CWD") ?? ".", Deno.args[0] ?? "warren.tgz")));
