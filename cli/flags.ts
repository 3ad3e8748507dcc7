import { parseArgs } from "node:util";
import manifest from "../deno.json" with { type: "json" };
import type { AnyExchangeOptions, ExchangeType, QueueSettings } from "../mod.ts";
import { Answer, UsageError } from "./exit.ts";

/** The flags that a script takes, by their long names. */
export type FlagTable = Record<string, { type: "string" | "boolean"; short?: string }>;

export type Format = "pretty" | "body" | "json";

/** What both scripts are told. */
export interface CommonFlags {
  /** What the user types to run the script, where that isn't its file. */
  name?: string;
  urls: string[];
  /** Paths of PEM files. */
  tls: { ca?: string; cert?: string; key?: string };
  certLogin: boolean;
  exchange?: { name: string } & Omit<AnyExchangeOptions<unknown>, "codec">;
  queue?: { name: string } & QueueSettings;
  /** Whether the exchange is the tutorials' `market_data`. */
  marketData: boolean;
  /** Whether that is all, so that a script says only what the tutorials' programs do. */
  tutorial: boolean;
  format: Format;
  limit?: number;
  selection: Selection;
}

/** Which parked messages are meant: those with any of the ids, whose reason contains the text. */
export interface Selection {
  ids: string[];
  reason?: string;
}

/** A script's `--help`. Each example is its arguments, and what they do. */
export interface Help {
  script: string;
  summary: string;
  examples: [args: string, meaning: string][];
  flags: string;
}

const COMMON: FlagTable = {
  name: { type: "string" },
  url: { type: "string" },
  ca: { type: "string" },
  cert: { type: "string" },
  "cert-key": { type: "string" },
  "cert-login": { type: "boolean" },
  exchange: { type: "string", short: "e" },
  type: { type: "string", short: "t" },
  queue: { type: "string", short: "q" },
  "queue-type": { type: "string" },
  key: { type: "string", short: "k" },
  header: { type: "string", short: "H" },
  transient: { type: "boolean" },
  plain: { type: "boolean" },
  delete: { type: "boolean" },
  id: { type: "string" },
  reason: { type: "string" },
  format: { type: "string" },
  count: { type: "string", short: "n" },
  help: { type: "boolean", short: "h" },
  version: { type: "boolean" },
};

/** The flags that go with anything. */
const CONNECTION = ["name", "url", "ca", "cert", "cert-key", "cert-login"];

const COMMON_HELP = `
  --url URL             repeatable (default: $AMQP_URL or amqp://localhost)
  --ca, --cert, --cert-key FILE   for amqps://; --cert-login needs no password
  -h, --help   --version`;

const UNITS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** A command line. Each reader throws a `UsageError` that says what to type instead. */
export class Flags {
  readonly words: string[] = [];
  #values = new Map<string, string[]>();

  constructor(args: string[], own: FlagTable, help: Help) {
    const options = { ...COMMON, ...own };
    // Not strict, because parseArgs's own errors take several lines and can quote a password.
    for (const token of parseArgs({ args, options, strict: false, tokens: true }).tokens) {
      if (token.kind === "positional") this.words.push(token.value);
      if (token.kind !== "option") continue;
      const { name, rawName, value, inlineValue } = token;
      if (!Object.hasOwn(options, name)) throw unknown(rawName, Object.keys(options));
      if (options[name].type === "boolean") {
        if (value !== undefined) throw new UsageError(`${rawName} takes no value. Type it alone.`);
      } else if (value === undefined || (!inlineValue && /^-\D/.test(value))) {
        throw new UsageError(`${rawName} needs a value. Type --${name}=VALUE.`);
      }
      this.#values.set(name, [...this.all(name), value ?? ""]);
    }
    if (this.has("help")) throw new Answer(layOut(help, this.one("name")));
    if (this.has("version")) throw new Answer(`Warren ${manifest.version}`);
  }

  has(name: string): boolean {
    return this.#values.has(name);
  }

  all(name: string): string[] {
    return this.#values.get(name) ?? [];
  }

  one(name: string): string | undefined {
    if (this.all(name).length > 1) throw new UsageError(`Give --${name} only once.`);
    const [value] = this.all(name);
    if (value === "" && name !== "key") throw new UsageError(`--${name} is empty. Give a value.`);
    return value;
  }

  choice<const C extends string>(name: string, choices: C[]): C | undefined {
    const value = this.one(name)?.toLowerCase() as C | undefined;
    if (value === undefined || choices.includes(value)) return value;
    throw new UsageError(`--${name} can't be "${value}". Type one of: ${choices.join(", ")}.`);
  }

  integer(name: string, max = Number.MAX_SAFE_INTEGER): number | undefined {
    const value = this.one(name);
    if (value === undefined) return undefined;
    if (/^\d+$/.test(value) && Number(value) >= 1 && Number(value) <= max) return Number(value);
    const range = max === Number.MAX_SAFE_INTEGER ? "1 or more" : `from 1 to ${max}`;
    throw new UsageError(`--${name} can't be "${value}". Type a whole number, ${range}.`);
  }

