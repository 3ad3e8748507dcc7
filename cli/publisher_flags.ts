import { UsageError } from "./exit.ts";
import { type CommonFlags, Flags, type Help } from "./flags.ts";
import { kindOf } from "./terminal.ts";

const HELP: Help = {
  script: "publisher.ts",
  summary: "Publish to RabbitMQ. Exits 0 only when every message is confirmed.",
  examples: [
    ['"GBP/USD: 1.2730"', "to the exchange market_data"],
    ["-e orders -k order.paid 42", "to an exchange, with a key"],
    ["-q jobs <lines", "a message a line, to a queue"],
    ["-e orders --format json <saved", "replay a subscriber's records"],
    ["-q jobs --from jobs.dlq", "move what is there, or -n COUNT"],
    ["-q jobs --unpark", "return parked ones, or --discard"],
  ],
  flags: `
  -e, --exchange NAME   -t, --type fanout|topic|direct|headers
  -q, --queue NAME      --queue-type quorum|classic   --plain   --transient
  -k, --key KEY         -H, --header NAME=VALUE (repeatable)
  --file PATH           send a whole file as one message   --content-type TYPE
  --mandatory           fail if nobody receives a message, as a replay or a move
                        does without --allow-unrouted
  --create              with --from, create the queue of -q if it is missing
  --rate 50/s   --delay 10m   --request (print the reply)
  --timeout 30s         give up after so long with no confirm or reply
  --id ID, --reason TEXT   which parked ones; words or --file mend one's body
  --delete, --purge     remove an empty queue or unused exchange; empty a queue`,
};

const TARGET = ["exchange", "type", "key", "queue", "queue-type", "plain", "transient", "timeout"];
const TRIAGE = ["queue", "id", "reason", "count", "timeout"];

/** What the publisher can do in place of plain sending, and the flags that go with each. */
const ACTIONS = {
  unpark: [...TRIAGE, "file"],
  discard: TRIAGE,
  from: [...TARGET, "create", "count", "mandatory", "allow-unrouted"],
  request: ["exchange", "key", "queue", "header", "file", "content-type", "rate", "timeout"],
  delete: ["queue", "exchange"],
  purge: ["queue"],
};

export interface PublisherFlags extends CommonFlags {
  action?: keyof typeof ACTIONS;
  /** Whether the messages are the lines of stdin. */
  stdin: boolean;
  text?: string;
  file?: string;
  from?: string;
  key?: string;
  headers?: Record<string, string>;
  contentType?: string;
  mandatory: boolean;
  /** Whether the exchange or queue is created if it is missing. */
  creates: boolean;
  rate?: number;
  delay?: number;
  timeout: number;
}

export function publisherFlags(args: string[]): PublisherFlags {
  const flags = new Flags(args, {
    file: { type: "string" },
    "content-type": { type: "string" },
    mandatory: { type: "boolean" },
    "allow-unrouted": { type: "boolean" },
    timeout: { type: "string" },
    rate: { type: "string" },
    delay: { type: "string" },
    request: { type: "boolean" },
    create: { type: "boolean" },
    from: { type: "string" },
    unpark: { type: "boolean" },
    discard: { type: "boolean" },
    purge: { type: "boolean" },
  }, HELP);
  const action = flags.action(ACTIONS);
  flags.exclude("queue", "exchange", "key");
  flags.exclude("mandatory", "allow-unrouted", "delay");
  flags.need("queue", "unpark", "discard", "purge");
  if (action !== "discard") flags.need("unpark", "id", "reason");
  if (!action) flags.need("from", "count", "create");
  flags.need("queue", "create");
  if (action === "from" && !flags.has("queue")) flags.need("exchange", "from");
  const common = flags.common(flags.has("key") ? "topic" : "fanout");

  // These messages may be the last copies, so a mistyped target must not swallow them.
  const careful = action === "from" || common.format === "json";
  const routed = careful && !common.queue && !flags.has("allow-unrouted");
  if (routed) flags.need("allow-unrouted", "delay");
  const sends = !action || action === "request";
  const stdin = sends && flags.words.length === 0 && !flags.has("file") && !!kindOf(0);
  checkBody(flags, action);
  return {
    ...common,
    action,
    stdin,
    text: textOf(flags, common, stdin, sends),
    file: flags.one("file"),
    from: flags.one("from"),
    key: flags.one("key"),
    headers: flags.headers(),
    contentType: flags.one("content-type"),
    mandatory: routed || flags.has("mandatory"),
    creates: common.queue
      ? action !== "from" || flags.has("create")
      : flags.has("type") || !(careful || action === "request"),
    rate: flags.rate("rate"),
    delay: flags.duration("delay"),
    timeout: flags.duration("timeout") ?? 30_000,
  };
}

/** Refuses words or a file where they would be ignored, or would replace many messages' bodies. */
function checkBody(flags: Flags, action: PublisherFlags["action"]): void {
  const other = ["file", "discard", "from", "delete", "purge"].find((name) => flags.has(name));
  if (other && flags.words.length > 0) {
    throw new UsageError(`Words don't go with --${other}. Leave one of them out.`);
  }
  const mends = action === "unpark" && (flags.words.length > 0 || flags.has("file"));
  if (mends && flags.all("id").length !== 1) {
    throw new UsageError("Words or --file give one parked message a new body. Type one --id ID.");
  }
}

function textOf(
  flags: Flags,
  { format, marketData }: CommonFlags,
  piped: boolean,
  sends: boolean,
): string | undefined {
  if (format === "json" && !piped) {
    throw new UsageError(
      "--format json reads records from a pipe or < FILE. " +
        "To send a JSON body, type --content-type application/json instead.",
    );
  }
  // Deno has already replaced such bytes by the time that a script sees its arguments.
  if (flags.words.some((word) => word.includes("\ufffd"))) {
    throw new UsageError("The message isn't UTF-8. To send other bytes, use --file.");
  }
  if (flags.words.length > 0) return flags.words.join(" ");
  if (!sends || piped || flags.has("file")) return undefined;
  if (marketData) return "EUR/USD: 1.0855";
  throw new UsageError("There is nothing to send. Type a message, pipe lines in, or use --file.");
}
