import type { RawMessage } from "../message/raw.ts";
import { sha256 } from "../support/values.ts";

/** Beyond this many messages, the one that was first counted is forgotten. */
const MAX_MESSAGES = 10_000;

/** Counts something for each message, from one delivery of it to the next. */
export class MessageTally {
  #counts = new Map<string, number>();

  of(raw: RawMessage): number {
    return this.#counts.size > 0 && this.#counts.get(identityOf(raw)) || 0;
  }

  set(raw: RawMessage, count: number): void {
    this.#counts.set(identityOf(raw), count);
    const [oldest] = this.#counts.keys();
    if (this.#counts.size > MAX_MESSAGES) this.#counts.delete(oldest);
  }
}

/** Other clients may send no id, and forwarded messages may share one, so the body counts too. */
function identityOf({ properties, content }: RawMessage): string {
  return `${properties.messageId} ${sha256(content)}`;
}