  /** In milliseconds. A bare number means seconds, as it does to `sleep`. */
  duration(name: string): number | undefined {
    const value = this.one(name);
    if (value === undefined) return undefined;
    const [, amount, unit = "s"] = /^(\d*\.?\d+) ?(ms|s|m|h|d)?$/.exec(value.toLowerCase()) ?? [];
    if (Number(amount) > 0) return Math.ceil(Number(amount) * UNITS[unit]);
    throw new UsageError(
      `--${name} can't be "${value}". Type a duration such as 500ms, 10s or 2m.`,
    );
  }

  /** In messages a second, which is what a bare number means. */
  rate(name: string): number | undefined {
    const value = this.one(name);
    if (value === undefined) return undefined;
    const [, amount, unit = "s"] = /^(\d*\.?\d+)(?:\/([smh]))?$/.exec(value.toLowerCase()) ?? [];
    if (Number(amount) > 0) return Number(amount) * 1000 / UNITS[unit];
    throw new UsageError(`--${name} can't be "${value}". Type a rate such as 50/s or 10/m.`);
  }

  headers(): Record<string, string> | undefined {
    const headers = new Map<string, string>();
    for (const pair of this.all("header")) {
      const [, name, value] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
      if (!name) throw new UsageError(`--header can't be "${pair}". Type -H name=value.`);
      if (headers.has(name)) throw new UsageError(`Give the header "${name}" only once.`);
      headers.set(name, value);
    }
    return headers.size > 0 ? Object.fromEntries(headers) : undefined;
  }

  /** Refuses each of `names` that is given without `needed`. */
  need(needed: string, ...names: string[]): void {
    const name = names.find((name) => this.has(name));
    if (name && !this.has(needed)) throw new UsageError(`--${name} needs --${needed}. Add it.`);
  }

  /** Refuses each of `names` that is given with `chosen`. */
  exclude(chosen: string, ...names: string[]): void {
    const name = names.find((name) => this.has(name));
    if (name && this.has(chosen)) {
      throw new UsageError(`--${name} doesn't go with --${chosen}. Leave one of them out.`);
    }
  }

  /** Which of `actions` is given, if any. Each lists the only other flags that go with it. */
  action<const A extends string>(actions: Record<A, string[]>): A | undefined {
    const chosen = (Object.keys(actions) as A[]).find((name) => this.has(name));
    if (!chosen) return undefined;
    const allowed = [chosen, ...actions[chosen], ...CONNECTION];
    this.exclude(chosen, ...[...this.#values.keys()].filter((name) => !allowed.includes(name)));
    return chosen;
  }

  /** `createAs` is the type that the other flags suggest for an exchange that is missing. */
  common(createAs: ExchangeType): CommonFlags {
    this.need("exchange", "type");
    this.need("queue", "queue-type", "plain");
    this.exclude("plain", "transient");
    if (this.has("delete") && this.has("queue") === this.has("exchange")) {
      throw new UsageError("--delete takes either -q QUEUE or -e EXCHANGE. Type one of them.");
    }
    this.need("cert", "cert-key", "cert-login");
    this.need("cert-key", "cert");
    const queueType = this.choice("queue-type", ["quorum", "classic"]);
    if (queueType === "quorum" && this.has("transient")) {
      throw new UsageError("A quorum queue is always durable. Leave out --transient.");
    }
    const queue = this.one("queue");
    const exchange = this.one("exchange") ??
      (queue || this.has("stream") ? undefined : "market_data");
    const marketData = exchange === "market_data";
    const durable = !this.has("transient");
    const plain = this.has("plain");
    return {
      name: this.one("name"),
      urls: this.all("url"),
      tls: { ca: this.one("ca"), cert: this.one("cert"), key: this.one("cert-key") },
      certLogin: this.has("cert-login"),
      exchange: exchange === undefined ? undefined : {
        name: exchange,
        type: this.has("exchange")
          ? this.choice("type", ["fanout", "topic", "direct", "headers"])
          : "fanout",
        createAs: marketData ? "fanout" : createAs,
        // The tutorials' programs declare it non-durable, and would be refused otherwise.
        durable: durable && (!marketData || queue !== undefined),
      },
      queue: queue === undefined ? undefined : { name: queue, durable, type: queueType, plain },
      marketData,
      tutorial: marketData && queue === undefined,
      format: this.choice("format", ["pretty", "body", "json"]) ?? "pretty",
      limit: this.integer("count"),
      selection: { ids: this.all("id"), reason: this.one("reason") },
    };
  }
}

function layOut({ script, summary, examples, flags }: Help, name = script): string {
  const width = Math.max(...examples.map(([args]) => args.length));
  const lines = examples.map(([args, meaning]) => `  ${name} ${args.padEnd(width)}  ${meaning}`);
  return `${summary}\n\n${lines.join("\n")}\n${flags}${COMMON_HELP}`;
}

function unknown(flag: string, known: string[]): UsageError {
  const start = flag.slice(2, 5).toLowerCase();
  const guess = start && known.find((name) => name.startsWith(start));
  const advice = guess ? `Did you mean --${guess}?` : "Type --help for the list.";
  const escape = flag.startsWith("--") ? "" : " Put -- before words that start with a dash.";
  return new UsageError(`There is no flag ${flag}. ${advice}${escape}`);
}
