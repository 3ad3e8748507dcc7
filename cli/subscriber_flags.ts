import type { Bindings } from "../mod.ts";
import { UsageError } from "./exit.ts";
import { type CommonFlags, Flags } from "./flags.ts";

const HELP = `Print messages from RabbitMQ. Each is acknowledged only once it is written.

  subscriber.ts                               the fanout exchange market_data
  subscriber.ts -e orders -k 'order.#'        a copy of what passes, by key
  subscriber.ts -e orders -k '#' -q audit     the same, kept while you are away
  subscriber.ts -q jobs -n 10 --format body   take ten from a work queue
  subscriber.ts -q jobs --parked              see what failed, and why

  -e, --exchange NAME   -t, --type fanout|topic|direct|headers
  -q, --queue NAME      --queue-type quorum|classic
  -k, --key PATTERN     repeatable; * is one word, # any number
  -H, --header NAME=VALUE   repeatable, with --match all|any (all)
  --transient           create what is missing as non-durable
  --format pretty|body|json   json is lossless, and publisher.ts reads it
  -n, --count N         stop after N messages, having fetched no more
  --idle-timeout 10s    stop after so long with no message
  --prefetch N          how many messages to fetch ahead (256)
  --parked              with -q: list parked messages, and take none
  --url URL             repeatable (default: $AMQP_URL or amqp://localhost)
  --ca, --cert, --cert-key FILE   PEM files for amqps://
  -h, --help   --version`;

export interface SubscriberFlags extends CommonFlags {
  bindings: Bindings;
  limit?: number;
  idleTimeout: number;
  prefetch: number;
  parked: boolean;
}

export function subscriberFlags(args: string[]): SubscriberFlags {
  const flags = new Flags(args, {
    match: { type: "string" },
    "idle-timeout": { type: "string" },
    prefetch: { type: "string" },
    parked: { type: "boolean" },
  }, HELP);
  if (flags.words.length > 0) {
    throw new UsageError("The subscriber takes only flags. Type -e EXCHANGE, -k KEY or -q QUEUE.");
  }
  flags.need("queue", "parked");
  flags.exclude("parked", "exchange", "idle-timeout", "prefetch", "transient", "queue-type");
  flags.need("exchange", "key", "header");
  flags.need("header", "match");
  flags.exclude("key", "header");
  const keys = flags.has("key") ? flags.all("key") : undefined;
  const headers = flags.headers();
  const common = flags.common(keys ? "topic" : headers ? "headers" : "fanout");
  checkBindings(flags, common);
  return {
    ...common,
    bindings: { keys, headers, match: flags.choice("match", ["all", "any"]) },
    limit: flags.integer("count"),
    idleTimeout: flags.duration("idle-timeout") ?? Infinity,
    prefetch: flags.integer("prefetch", 65535) ?? 256,
    parked: flags.has("parked"),
  };
}

function checkBindings(flags: Flags, { exchange, queue }: CommonFlags): void {
  const type = exchange?.type;
  if (!type) return;
  const routesBy = { fanout: undefined, topic: "key", direct: "key", headers: "header" }[type];
  const ignored = ["key", "header"].find((name) => flags.has(name) && name !== routesBy);
  if (ignored) {
    const fitting = ignored === "key" ? "topic" : "headers";
    throw new UsageError(`A ${type} exchange ignores --${ignored}. Type --type ${fitting}.`);
  }
  if (routesBy && !flags.has(routesBy) && (type === "direct" || queue)) {
    const example = { topic: "-k '#'", direct: "-k KEY", headers: "-H NAME=VALUE", fanout: "" };
    throw new UsageError(`Say what to take from this ${type} exchange. Type ${example[type]}.`);
  }
}
