/**
 * Processes that cannot outlive this one.
 *
 * Each runs under a shell that waits on a pipe from us. The kernel closes the pipe however we end,
 * SIGKILL included, so no signal handler is needed. The shell is detached from our process group,
 * or Ctrl-C would end it before it had tidied up.
 *
 * @module
 */

// A line on stdin asks for the kill alone. The end of stdin means that the parent has died, and
// every supervisor then removes the folder: only the last one can be sure that nothing writes to it.
const SUPERVISOR = `
folder=$1
shift
"$@" </dev/null &
child=$!
exec >/dev/null 2>&1
read -r request
kill -9 $child
wait $child
code=$?
[ -n "$request" ] || rm -rf "$folder"
exit $code
`;

/** How a process ended, and what it printed. */
export interface Outcome {
  success: boolean;
  stdout: string;
  stderr: string;
}

/** A running process. */
export interface Supervised {
  /** Resolves when the process has ended, and so have the helpers that share its output. */
  readonly ended: Promise<Outcome>;
  /** Sends SIGKILL and waits for the end. */
  kill(): Promise<void>;
}

/** Runs `command` in `folder` with only `env`. If this process dies, it and the folder go too. */
export function supervise(
  command: string[],
  folder: string,
  env: Record<string, string>,
): Supervised {
  const shell = new Deno.Command("/bin/sh", {
    args: ["-c", SUPERVISOR, "warren-supervisor", folder, ...command],
    cwd: folder,
    env,
    clearEnv: true,
    detached: true,
    stdin: "piped",
    stdout: "piped",
    stderr: "piped",
  }).spawn();

  let request: Promise<void> | undefined;
  const requestKill = (): Promise<void> => request ??= sendLastLine(shell.stdin);

  async function outcome(): Promise<Outcome> {
    const [stdout, stderr] = await Promise.all([readText(shell.stdout), readText(shell.stderr)]);
    // The output has closed, so the command is over, but its shell is still waiting for a word.
    await requestKill();
    const { success } = await shell.status;
    return { success, stdout, stderr };
  }

  const ended = outcome();
  return {
    ended,
    async kill(): Promise<void> {
      await requestKill();
      await ended;
    },
  };
}

/** Runs `command` when the returned function is called or this process ends, whichever is first. */
export function deferCommand(command: string[]): () => Promise<void> {
  const shell = new Deno.Command("/bin/sh", {
    args: ["-c", 'read -r request; exec "$@"', "warren-cleanup", ...command],
    detached: true,
    stdin: "piped",
    stdout: "null",
    stderr: "null",
  }).spawn();
  return async () => {
    await sendLastLine(shell.stdin);
    await shell.status;
  };
}

async function sendLastLine(stdin: WritableStream<Uint8Array>): Promise<void> {
  const writer = stdin.getWriter();
  try {
    await writer.write(new TextEncoder().encode("end\n"));
    await writer.close();
  } catch {
    // The shell has already gone.
  }
}

function readText(stream: ReadableStream<Uint8Array>): Promise<string> {
  return new Response(stream).text();
}
