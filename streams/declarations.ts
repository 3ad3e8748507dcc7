import { checkIntegers, checkName, invalid, quote } from "./errors.ts";
import { type MessageHeaders, type Table, toTable } from "./headers.ts";

/** How an exchange chooses queues: all, by key pattern, by exact key, or by headers. */
export type ExchangeType = "fanout" | "topic" | "direct" | "headers";

export interface ExchangeSpec {
  name: string;
  type?: ExchangeType;
  createAs?: ExchangeType;
  durable?: boolean;
}

/** How to create a queue. But for `durable`, an existing queue must agree with those you give. */
export interface QueueSettings {
  /** Whether it survives a broker restart. Default: true. */
  durable?: boolean;
  /** Default: `"quorum"`. A classic queue gets no arguments of Warren's own. */
  type?: "quorum" | "classic";
  /** How often the broker delivers a message again before it parks it. Default: 1000. */
  deliveryLimit?: number;
  /** Whether only one consumer at a time gets messages, which keeps them in order. */
  singleActive?: boolean;
  /** Other queue arguments, such as `x-max-length`. */
  arguments?: MessageHeaders;
}

export interface QueueSpec {
  name: string;
  durable: boolean;
  arguments: Table;
  /** The arguments that the caller asked for, as opposed to defaults. */
  explicit: string[];
  /** Whether the broker will dead-letter to the parked queue, which must therefore come first. */
  deadLetters: boolean;
}

export function queueSpec(name: string, settings: QueueSettings): QueueSpec {
  const { durable = true, deliveryLimit, singleActive } = settings;
  checkName("queue name", name);
  checkIntegers({ deliveryLimit }, 1, 2 ** 31 - 1);
  const asked = toTable({
    "x-queue-type": settings.type,
    "x-delivery-limit": deliveryLimit,
    "x-single-active-consumer": singleActive,
    ...settings.arguments,
  });
  const explicit = Object.keys(asked);
  const type = asked["x-queue-type"] ?? (durable ? "quorum" : "classic");
  if (type === "quorum" ? !durable : deliveryLimit !== undefined) {
    throw invalid(`Queue ${quote(name)}: deliveryLimit needs a quorum queue, which is durable.`);
  }
  // Other clients leave these out, and the broker would take them for differences.
  if (type === "classic") delete asked["x-queue-type"];
  if (singleActive === false) delete asked["x-single-active-consumer"];
  if (type !== "quorum") return { name, durable, arguments: asked, explicit, deadLetters: false };

  checkName("queue name", name, { max: 255 - ".parked".length });
  const deadLetters = !("x-dead-letter-exchange" in asked);
  const defaults = {
    "x-queue-type": "quorum",
    "x-delivery-limit": 1000,
    "x-dead-letter-strategy": "at-least-once",
    "x-overflow": "reject-publish",
    ...deadLetters &&
      { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": `${name}.parked` },
  };
  return { name, durable, arguments: { ...defaults, ...asked }, explicit, deadLetters };
}

export function isSingleActive(spec: QueueSpec): boolean {
  return spec.arguments["x-single-active-consumer"] === true;
}

export function parkedSpec(queue: string): QueueSpec {
  // Every look at the queue counts as a delivery. -1 would mean "no limit" only from RabbitMQ 4.0.
  const args = { "x-queue-type": "quorum", "x-delivery-limit": 2 ** 31 - 1 };
  return {
    name: `${queue}.parked`,
    durable: true,
    arguments: args,
    explicit: [],
    deadLetters: false,
  };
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
  headers?: Table;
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
  const table = headers && { ...toTable(headers), "x-match": match + suffix };
  const everything = type === "fanout" || type === "headers" ? "" : "#";
  return (list ?? [everything]).map((key) => ({ key, headers: table }));
}
