// What Warren asks the broker for. Users' queues are made from this, so it is a stored format.
import { Buffer } from "node:buffer";
import { type MessageHeaders, withHeaders } from "../message/headers.ts";
import { DELAY_PREFIX, DELAY_TARGET, PARKED_SUFFIX } from "../message/raw.ts";
import { checkIntegers, checkName, invalid, quote } from "../support/errors.ts";
import { isPlainObject, mapValues, sha256 } from "../support/values.ts";

/**
 * Arguments as amqplib takes them, with `{ "!": type, value }` where JavaScript lacks the type.
 * @internal
 */
export type Arguments = Record<string, unknown>;

export function toArguments(given: MessageHeaders): Arguments {
  // Only to refuse what no table can hold.
  withHeaders(undefined, given);
  const convert = (value: unknown): unknown => {
    if (typeof value === "bigint") return { "!": "long", value };
    if (value instanceof Date) return { "!": "timestamp", value: Math.floor(+value / 1000) };
    if (Array.isArray(value)) return value.map(convert);
    return isPlainObject(value) ? mapValues(value, convert) : value;
  };
  const defined = Object.entries(given).filter(([, value]) => value !== undefined);
  return mapValues(Object.fromEntries(defined), convert);
}

/** How an exchange chooses queues: all, by key pattern, by exact key, by headers, or as a plugin says. */
export type ExchangeType = "fanout" | "topic" | "direct" | "headers" | `x-${string}`;

export interface ExchangeSpec {
  name: string;
  type?: ExchangeType;
  createAs?: ExchangeType;
  durable?: boolean;
  arguments?: Arguments;
  /** The arguments that an existing exchange must agree with. */
  explicit?: string[];
}

/** How to create a queue. But for `durable`, an existing queue must agree with those you give. */
export interface QueueSettings {
  /** Whether it survives a broker restart. Default: true. */
  durable?: boolean;
  /** Default: `"quorum"`. A classic queue gets no arguments of Warren's own. */
  type?: "quorum" | "classic";
  /** How often the broker delivers a message again before it parks it. Default: 1000. */
  deliveryLimit?: number;
  /** The most messages that wait in it. A full work queue refuses more, and a subscription parks its oldest. */
  maxLength?: number;
  /** Whether only one consumer at a time gets messages, which keeps them in order. */
  singleActive?: boolean;
  /** Whether to add no arguments of Warren's own, so that other programs can declare it too. */
  plain?: boolean;
  /** Other queue arguments, such as `x-max-length-bytes`. */
  arguments?: MessageHeaders;
}

export interface QueueSpec {
  name: string;
  durable: boolean;
  arguments: Arguments;
  /** The arguments that the caller asked for, as opposed to defaults. */
  explicit: string[];
}

/** The broker drops line breaks from a name that is declared, but not from one that is published to. */
export function brokerName(what: string, name: string): string {
  const kept = typeof name === "string" ? name.replace(/[\r\n]/g, "") : name;
  checkName(what, kept);
  return kept;
}

/** What a queue is for. */
interface QueueUse {
  /** Whether it is bound to an exchange, where others get the messages too. */
  subscription?: boolean;
  /** Whether its failures go to a dead-letter exchange of the user's, and not to a parked queue. */
  deadLetter?: boolean;
}

