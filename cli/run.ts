import { connect, WarrenError } from "../mod.ts";
import type { Bus, BusEvent, ConnectOptions, ErrorCode } from "../mod.ts";
import { command } from "./advice.ts";
import { Answer, Failure, stop, stopped, UsageError } from "./exit.ts";
import type { CommonFlags } from "./flags.ts";
import { note, warn } from "./terminal.ts";

const DEFAULT_URL = "amqp://localhost";

const ADVICE: Partial<Record<ErrorCode, string>> = {
  UNREACHABLE: ' Start one with "deno task broker", or name yours with --url.',
  TLS_FAILED: " The flags are --ca, --cert and --cert-key.",
};

let unfinished: Promise<unknown> | undefined;

/** Has an early stop leave the bus open until `work`, which must heed `stopped`, has ended. */
export function finishFirst<T>(work: Promise<T>): Promise<T> {
  unfinished = work.catch(() => {});
  return work;
}

/**
 * Parses the command line, connects, does `job`, closes and exits. Ctrl-C, SIGTERM and a failure of
 * stdout close the bus early, which ends the job's streams.
 */
export async function run<F extends CommonFlags>(
  parse: (args: string[]) => F,
  job: (bus: Bus, flags: F) => Promise<void>,
): Promise<never> {
  let failure: unknown;
  try {
    const flags = parse(Deno.args);
    const bus = await open(flags);
    stopped.onabort = () => unfinished ? unfinished.then(() => void bus.close()) : bus.close();
    onSignals(() => stop());
    bus.events.subscribe((event) => tell(event, flags));
    // Whatever makes the close fail has made the job fail first, with more to tell.
    bus.closed.catch(() => {});
    await job(bus, flags).catch((error) => {
      if (!(error instanceof Deno.errors.BrokenPipe)) throw error;
    });
    await bus.close();
  } catch (error) {
    failure = error;
  }
  if (stopped.reason instanceof Failure) failure = stopped.reason;
  Deno.exit(failure === undefined ? 0 : report(failure));
}

function tell(event: BusEvent, flags: CommonFlags): void {
  if (event.type === "connected") return note(event.message);
  if (event.type !== "parked") return warn(event.message);
  warn(`${event.message}. To list them: ${command(flags, ["-q", event.queue], ["--parked"])}`);
}

async function open({ urls, tls: files, certLogin }: CommonFlags): Promise<Bus> {
  const url = urls.length > 0 ? urls : defaultUrl();
  const pems = Object.entries(files).filter(([, path]) => path)
    .map(([name, path]) => [name, readPem(path)]);
  const tls = pems.length > 0 ? Object.fromEntries(pems) : undefined;
  const options: ConnectOptions = { tls, mechanism: certLogin ? "external" : undefined };
  try {
    return await connect(url, { ...options, connectTimeout: 1500 });
  } catch (error) {
    // A refusal is told at once. Silence may be only a slow network.
    if (!(error instanceof WarrenError) || error.code !== "UNREACHABLE" || error.cause) throw error;
    warn(`${error.message} Still trying.`);
    return await connect(url, options);
  }
}

function readPem(path: string): string {
  try {
    return Deno.readTextFileSync(path);
  } catch (error) {
    throw new Failure(`Cannot read ${path}: ${(error as Error).message}.`);
  }
}

function defaultUrl(): string {
  if (Deno.permissions.querySync({ name: "env", variable: "AMQP_URL" }).state === "granted") {
    return Deno.env.get("AMQP_URL")?.trim() || DEFAULT_URL;
  }
  note(`Using ${DEFAULT_URL}. For another broker, pass --url, or --allow-env=AMQP_URL.`);
  return DEFAULT_URL;
}

function onSignals(drain: () => void): void {
  let firstAt: number | undefined;
  for (const [signal, code] of [["SIGINT", 130], ["SIGTERM", 143]] as const) {
    Deno.addSignalListener(signal, () => {
      firstAt ??= Date.now();
      // Under `deno task`, one Ctrl-C comes twice: from the terminal, and passed on by the task.
      if (Date.now() - firstAt > 100) Deno.exit(code);
      drain();
    });
  }
}

/** Says what went wrong, and gives the exit code. */
function report(error: unknown): number {
  if (error instanceof Answer) {
    console.log(error.message);
    return 0;
  }
  const cause = error instanceof Failure && error.cause || error;
  const code = cause instanceof WarrenError ? cause.code : undefined;
  const message = error instanceof Error ? error.message : String(error);
  warn(message + (code && ADVICE[code] || ""));
  return error instanceof UsageError || code === "INVALID_ARGUMENT" ? 2 : 1;
}
