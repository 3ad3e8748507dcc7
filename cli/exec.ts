// Runs a shell command for each message. No part of a message is ever in the command line.
import { setTimeout as sleep } from "node:timers/promises";
import type { HandlerContext, Message } from "../mod.ts";
import { Failure, stop, UsageError } from "./exit.ts";
import { inflated } from "./formats.ts";
import { tagged } from "./record.ts";

/** What a shell exits with when it can't find or run a program. */
const NOT_RUNNABLE = [126, 127];

type Worker = (message: Message<Uint8Array>, context: HandlerContext) => Promise<void>;

/** What would fail for every message is no fault of theirs, so it ends the script and parks none. */
export async function worker(line: string): Promise<Worker> {
  const checked = await Promise.try(() => new Deno.Command("sh", { args: ["-nc", line] }).output())
    .catch((error) => {
      throw new Failure(`Cannot run commands, for which Deno needs --allow-run: ${error.message}`);
    });
  if (!checked.success) {
    throw new UsageError(`--exec is wrong: ${new TextDecoder().decode(checked.stderr).trim()}`);
  }
  let hasWorked = false;
  return async (message, context) => {
    const { code, signal, complaint } = await execute(line, message, context);
    if (code === 0) return void (hasWorked = true);
    const ending = signal ? `was ended by ${signal}` : `exited with code ${code}`;
    const failure = new Failure(`The command ${ending}${complaint ? `: ${complaint}` : "."}`);
    if (!hasWorked && NOT_RUNNABLE.includes(code)) stop(failure);
    // The script's own stack says nothing of why the command failed.
    throw Object.assign(failure, { stack: undefined });
  };
}

async function execute(
  line: string,
  message: Message<Uint8Array>,
  { signal, attempt }: HandlerContext,
): Promise<Deno.CommandStatus & { complaint?: string }> {
  const env = { ...environment(message), WARREN_ATTEMPT: `${attempt}` };
  const args = ["-c", line];
  // In a process group of its own, it doesn't get the terminal's Ctrl-C, and so can finish.
  const child = new Deno.Command("sh", {
    args,
    env,
    detached: true,
    stdin: "piped",
    stderr: "piped",
  })
    .spawn();
  const kill = () => killGroup(child);
  signal.addEventListener("abort", kill);
  globalThis.addEventListener("unload", kill);
  // A command needn't read its input.
  ReadableStream.from([inflated(message)]).pipeTo(child.stdin).catch(() => {});
  let tail = "";
  const passedOn = (async () => {
    const decoder = new TextDecoder();
    for await (let chunk of child.stderr) {
      tail = (tail + decoder.decode(chunk, { stream: true })).slice(-500);
      while (chunk.length > 0) chunk = chunk.subarray(await Deno.stderr.write(chunk));
    }
  })().catch(() => {});
  const status = await child.status;
  signal.removeEventListener("abort", kill);
  globalThis.removeEventListener("unload", kill);
  // Something that the command left running may keep its stderr open.
  await Promise.race([passedOn, sleep(100)]);
  return { ...status, complaint: tail.trim().split("\n").at(-1) };
}

/** Signalling a group takes the whole of --allow-run. With less, this ends the shell alone. */
function killGroup(child: Deno.ChildProcess): void {
  const mayKillGroup = Deno.permissions.querySync({ name: "run" }).state === "granted";
  // It throws if the command has ended already.
  Promise.try(() => mayKillGroup ? Deno.kill(-child.pid, "SIGTERM") : child.kill()).catch(() => {});
}

function environment(message: Message<Uint8Array>): Record<string, string> {
  const { exchange, key, id = "", headers, properties: { contentType = "" } } = message;
  const variables = {
    EXCHANGE: exchange,
    KEY: key,
    ID: id,
    CONTENT_TYPE: contentType,
    HEADERS: tagged(headers),
  };
  return Object.fromEntries(
    Object.entries(variables).map(([name, value]) => [`WARREN_${name}`, value]),
  );
}