export function queueSpec(given: string, settings: QueueSettings, use: QueueUse = {}): QueueSpec {
  const { durable = true, deliveryLimit, maxLength, singleActive } = settings;
  const name = brokerName("queue name", given);
  checkIntegers({ deliveryLimit, maxLength }, 1, 2 ** 31 - 1);
  const asked = toArguments({
    "x-queue-type": settings.type,
    "x-delivery-limit": deliveryLimit,
    "x-max-length": maxLength,
    "x-single-active-consumer": singleActive,
    ...settings.arguments,
  });
  const explicit = Object.keys(asked);
  const type = asked["x-queue-type"] ?? (durable ? "quorum" : "classic");
  if (type === "quorum" ? !durable : deliveryLimit !== undefined) {
    throw invalid(`Queue ${quote(name)}: deliveryLimit needs a quorum queue, which is durable.`);
  }
  // A classic queue would accept a delivery limit, and ignore it.
  if (type === "quorum" && "x-delivery-limit" in asked) explicit.push("x-queue-type");
  // Other clients leave this out, and the broker would take it for a difference.
  if (singleActive === false) delete asked["x-single-active-consumer"];
  // The type is always stated, since a vhost can have another default.
  asked["x-queue-type"] = type;
  if (type !== "quorum" || settings.plain) return { name, durable, arguments: asked, explicit };

  checkName("queue name", name, { max: 255 - PARKED_SUFFIX.length });
  // A full subscription that refused messages would stop the publisher, and so every subscriber.
  // It dead-letters its oldest instead, which the broker can do only at most once.
  const overflows = use.subscription && ("x-max-length" in asked || "x-max-length-bytes" in asked);
  const defaults = {
    "x-delivery-limit": 1000,
    ...overflows && !("x-overflow" in asked)
      ? { "x-overflow": "drop-head" }
      : { "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish" },
    ...!("x-dead-letter-exchange" in asked) && !use.deadLetter &&
      { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": parkedName(name) },
  };
  return { name, durable, arguments: { ...defaults, ...asked }, explicit };
}

/** A string that is the same for two descriptions only if they declare the same thing. */
export function specId(spec: QueueSpec | ExchangeSpec): string {
  return JSON.stringify(spec, (_, value) => typeof value === "bigint" ? `${value}` : value);
}

/** A queue with a name that leaves no room for the suffix has no parked queue. */
export function parkedName(queue: string): string | undefined {
  const name = queue + PARKED_SUFFIX;
  return Buffer.byteLength(name) <= 255 ? name : undefined;
}

/** The queue whose failures `name` holds, if that is the name of a parked queue. */
export function ownerOfParked(name: string): string | undefined {
  return name.endsWith(PARKED_SUFFIX) ? name.slice(0, -PARKED_SUFFIX.length) : undefined;
}

export function parkedSpec(queue: string): QueueSpec {
  const args = {
    "x-queue-type": "quorum",
    // Every look at the queue counts as a delivery. -1 would mean "no limit" only from RabbitMQ 4.0.
    "x-delivery-limit": 2 ** 31 - 1,
    // Under a policy that limits its length, it must refuse a message rather than drop the oldest.
    "x-overflow": "reject-publish",
  };
  const name = queue + PARKED_SUFFIX;
  checkName("parked queue's name", name);
  return { name, durable: true, arguments: args, explicit: [] };
}

/** The exchange through which delayed messages reach the exchange that they were published to. */
export const DELAY_OUT = `${DELAY_PREFIX}out`;

/** The queue that a target's delayed messages pass when they are due. A long name is hashed. */
export function delayExitName(kind: "Queue" | "Exchange", target: string): string {
  const name = Buffer.byteLength(target) <= 200 ? target : sha256(target);
  return `${DELAY_PREFIX}${kind.toLowerCase()}.${name}`;
}

/** The binding from `DELAY_OUT` to an exchange. */
export function toDelayedExchange(exchange: string): Binding[] {
  const headers = { [DELAY_TARGET]: delayExitName("Exchange", exchange), "x-match": "all" };
  return [{ key: "", headers }];
}

/** Which of an exchange's messages a queue gets. */
export interface Bindings {
  /** On a direct exchange, keys. On a topic, patterns: `*` is one word and `#` any number. */
  keys?: string | readonly string[];
  /** On a headers exchange, the values to look for. */
  headers?: MessageHeaders;
  /** Whether all of `headers` must match, or any. Default: `"all"`. */
  match?: "all" | "any";
}

export interface Binding {
  key: string;
  headers?: Arguments;
}

/** The bindings to make on an exchange of the given type, which may be unknown or a plugin's. */
export function planBindings(
  exchange: string,
  type: string | undefined,
  { keys, headers, match = "all" }: Bindings,
  durable: boolean,
): Binding[] {
  const refuse = (why: string) => invalid(`Cannot subscribe to ${quote(exchange)}${why}`);
  const list = keys === undefined ? undefined : [keys].flat();
  list?.forEach((key) => checkName("key", key, { empty: true }));
  if (list?.length === 0) throw refuse(" with an empty list of keys: nothing would arrive.");
  if (list && (type === "fanout" || type === "headers")) {
    throw refuse(
      ` with key ${quote(list[0])}: it is a ${type} exchange, which ignores keys. ` +
        "Use a topic exchange, or filter with where().",
    );
  }
  if (headers && (type === "fanout" || type === "topic" || type === "direct")) {
    throw refuse(` by headers: it is a ${type} exchange. Use a headers exchange, or where().`);
  }
  if (!list && (type === "direct" || (type === "topic" && durable))) {
    const hint = type === "topic" ? ' A durable binding stays; the key "#" takes everything.' : "";
    throw refuse(` without keys: it is a ${type} exchange.${hint}`);
  }
  if (!headers && type === "headers" && durable) {
    throw refuse(" without headers. A durable binding stays; empty headers take everything.");
  }
  // Without the suffix, the broker ignores headers whose names start with "x-".
  const suffix = Object.keys(headers ?? {}).some((name) => name.startsWith("x-")) ? "-with-x" : "";
  const table = headers && { ...toArguments(headers), "x-match": match + suffix };
  const everything = type === "fanout" || type === "headers" ? "" : "#";
  return (list ?? [everything]).map((key) => ({ key, headers: table }));
}

/** Whether a binding's key takes a message's key, on a topic or direct exchange. */
export function keyMatcher(type: string | undefined, keys: string[]): (key: string) => boolean {
  if (type !== "topic") return (key) => type !== "direct" || keys.includes(key);
  const words = (key: string) => key === "" ? [] : key.split(".");
  const patterns = keys.map(words);
  return (key) => keys.includes(key) || patterns.some((pattern) => matches(pattern, words(key)));
}

function matches(pattern: string[], words: string[]): boolean {
  // How many words the parts of the pattern so far can have used up.
  let used = [0];
  for (const part of pattern) {
    used = part === "#"
      ? [...words.keys(), words.length].filter((n) => n >= used[0])
      : used.filter((n) => n < words.length && (part === "*" || part === words[n])).map((n) =>
        n + 1
      );
  }
  return used.includes(words.length);
}
