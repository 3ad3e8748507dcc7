import type { Claim } from "../flow/claim.ts";
import type { PrefetchWindow } from "../flow/window.ts";
import { Settlement } from "../flow/settlement.ts";
import type { Message } from "../message/message.ts";
import { sha256 } from "../support/values.ts";

const prefix = `${crypto.randomUUID().replaceAll("-", "").slice(-20)}-`;
let count = 0;

export function newId(): string {
  return prefix + (++count).toString(36);
}

/** Two temporary subscriptions may be different services, so their outputs never share an id. */
const listeners = new WeakMap<PrefetchWindow, string>();

/**
 * The id of a message that was made from received ones. It is the same each time that they are
 * handled, and differs with the queue, the output's place among the results, and its `address`.
 * Where outputs may swap places from one time to the next, it also differs with the content.
 * Where Warren can't be sure what it was made from, a new id is safer than one that could clash.
 */
export function derivedId(
  { holds, lineage }: Claim,
  address: string,
  content: Uint8Array,
): string {
  const causes = holds.filter((hold) => hold.message);
  if (!lineage || causes.length === 0) return newId();
  const parts = [address, lineage.path];
  for (const hold of causes) {
    const { window } = hold;
    const { id, key } = hold.message as Message<unknown>;
    if (!id) return newId();
    if (!(hold instanceof Settlement) && !listeners.has(window)) listeners.set(window, newId());
    parts.push(listeners.get(window) ?? window.origin?.name ?? "", id, key);
  }
  if (lineage.isUnordered) parts.push(sha256(content));
  return sha256(parts.join("\0")).slice(0, 32);
}
