import { existsSync } from "node:fs";
import { delimiter, resolve } from "node:path";

/** The path of the first program called `name` on `PATH`. */
export function which(name: string): string | undefined {
  const folders = (Deno.env.get("PATH") ?? "").split(delimiter).filter(Boolean);
  return folders.map((folder) => resolve(folder, name)).find((path) => existsSync(path));
}

/** Runs a command quietly and returns its stdout. Rejects with its stderr. */
export async function capture(command: string[], signal?: AbortSignal): Promise<string> {
  const [program, ...args] = command;
  const { success, stdout, stderr } = await new Deno.Command(program, { args, signal }).output();
  const decoder = new TextDecoder();
  if (!success) throw new Error(`${command.join(" ")} failed: ${decoder.decode(stderr).trim()}`);
  return decoder.decode(stdout);
}

/** Whether a command exists and succeeds within ten seconds. */
export async function succeeds(command: string[]): Promise<boolean> {
  try {
    await capture(command, AbortSignal.timeout(10_000));
    return true;
  } catch {
    return false;
  }
}

/** Runs an installer in view of the user. It all goes to stderr, as stdout is the caller's. */
export async function runInstaller(what: string, command: string[]): Promise<void> {
  console.error(`Installing ${what}.`);
  const args = ["-c", 'exec "$@" >&2', "sh", ...command];
  const { success, code } = await new Deno.Command("/bin/sh", { args }).spawn().status;
  if (!success) throw new Error(`Cannot install ${what}: the installer exited with code ${code}.`);
}
