import { browse } from "./amqp/browse.ts";
import { declareQueue, depthOf } from "./amqp/topology.ts";
import { bytes, type Codec, decode } from "./codec.ts";
import type { Context } from "./context.ts";
import { parkedSpec, type QueueSpec } from "./declarations.ts";
import { quote, WarrenError } from "./errors.ts";
import type { Table } from "./headers.ts";
import type { Hold } from "./hold.ts";
import { type Destination, Letter, newId } from "./letter.ts";
import { Message } from "./message.ts";
import { copyHeaders, deathOf, originHeaders, originOf, type RawMessage } from "./raw.ts";

/** A message in `<queue>.parked`. Its body is the original bytes if the codec can't read it. */
export class ParkedMessage<T> extends Message<T | Uint8Array> {
  /** What a handler threw, or the broker's own reason, such as `delivery_limit`. */
  get reason(): string {
    return String(this.headers["x-failure-reason"] ?? deathOf(this.headers)?.reason ?? "unknown");
  }
}

export function queueDestination(spec: QueueSpec): Destination {
  return {
    id: JSON.stringify(spec, (_, value) => typeof value === "bigint" ? `${value}` : value),
    label: `queue ${quote(spec.name)}`,
    exchange: "",
    queue: spec.name,
    declare: (connection) => declareQueue(connection, spec),
  };
}

export function noSuchQueue(name: string): WarrenError {
  return new WarrenError(
    "NOT_FOUND",
    `There is no queue ${quote(name)}. Check the name and vhost.`,
  );
}

/** Sends a copy of `raw` to one queue alone, and resolves with its id once that is confirmed. */
function copy(
  context: Context,
  raw: RawMessage,
  to: Destination,
  failure: Table,
  hold?: Hold,
): Promise<string> {
  const { exchange, key } = originOf(raw);
  const messageId = raw.properties.messageId ?? newId();
  const properties = {
    ...raw.properties,
    deliveryMode: 2,
    messageId,
    expiration: undefined,
    userId: undefined,
    headers: { ...copyHeaders(raw.properties), ...originHeaders(exchange, key), ...failure },
  };
  return new Promise((resolve, reject) => {
    const onFinish = (error: unknown) => error ? reject(error) : resolve(messageId);
    context.outbox.add(new Letter(to, to.queue!, raw.content, properties, onFinish), hold);
  });
}

/** Copies a message to its queue's parked queue. The caller then acknowledges the original. */
export async function park(
  context: Context,
  queue: string,
  raw: RawMessage,
  { reason, attempts }: { reason: string; attempts: number },
  hold: Hold,
): Promise<void> {
  // All headers must fit in one frame, and an error may quote a whole body.
  reason = reason.slice(0, 1000);
  const failure = { "x-failure-reason": reason, "x-failure-attempts": attempts };
  const id = await copy(context, raw, queueDestination(parkedSpec(queue)), failure, hold);
  context.counts.parked++;
  const flags = [
    "--url",
    context.url,
    ...queue.startsWith("-") ? [`--queue=${queue}`] : ["-q", queue],
  ];
  const message = `Parked message ${quote(id)} of queue ${quote(queue)}: ${quote(reason, 200)}. ` +
    `To look, in Warren's folder: deno run -N subscriber.ts ${
      flags.map(shellWord).join(" ")
    } --parked`;
  context.report({ type: "parked", queue, id, reason, message });
}

function shellWord(word: string): string {
  return /^[\w.:/@%=-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}

/**
 * Shows `visit` the messages that are parked now, until it returns false. It may call `unpark` to
 * return the message to its queue.
 */
export async function visitParked<T>(
  context: Context,
  spec: QueueSpec,
  codec: Codec<T> | undefined,
  visit: (message: ParkedMessage<T>, unpark: () => void) => boolean,
): Promise<void> {
  const to = queueDestination(spec);
  const parked = parkedSpec(spec.name).name;
  const { connection, depth } = await context.link.run(async (connection) => {
    const depth = await depthOf(connection, parked);
    if (depth !== undefined || await depthOf(connection, spec.name) !== undefined) {
      return { connection, depth };
    }
    throw noSuchQueue(spec.name);
  });
  if (!depth) return;
  const forgiven = { "x-failure-reason": undefined, "x-failure-attempts": undefined };
  await browse(connection, parked, depth, (raw, take) => {
    const message = new ParkedMessage(readable(codec, raw), { raw, codec });
    return visit(message, () => take(copy(context, raw, to, forgiven)));
  });
}

function readable<T>(codec: Codec<T> | undefined, raw: RawMessage): T | Uint8Array {
  try {
    return decode(codec, raw);
  } catch {
    return bytes.decode(raw.content);
  }
}
