// Copies that Warren makes of received messages, to park them, return them or keep them waiting.
import type { Hold } from "../flow/window.ts";
import { type MessageHeaders, withHeaders } from "../message/headers.ts";
import { copyHeaders, originOf, type RawMessage, withOrigin } from "../message/raw.ts";
import { newId } from "./ids.ts";
import type { Outbox } from "./outbox.ts";
import type { Destination, Payload } from "./outgoing.ts";

/** A copy of `raw` for one queue alone. Of the `changes` to its headers, `undefined` removes one. */
export function copyFor(queue: string, raw: RawMessage, changes: MessageHeaders): Payload {
  const { exchange, key } = originOf(raw);
  const headers = withHeaders(withOrigin(copyHeaders(raw.properties), exchange, key), changes);
  for (const name in changes) if (changes[name] === undefined) headers.delete(name);
  const { messageId = newId() } = raw.properties;
  const inert = { expiration: undefined, userId: undefined };
  const properties = { ...raw.properties, ...inert, deliveryMode: 2, messageId, headers };
  return { key: queue, content: raw.content, properties };
}

/** A copy that takes the original's place in the same queue, and so keeps its history. */
export function rotatedCopy(queue: string, raw: RawMessage): Payload {
  const { exchange, key } = originOf(raw);
  const { CC, ...kept } = Object.fromEntries(raw.properties.headers ?? []);
  const headers = new Map(
    Object.entries(kept).filter(([name]) => !/^x-(delivery|acquired)-count$/.test(name)),
  );
  if (CC) headers.set("x-original-cc", CC);
  const { userId, ...properties } = raw.properties;
  const moved = exchange !== "" || key !== queue;
  properties.headers = withHeaders(moved ? withOrigin(headers, exchange, key) : headers, {
    "x-original-user-id": userId,
  });
  return { key: queue, content: raw.content, properties };
}

/** Resolves when the broker has confirmed the copy. It fails at once if the queue is full. */
export function sendCopy(
  outbox: Outbox,
  to: Destination,
  copy: Payload,
  { hold, delay = 0, signal }: { hold?: Hold; delay?: number; signal?: AbortSignal } = {},
): Promise<void> {
  return new Promise((resolve, reject) => {
    const onFinish = (error: unknown) => error ? reject(error) : resolve();
    const dueAt = performance.now() + delay;
    outbox.add({ to, onFinish, maxResends: 0, signal, dueAt }, copy, hold && [hold]);
  });
}
