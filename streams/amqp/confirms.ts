import { isDeepStrictEqual } from "node:util";
import type { ConfirmChannel, Message } from "amqplib";
import type { Destination, Letter } from "../letter.ts";
import type { Outbox, Wire } from "../outbox.ts";
import { asBuffer } from "../raw.ts";
import { backoffDelay, sleep } from "../time.ts";
import { closing, type Connection, explain, replyCode } from "./connection.ts";
import type { Link } from "./link.ts";
import { directPublish, type Publish } from "./patches.ts";

/** Keeps `outbox` supplied with a channel until the link is closed. */
export async function supplyChannels(
  link: Link,
  outbox: Outbox,
  onMissingExchange: () => Promise<unknown>,
): Promise<void> {
  for (let failures = 0; !link.signal.aborted;) {
    try {
      const connection = await link.connection(link.signal);
      const channel = await connection.confirmChannel();
      const wire = new Confirms(connection, channel, outbox);
      failures = 0;
      const closed = closing(channel);
      channel.on("close", () => outbox.disconnect());
      outbox.connect(wire);
      const error = await closed;
      outbox.takeBack(wire.unconfirmed, explain(error, "publish"));
      if (replyCode(error) === 404) await onMissingExchange();
    } catch {
      await sleep(backoffDelay(++failures), link.signal);
    }
  }
}

/** One publishing channel: matches the broker's confirms and returns to the letters sent on it. */
class Confirms implements Wire {
  #connection: Connection;
  #publish: Publish;
  #outbox: Outbox;
  /** By sequence number, which the broker counts from 1. */
  #sent = new Map<number, Letter>();
  #lastSent = 0;
  #lastReturned = 0;

  constructor(connection: Connection, channel: ConfirmChannel, outbox: Outbox) {
    this.#connection = connection;
    this.#publish = directPublish(channel);
    this.#outbox = outbox;
    channel.on("ack", ({ deliveryTag, multiple }) => this.#answer(deliveryTag, multiple, true));
    channel.on("nack", ({ deliveryTag, multiple }) => this.#answer(deliveryTag, multiple, false));
    channel.on("return", (message) => this.#returned(message));
  }

  get unconfirmed(): Letter[] {
    return [...this.#sent.values()];
  }

  declare(destination: Destination): Promise<unknown> {
    return destination.declare(this.#connection);
  }

  send(letter: Letter): void {
    const { to, key, properties, content } = letter;
    // Always mandatory, because only a return tells that a confirmed message reached no queue.
    const fields = { exchange: to.exchange, routingKey: key, mandatory: true };
    this.#publish(fields, properties, asBuffer(content));
    letter.routed = true;
    this.#sent.set(++this.#lastSent, letter);
  }

  #answer(tag: number, multiple: boolean, accepted: boolean): void {
    for (const sequence of multiple ? this.#sent.keys() : [tag]) {
      const letter = this.#sent.get(sequence);
      if (!letter || sequence > tag) break;
      this.#sent.delete(sequence);
      this.#outbox.answered(letter, accepted);
    }
    this.#outbox.pump();
  }

  /** A return has no sequence number, and ids can repeat. But returns do come in order. */
  #returned({ fields, properties, content }: Message): void {
    const [oldest] = this.#sent.keys();
    let found: number | undefined;
    for (let n = Math.max(oldest, this.#lastReturned + 1); n <= this.#lastSent; n++) {
      const letter = this.#sent.get(n);
      if (!letter || letter.properties.messageId !== properties.messageId) continue;
      if (letter.key !== fields.routingKey || letter.to.exchange !== fields.exchange) continue;
      if (!content.equals(letter.content)) continue;
      // Headers break a tie, but can't rule a letter out: the broker may have changed them.
      const exact = isDeepStrictEqual(letter.properties.headers ?? {}, properties.headers ?? {});
      if (exact || found === undefined) found = n;
      if (exact) break;
    }
    if (found === undefined) return;
    this.#sent.get(found)!.routed = false;
    this.#lastReturned = found;
  }
}
