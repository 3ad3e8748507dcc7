import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { runInstaller, which } from "./programs.ts";

/**
 * Returns the prefix of a cached conda-forge environment, and creates it first if need be. The
 * cache goes by `name` alone, so change the name when `packages` changes.
 */
export async function condaEnvironment(name: string, packages: string[]): Promise<string> {
  const prefix = prefixOf(name);
  if (isCached(name)) return prefix;

  const wanted = packages.join(", ");
  const conda = findConda();
  if (!conda) throw new Error(`Cannot install ${wanted}: it takes micromamba, mamba or conda.`);

  await Deno.mkdir(dirname(prefix), { recursive: true });
  using lock = await Deno.open(`${prefix}.lock`, { create: true, write: true });
  await lock.lock(true);
  if (isCached(name)) return prefix;

  // An environment has its own path built in, so it can't be made elsewhere and moved when whole.
  await Deno.writeTextFile(unfinishedMarker(prefix), "");
  if (existsSync(prefix)) await Deno.remove(prefix, { recursive: true });
  const create = [conda, "create", "--yes", "--quiet", "--prefix", prefix];
  const channel = ["--channel", "conda-forge", "--override-channels"];
  await runInstaller(`${wanted} from conda-forge into ${prefix}`, [
    ...create,
    ...channel,
    ...packages,
  ]);
  await Deno.remove(unfinishedMarker(prefix));
  return prefix;
}

/** Whether the environment `name` is in the cache, and whole. */
export function isCached(name: string): boolean {
  const prefix = prefixOf(name);
  return existsSync(join(prefix, "conda-meta")) && !existsSync(unfinishedMarker(prefix));
}

/** The path of a program that installs conda packages. */
export function findConda(): string | undefined {
  return which("micromamba") ?? which("mamba") ?? which("conda");
}

function prefixOf(name: string): string {
  const cache = Deno.env.get("XDG_CACHE_HOME") || join(homedir(), ".cache");
  return resolve(cache, "warren", name);
}

function unfinishedMarker(prefix: string): string {
  return `${prefix}.unfinished`;
}
