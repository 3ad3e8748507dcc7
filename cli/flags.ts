import { parseArgs } from "node:util";
import manifest from "../deno.json" with { type: "json" };
import type { AnyExchangeOptions, ExchangeType, QueueSettings } from "../mod.ts";
import { Answer, UsageError } from "./exit.ts";

/** The flags that a script takes, by their long names. */
export type FlagTable = Record<string, { type: "string" | "boolean"; short?: string }>;

export type Format = "pretty" | "body" | "json";

/** What both scripts are told. */
export interface CommonFlags {
  urls: string[];
  /** Paths of PEM files. */
  tls: { ca?: string; cert?: string; key?: string };
  exchange?: { name: string } & Omit<AnyExchangeOptions<unknown>, "codec">;
  queue?: { name: string } & QueueSettings;
  /** Whether the exchange is the tutorials' `market_data`. */
  marketData: boolean;
  format: Format;
}

const COMMON: FlagTable = {
  url: { type: "string" },
  ca: { type: "string" },
  cert: { type: "string" },
  "cert-key": { type: "string" },
  exchange: { type: "string", short: "e" },
  type: { type: "string", short: "t" },
  queue: { type: "string", short: "q" },
  "queue-type": { type: "string" },
  key: { type: "string", short: "k" },
  header: { type: "string", short: "H" },
  transient: { type: "boolean" },
  format: { type: "string" },
  count: { type: "string", short: "n" },
  help: { type: "boolean", short: "h" },
  version: { type: "boolean" },
};

const UNITS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };

/** A command line. Each reader throws a `UsageError` that says what to type instead. */
export class Flags {
  readonly words: string[] = [];
  #values = new Map<string, string[]>();

  constructor(args: string[], own: FlagTable, help: string) {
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
    if (this.has("help")) throw new Answer(help);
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
    const [, amount, unit = "s"] = /^(\d*\.?\d+) ?(ms|s|m|h)?$/.exec(value.toLowerCase()) ?? [];
    if (Number(amount) > 0) return Math.ceil(Number(amount) * UNITS[unit]);
    throw new UsageError(
      `--${name} can't be "${value}". Type a duration such as 500ms, 10s or 2m.`,
    );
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

  /** `createAs` is the type that the other flags suggest for an exchange that is missing. */
  common(createAs: ExchangeType): CommonFlags {
    this.need("exchange", "type");
    this.need("queue", "queue-type");
    this.need("cert", "cert-key");
    this.need("cert-key", "cert");
    const queueType = this.choice("queue-type", ["quorum", "classic"]);
    if (queueType === "quorum" && this.has("transient")) {
      throw new UsageError("A quorum queue is always durable. Leave out --transient.");
    }
    const queue = this.one("queue");
    const exchange = this.one("exchange") ?? (queue ? undefined : "market_data");
    const marketData = exchange === "market_data";
    const durable = !this.has("transient");
    return {
      urls: this.all("url"),
      tls: { ca: this.one("ca"), cert: this.one("cert"), key: this.one("cert-key") },
      exchange: exchange === undefined ? undefined : {
        name: exchange,
        type: this.has("exchange")
          ? this.choice("type", ["fanout", "topic", "direct", "headers"])
          : "fanout",
        createAs: marketData ? "fanout" : createAs,
        // The tutorials' programs declare it non-durable, and would be refused otherwise.
        durable: durable && (!marketData || queue !== undefined),
      },
      queue: queue === undefined ? undefined : { name: queue, durable, type: queueType },
      marketData,
      format: this.choice("format", ["pretty", "body", "json"]) ?? "pretty",
    };
  }
}

function unknown(flag: string, known: string[]): UsageError {
  const start = flag.slice(2, 5).toLowerCase();
  const guess = start && known.find((name) => name.startsWith(start));
  const advice = guess ? `Did you mean --${guess}?` : "Type --help for the list.";
  const escape = flag.startsWith("--") ? "" : " Put -- before words that start with a dash.";
  return new UsageError(`There is no flag ${flag}. ${advice}${escape}`);
}
