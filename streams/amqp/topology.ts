import type { Binding, ExchangeSpec, QueueSpec } from "../declarations.ts";
import { parkedSpec } from "../declarations.ts";
import { quote, WarrenError } from "../errors.ts";
import type { Table } from "../headers.ts";
import { type Connection, replyCode, replyText } from "./connection.ts";

/** Resolves with `undefined` in place of the broker's "not found". */
function unlessMissing<T>(answer: Promise<T>): Promise<T | undefined> {
  return answer.catch((error) => replyCode(error) === 404 ? undefined : Promise.reject(error));
}

/** How many messages are ready in a queue, or `undefined` if there is no such queue. */
export async function depthOf(connection: Connection, queue: string): Promise<number | undefined> {
  const answer = connection.ask(`use queue ${quote(queue)}`, (it) => it.checkQueue(queue));
  return (await unlessMissing(answer))?.messageCount;
}

export async function exchangeExists(connection: Connection, name: string): Promise<boolean> {
  const answer = connection.ask(`use exchange ${quote(name)}`, (it) => it.checkExchange(name));
  return !!await unlessMissing(answer);
}

/** AMQP can't ask about an exchange or queue, but a refused declaration names one difference. */
function differenceIn(error: unknown): { name: string; value: unknown } | undefined {
  if (replyCode(error) !== 406) return undefined;
  const name = /^inequivalent arg '(.+?)'/.exec(replyText(error))?.[1];
  if (!name) return undefined;
  const [, text, type] = /current is (?:the value )?'(.*?)'(?: of type '(\w+)')?$/s
    .exec(replyText(error)) ?? [];
  const literal = type !== "longstr" && /^(-?\d+|true|false)$/.test(text);
  return { name, value: literal ? JSON.parse(text) : text };
}

function mismatch(what: string, error: unknown): WarrenError {
  const message = `Cannot use ${what}, which exists with other settings: ${replyText(error)}. ` +
    "Ask for what is there, or use another name.";
  return new WarrenError("MISMATCH", message, (error as Error).cause);
}

/** Creates or adopts an exchange, and tells what could be learned of it. */
export async function declareExchange(
  connection: Connection,
  spec: ExchangeSpec,
): Promise<{ type?: string; durable?: boolean }> {
  const { name, durable = true } = spec;
  const what = `exchange ${quote(name)}`;
  if (!spec.type && !spec.createAs && !await exchangeExists(connection, name)) {
    const message = `There is no ${what}. Create it, or give its type so that Warren can.`;
    throw new WarrenError("NOT_FOUND", message);
  }
  const type = spec.type ?? spec.createAs ?? "fanout";
  try {
    await connection.ask(`create ${what}`, (it) => it.assertExchange(name, type, { durable }));
    return { type, durable };
  } catch (error) {
    if (replyCode(error) === 403 && await exchangeExists(connection, name)) {
      return { type: spec.type };
    }
    const difference = differenceIn(error);
    if (!difference) throw error;
    // The broker compares the type first and durability second.
    if (difference.name !== "type") {
      return { type, durable: durable !== (difference.name === "durable") };
    }
    if (spec.type) throw mismatch(what, error);
    if (!difference.value) return {};
    return declareExchange(connection, { ...spec, type: difference.value as "fanout" });
  }
}

/** Creates or adopts a named queue. */
export async function declareQueue(connection: Connection, spec: QueueSpec): Promise<void> {
  const what = `queue ${quote(spec.name)}`;
  const exists = await depthOf(connection, spec.name) !== undefined;
  if (exists && spec.explicit.length === 0) return;
  if (!exists && spec.deadLetters) await declareQueue(connection, parkedSpec(spec.name));

  // To compare what was asked for, go along with each other difference that the broker names.
  const settings: Table = { durable: spec.durable, ...spec.arguments };
  const action = `${exists ? "use" : "create"} ${what}`;
  const adopted = new Set<string>();
  while (true) {
    const { durable, auto_delete, ...rest } = settings;
    const options = { durable: !!durable, autoDelete: !!auto_delete, arguments: rest };
    try {
      return void await connection.ask(action, (it) => it.assertQueue(spec.name, options));
    } catch (error) {
      if (exists && replyCode(error) === 403) return;
      const difference = differenceIn(error);
      if (!difference) throw error;
      if (spec.explicit.includes(difference.name)) throw mismatch(what, error);
      if (adopted.has(difference.name)) return;
      adopted.add(difference.name);
      settings[difference.name] = difference.value;
    }
  }
}

/** Makes a queue that goes with its connection, or with its consumer once it has had one. */
export async function declareTemporaryQueue(connection: Connection, args: Table): Promise<string> {
  const options = { exclusive: true, autoDelete: true, durable: false, arguments: args };
  return (await connection.ask("create a temporary queue", (it) => it.assertQueue("", options)))
    .queue;
}

export async function changeBindings(
  connection: Connection,
  verb: "bind" | "unbind",
  queue: string,
  exchange: string,
  bindings: Binding[],
): Promise<void> {
  const action = `${verb} queue ${quote(queue)} and exchange ${quote(exchange)}`;
  for (const { key, headers } of bindings) {
    await connection.ask(action, (it) => it[`${verb}Queue`](queue, exchange, key, headers));
  }
}

export async function remove(
  connection: Connection,
  kind: "Queue" | "Exchange",
  name: string,
): Promise<void> {
  const action = `delete ${kind.toLowerCase()} ${quote(name)}`;
  await connection.ask<unknown>(action, (it) => it[`delete${kind}`](name));
}

/** Deletes a temporary queue. If that fails, the connection is gone, and the queue with it. */
export function discard(connection: Connection, queue: string): Promise<void> {
  return remove(connection, "Queue", queue).catch(() => {});
}
