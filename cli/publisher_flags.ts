import process from "node:process";
import { UsageError } from "./exit.ts";
import { type CommonFlags, Flags } from "./flags.ts";

const HELP = `Publish to RabbitMQ. Exits 0 only when every message is confirmed.

  publisher.ts "GBP/USD: 1.2730"               to the exchange market_data
  publisher.ts -e orders -k order.paid 42      to an exchange, with a key
  seq 1000 | publisher.ts -q jobs              a message a line, to a work queue
  publisher.ts -e orders --format json <saved  replay a subscriber's records
  publisher.ts -q jobs --unpark                return parked messages

  -e, --exchange NAME   -t, --type fanout|topic|direct|headers
  -q, --queue NAME      --queue-type quorum|classic
  -k, --key KEY         -H, --header NAME=VALUE (repeatable)
  --transient           create what is missing as non-durable
  --format body|json    what each line of input is (body)
  --file PATH           send a whole file as one message
  --content-type TYPE   default: text/plain for text
  --mandatory           fail if nobody receives a message
  --timeout 30s         give up after so long with no confirm
  --unpark              with -q: all of them, -n COUNT, or --id ID
  --url URL             repeatable (default: $AMQP_URL or amqp://localhost)
  --ca, --cert, --cert-key FILE   PEM files for amqps://
  -h, --help   --version`;

export interface PublisherFlags extends CommonFlags {
  /** Set if the messages are the lines of stdin. A pipe may never end, but a file should. */
  stdin?: "pipe" | "file";
  text?: string;
  file?: string;
  key?: string;
  headers?: Record<string, string>;
  contentType?: string;
  mandatory: boolean;
  timeout: number;
  unpark?: { id?: string; limit?: number };
}

export function publisherFlags(args: string[]): PublisherFlags {
  const flags = new Flags(args, {
    file: { type: "string" },
    "content-type": { type: "string" },
    mandatory: { type: "boolean" },
    timeout: { type: "string" },
    unpark: { type: "boolean" },
    id: { type: "string" },
  }, HELP);
  flags.exclude("queue", "exchange", "key");
  flags.need("queue", "unpark");
  flags.need("unpark", "id", "count");
  flags.exclude("unpark", "file", "header", "content-type", "mandatory", "format");
  flags.exclude("unpark", "transient", "queue-type");
  const common = flags.common(flags.has("key") ? "topic" : "fanout");
  const given = flags.words.length > 0 || flags.has("file") || flags.has("unpark");
  const stdin = given ? undefined : stdinKind();
  return {
    ...common,
    stdin,
    text: textOf(flags, common, stdin !== undefined),
    file: flags.one("file"),
    key: flags.one("key"),
    headers: flags.headers(),
    contentType: flags.one("content-type"),
    mandatory: flags.has("mandatory"),
    timeout: flags.duration("timeout") ?? 30_000,
    unpark: flags.has("unpark")
      ? { id: flags.one("id"), limit: flags.integer("count") }
      : undefined,
  };
}

function textOf(
  flags: Flags,
  { format, marketData }: CommonFlags,
  piped: boolean,
): string | undefined {
  const other = ["file", "unpark"].find((name) => flags.has(name));
  if (other && flags.words.length > 0) {
    throw new UsageError(`Words don't go with --${other}. Leave one of them out.`);
  }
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
  if (other || piped) return undefined;
  if (marketData) return "EUR/USD: 1.0855";
  throw new UsageError("There is nothing to send. Type a message, pipe lines in, or use --file.");
}

/** Unlike `isTerminal`, this also tells /dev/null from input. */
function stdinKind(): PublisherFlags["stdin"] {
  // Not imported, since loading it would add a twentieth to the time of sending one message.
  const stdin = process.getBuiltinModule("node:fs").fstatSync(0);
  if (stdin.isFile()) return "file";
  return stdin.isFIFO() || stdin.isSocket() ? "pipe" : undefined;
}
