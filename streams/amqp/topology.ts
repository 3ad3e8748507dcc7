// Creates queues and exchanges, or adopts those that exist.
//
// AMQP can't ask what a queue or exchange is like, but a refused declaration names one difference.
// So declaring again, with each difference put right, ends with the settings that it really has.
// Those are remembered: what was adopted and then deleted comes back as it was, or not at all.
import { Buffer } from "node:buffer";
import { DELAY_PREFIX } from "../message/raw.ts";
import { hasCode, quote, WarrenError } from "../support/errors.ts";
import type { Channel, Connection, Session } from "./connection.ts";
import { type Arguments, type Binding, type ExchangeSpec, parkedSpec } from "./declarations.ts";
import { DELAY_OUT, delayExitName, parkedName } from "./declarations.ts";
import { type QueueSpec, toDelayedExchange } from "./declarations.ts";
import { frameMaxOf, requireExisting } from "./internals.ts";
import { replyCode, replyText } from "./refusals.ts";

export type Kind = "Queue" | "Exchange";

/** A declaration's flags (`type`, `durable`, `auto_delete`, `internal`) and its arguments. */
export type Settings = Arguments;

/** What is known of a queue or exchange. It has no settings if they couldn't be learned. */
export interface Declared {
  name: string;
  settings: Settings | undefined;
  /** Whether it was missing, and has just been made. */
  created?: boolean;
}

function describe(kind: Kind, name: string): string {
  return `${kind.toLowerCase()} ${quote(name)}`;
}

/** Another client's exclusive queue (405) exists, and so may whatever a user can't ask about (403). */
export async function exists(session: Session, kind: Kind, name: string): Promise<boolean> {
  try {
    await session.ask<unknown>(`use ${describe(kind, name)}`, (it) => it[`check${kind}`](name));
    return true;
  } catch (error) {
    if (![403, 404, 405].includes(replyCode(error) as number)) throw error;
    return replyCode(error) !== 404;
  }
}

export function notFound(kind: Kind, name: string, advice = "Check the name and vhost."): Error {
  return new WarrenError("NOT_FOUND", `There is no ${describe(kind, name)}. ${advice}`);
}

/** The broker answers a frame that is too large by closing the connection. JSON is about as long. */
function fitting(channel: Channel, args: Arguments = {}): Arguments {
  const json = JSON.stringify(args, (_, value) => typeof value === "bigint" ? 2 ** 53 : value);
  const most = Math.min(frameMaxOf(channel), 65_536) - 1024;
  if (Buffer.byteLength(json) <= most) return args;
  throw new WarrenError("REJECTED", `Arguments take more than frame_max allows (${most} bytes).`);
}

function assert(channel: Channel, kind: Kind, name: string, settings: Settings): Promise<unknown> {
  const { type, durable, auto_delete, internal, ...args } = settings;
  const options = {
    durable: !!durable,
    autoDelete: !!auto_delete,
    arguments: fitting(channel, args),
  };
  return kind === "Queue"
    ? channel.assertQueue(name, options)
    : channel.assertExchange(name, type as string, { ...options, internal: !!internal });
}

/** The setting that a refusal names, and the values that it may have. */
function differenceIn(error: unknown, wanted: Settings): [string, unknown[]] | undefined {
  const name = replyCode(error) === 406 && /^inequivalent arg '(.+?)'/.exec(replyText(error))?.[1];
  if (!name) return undefined;
  const none = name === "x-queue-type" ? "classic" : undefined;
  if (/current is none$/.test(replyText(error))) return [name, [none]];
  const [, text, type] = /current is (?:the value )?'(.*?)'(?: of type '(\w+)')?$/s
    .exec(replyText(error)) ?? [];
  // The broker quotes the type of a plugin's exchange twice, as in ''x-random''.
  if (name === "type" && text) return [name, [text.replaceAll("'", "")]];
  if (text !== undefined) {
    return [name, [
      type !== "longstr" && /^(-?\d+|true|false)$/.test(text) ? JSON.parse(text) : text,
    ]];
  }
  // The reply stops at 255 bytes, so with a long name the likely values must be tried.
  if (name === "x-queue-type") return [name, ["quorum", "classic", "stream"]];
  if (name === "type") return [name, ["topic", "direct", "fanout", "headers"]];
  const isFlag = /^(durable|auto_delete|internal|x-single-active-consumer)$/.test(name);
  return [name, isFlag ? [true, none] : [wanted[name], none]];
}

/**
 * Learns the settings of what exists, starting from those `wanted`. The `explicit` must agree. It
 * creates nothing, and fails with NOT_FOUND if there is no such queue or exchange.
 */
