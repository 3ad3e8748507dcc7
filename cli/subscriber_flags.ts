import type { Bindings } from "../mod.ts";
import { UsageError } from "./exit.ts";
import { type CommonFlags, Flags, type Help } from "./flags.ts";
import { kindOf } from "./terminal.ts";

const HELP: Help = {
  script: "subscriber.ts",
  summary: "Print messages from RabbitMQ. Reading a queue removes its messages.",
  examples: [
    ["", "the fanout exchange market_data"],
    ["-e orders -k 'order.#'", "a copy of what passes; -q keeps it"],
    ["-q jobs -n 10 --format body", "take ten from a work queue"],
    ["-q jobs --peek", "look, and take none; --info counts"],
    ["-q jobs --parked", "what failed; --id ID, --reason TEXT"],
    ["-q jobs --exec ./job.sh", "a command for each, body on stdin"],
    ["--stream audit --since 1h", "or a time, or first; --to-end stops"],
  ],
  flags: `
  -e, --exchange NAME   -t, --type fanout|topic|direct|headers
  -q, --queue NAME      --queue-type quorum|classic   --plain   --transient
  -k, --key PATTERN     repeatable; * is one word, # any number
  -H, --header NAME=VALUE   repeatable, with --match all|any (all)
  --format pretty|body|json   json is lossless, and the publisher reads it
  -v, --verbose         also show times, properties and headers
  --force               --peek at a quorum queue that counts it as a delivery
  -n, --count N | --all   how many to take; a queue needs one of them in a pipe
  --idle-timeout 10s    stop after so long with none   --prefetch N
  --delete, --unbind    remove an empty queue or an exchange, or a binding`,
};

/** What the subscriber can do in place of subscribing, and the flags that go with each. */
const ACTIONS = {
  peek: ["queue", "force", "count", "format", "verbose"],
  info: ["queue", "format"],
  parked: ["queue", "count", "format", "verbose", "id", "reason"],
  delete: ["queue", "exchange"],
  unbind: ["queue", "exchange", "type", "key", "header", "match"],
};

export interface SubscriberFlags extends CommonFlags {
  action?: keyof typeof ACTIONS;
  bindings: Bindings;
  stream?: { name: string; from?: "first" | Date; follow: boolean };
  exec?: string;
  verbose: boolean;
  force: boolean;
  idleTimeout: number;
  prefetch?: number;
}

export function subscriberFlags(args: string[]): SubscriberFlags {
  const flags = new Flags(args, {
    match: { type: "string" },
    "idle-timeout": { type: "string" },
    prefetch: { type: "string" },
    verbose: { type: "boolean", short: "v" },
    peek: { type: "boolean" },
    force: { type: "boolean" },
    info: { type: "boolean" },
    parked: { type: "boolean" },
    unbind: { type: "boolean" },
    exec: { type: "string" },
    stream: { type: "string" },
    since: { type: "string" },
    "to-end": { type: "boolean" },
    all: { type: "boolean" },
  }, HELP);
  if (flags.words.length > 0) {
    throw new UsageError("The subscriber takes only flags. Type -e EXCHANGE, -k KEY or -q QUEUE.");
  }
  const action = flags.action(ACTIONS);
  flags.need("queue", "peek", "info", "parked", "unbind", "all");
  flags.exclude("all", "count");
  flags.need("parked", "id", "reason");
  flags.need("peek", "force");
  flags.need("stream", "since", "to-end");
  flags.exclude("stream", "queue", "exchange", "transient");
  flags.exclude("exec", "format", "verbose");
  flags.need("exchange", "key", "header", "unbind");
  flags.need("header", "match");
  flags.exclude("key", "header");
  const keys = flags.has("key") ? flags.all("key") : undefined;
  const headers = flags.headers();
  const common = flags.common(keys ? "topic" : headers ? "headers" : "fanout");
  checkBindings(flags, common);
  if (flags.has("verbose") && common.format === "body") {
    throw new UsageError("--format body shows only bodies. Leave it or --verbose out.");
  }
  if (!action) checkPipe(flags);
  const stream = flags.one("stream");
  return {
    ...common,
    action,
    bindings: { keys, headers, match: flags.choice("match", ["all", "any"]) },
    stream: stream === undefined
      ? undefined
      : { name: stream, from: since(flags), follow: !flags.has("to-end") },
    exec: flags.one("exec"),
    verbose: flags.has("verbose"),
    force: flags.has("force"),
    idleTimeout: flags.duration("idle-timeout") ?? Infinity,
    prefetch: flags.integer("prefetch", 65535),
  };
}

/** A message is acknowledged once its line is written, and a pipe never tells what was read of that. */
function checkPipe(flags: Flags): void {
  const isDeliberate = ["count", "all", "exec"].some((name) => flags.has(name));
  if (!flags.has("queue") || isDeliberate || kindOf(1) !== "pipe") return;
  throw new UsageError(
    "This would take the queue's messages into a pipe, and lose those that the next program " +
      "doesn't read. Say how many to take, with -n COUNT or --all. To look without taking, type " +
      "--peek. To remove each only when a command has succeeded, type --exec COMMAND.",
  );
}

function since(flags: Flags): "first" | Date | undefined {
  const value = flags.one("since");
  if (value === undefined || value === "first") return value;
  if (/^\d{4}-\d\d-\d\d/.test(value) && Date.parse(value) >= 0) return new Date(value);
  try {
    return new Date(Math.max(0, Date.now() - flags.duration("since")!));
  } catch {
    throw new UsageError(`--since can't be "${value}". Type 1h, 2030-01-31T12:00Z or first.`);
  }
}

/** The flag that chooses among the messages of each type of exchange. */
const ROUTES_BY: Record<string, string> = { topic: "key", direct: "key", headers: "header" };

function checkBindings(flags: Flags, { exchange, queue }: CommonFlags): void {
  const type = exchange?.type;
  if (!type) return;
  const routesBy = ROUTES_BY[type];
  const ignored = ["key", "header"].find((name) => flags.has(name) && name !== routesBy);
  if (ignored) {
    const fitting = ignored === "key" ? "topic" : "headers";
    throw new UsageError(`A ${type} exchange ignores --${ignored}. Type --type ${fitting}.`);
  }
  if (routesBy && !flags.has(routesBy) && (type === "direct" || queue)) {
    const example = type === "topic" ? "-k '#'" : routesBy === "key" ? "-k KEY" : "-H NAME=VALUE";
    throw new UsageError(`Say what to take from this ${type} exchange. Type ${example}.`);
  }
}