async function inspect(
  session: Session,
  kind: Kind,
  name: string,
  wanted: Settings,
  explicit: string[],
): Promise<Settings | undefined> {
  const what = describe(kind, name);
  const tried = new Set<string>();
  let settings = { ...wanted };
  for (let pruned = false;;) {
    try {
      await session.ask(`use ${what}`, (channel) => {
        requireExisting(channel, kind, name);
        return assert(channel, kind, name, settings);
      });
      return settings;
    } catch (error) {
      if (replyCode(error) === 404) throw notFound(kind, name);
      if (replyCode(error) === 403 || replyCode(error) === 405) return undefined;
      const [setting, values] = differenceIn(error, wanted) ?? [];
      const invalid = /^invalid/.test(replyText(error));
      if (replyCode(error) !== 406 || (invalid && pruned)) throw error;
      // Another broker, such as LavinMQ, may not name the difference.
      if (!setting && pruned) return undefined;
      if (setting) tried.add(`${setting}=${settings[setting]}`);
      const untried = values?.filter((value) => !tried.has(`${setting}=${value}`)) ?? [undefined];
      const unverifiable = untried.length === 0 && explicit.some((it) => it !== "type");
      if (unverifiable || explicit.includes(setting!)) throw mismatch(what, error);
      if (untried.length === 0) return undefined;
      // Whoever left out one of Warren's own arguments has most likely left out them all. A stream
      // calls them invalid.
      if (!pruned && (untried[0] === undefined || setting === "x-queue-type")) {
        pruned = true;
        const kept = (key: string) => !/^x-(?!queue-type)/.test(key) || explicit.includes(key);
        settings = Object.fromEntries(Object.entries(settings).filter(([key]) => kept(key)));
      }
      if (setting) settings[setting] = untried[0];
    }
  }
}

function mismatch(what: string, error: unknown): WarrenError {
  const message = `Cannot use ${what}, which exists with other settings: ${replyText(error)}. ` +
    "Ask for what is there, or use another name. To change a queue that is in use, see " +
    "docs/deploying.md.";
  return new WarrenError("MISMATCH", message, (error as Error).cause);
}

/** One bus's knowledge of queues and exchanges. */
export class Topology {
  /** The settings of what has been found to differ from what Warren would make. */
  #adopted = new Map<string, Settings | undefined>();

  /** Creates or adopts an exchange. */
  async exchange(session: Session, spec: ExchangeSpec): Promise<Declared> {
    const { name, type = spec.createAs, durable = true } = spec;
    const wanted = { type: type ?? "fanout", durable, ...spec.arguments };
    const explicit = [...spec.type ? ["type"] : [], ...spec.explicit ?? []];
    const found = await this.#declare(session, "Exchange", name, wanted, explicit, !!type);
    // Deleting an exchange removed the binding by which its delayed messages reach it.
    const mayHaveDelays = found.created && !name.startsWith(DELAY_PREFIX);
    if (mayHaveDelays && await exists(session, "Queue", delayExitName("Exchange", name))) {
      await changeBindings(session, "bind", ["Exchange", name], DELAY_OUT, toDelayedExchange(name))
        .catch((error) => replyCode(error) === 403 || Promise.reject(error));
    }
    return found;
  }

  /** Creates or adopts a named queue, and the parked queue that it dead-letters to. */
  async queue(session: Session, spec: QueueSpec): Promise<Declared> {
    const wanted = { durable: spec.durable, ...spec.arguments };
    const expected = {
      name: spec.name,
      settings: this.#adopted.get(`Queue ${spec.name}`) ?? wanted,
    };
    const [found, hasParked] = await Promise.all([
      this.#declare(session, "Queue", spec.name, wanted, spec.explicit, true),
      // A subscription has a session of its own, so this takes no round trip of its own.
      parksByItself(expected) && exists(session.connection.shared, "Queue", parkedName(spec.name)!),
    ]);
    if (!hasParked) await this.restoreParked(session, found);
    return found;
  }

  /** Learns what a queue is like, and creates nothing. It must exist. */
  async inspectQueue(session: Session, spec: QueueSpec): Promise<Declared> {
    const guess = { durable: true, ...this.#adopted.get(`Queue ${spec.name}`) ?? spec.arguments };
    return { name: spec.name, settings: await inspect(session, "Queue", spec.name, guess, []) };
  }

  /** Without its parked queue, what a queue dead-letters waits where nobody can see it. */
  async restoreParked(session: Session, queue: Declared): Promise<void> {
    if (!parksByItself(queue)) return;
    const parked = parkedSpec(queue.name);
    if (await exists(session, "Queue", parked.name)) return;
    await this.#create(session, "Queue", parked.name, { durable: true, ...parked.arguments });
  }

  async remove(session: Session, kind: Kind, name: string, conditions = {}): Promise<void> {
    const action = `delete ${describe(kind, name)}`;
    await session.ask<unknown>(action, (it) => it[`delete${kind}`](name, conditions));
    this.#adopted.delete(`${kind} ${name}`);
  }

  async #declare(
    session: Session,
    kind: Kind,
    name: string,
    wanted: Settings,
    explicit: string[],
    mayCreate: boolean,
  ): Promise<Declared> {
    const id = `${kind} ${name}`;
    const asked = Object.fromEntries(explicit.map((setting) => [setting, wanted[setting]]));
    const settings = { ...this.#adopted.get(id) ?? wanted, ...asked };
    let found: Settings | undefined;
    try {
      found = await inspect(session, kind, name, settings, explicit);
    } catch (error) {
      if (!hasCode(error, "NOT_FOUND")) throw error;
      if (!mayCreate) throw notFound(kind, name, "Create it, or give its type so that Warren can.");
      if (this.#adopted.has(id) && !this.#adopted.get(id)) {
        throw notFound(kind, name, "It was someone else's, so it is theirs to make again.");
      }
      await this.restoreParked(session, { name, settings });
      try {
        await this.#create(session, kind, name, settings);
        return { name, settings, created: true };
      } catch (error) {
        // Someone else may have made it meanwhile.
        if (!differenceIn(error, settings)) throw error;
      }
      found = await inspect(session, kind, name, settings, explicit);
    }
    const differs = !found ||
      Object.keys({ ...found, ...wanted }).some((it) => found[it] !== wanted[it]);
    if (differs) this.#adopted.set(id, found);
    else this.#adopted.delete(id);
    return { name, settings: found };
  }

  #create(session: Session, kind: Kind, name: string, settings: Settings): Promise<unknown> {
    const action = `create ${describe(kind, name)}`;
    const request = (channel: Channel) => assert(channel, kind, name, settings);
    // Where queues that aren't durable are denied, asking for one closes the connection.
    const risky = kind === "Queue" && !settings.durable && session.connection.isAtLeast(3, 13);
    return risky ? session.connection.askAside(action, request) : session.ask(action, request);
  }
}

/** Whether the broker moves what the queue gives up on to `<queue>.parked`. */
export function parksByItself({ name, settings }: Declared): boolean {
  return settings?.["x-dead-letter-exchange"] === "" &&
    settings["x-dead-letter-routing-key"] === parkedName(name);
}

/** Whether it is a quorum queue, or its type couldn't be learned. */
export function mayBeQuorum({ settings }: Declared): boolean {
  return !settings || settings["x-queue-type"] === "quorum";
}

/** The delivery limit that its arguments or the broker's default give it. A policy may set another. */
export function deliveryLimitOf(queue: Declared, connection: Connection): number {
  const limit = Number(queue.settings?.["x-delivery-limit"] ?? (connection.isAtLeast(4) ? 20 : -1));
  return mayBeQuorum(queue) && limit >= 0 ? limit : Infinity;
}

/** The delivery limit past which the queue deletes a message, or Infinity if it dead-letters it. */
export function dropLimitOf(queue: Declared, connection: Connection): number {
  const deadLetters = queue.settings?.["x-dead-letter-exchange"] !== undefined;
  return deadLetters ? Infinity : deliveryLimitOf(queue, connection);
}

/** Makes a queue that goes with its connection. It isn't auto-delete, so it outlives a channel. */
export async function declareTemporaryQueue(session: Session, args: Arguments): Promise<Declared> {
  const settings = { "x-queue-type": "classic", ...args };
  const options = { exclusive: true, durable: false, arguments: settings };
  const made = await session.ask("create a temporary queue", (it) => it.assertQueue("", options));
  return { name: made.queue, settings };
}

export async function changeBindings(
  session: Session,
  verb: "bind" | "unbind",
  [kind, name]: [Kind, string],
  exchange: string,
  bindings: Binding[],
): Promise<void> {
  const action = `${verb} ${describe(kind, name)} and exchange ${quote(exchange)}`;
  for (const { key, headers } of bindings) {
    await session.ask(
      action,
      (it) => it[`${verb}${kind}`](name, exchange, key, fitting(it, headers)),
    );
  }
}
