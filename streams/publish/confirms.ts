import { isDeepStrictEqual } from "node:util";
import { type Channel, closing, type Connection } from "../amqp/connection.ts";
import { PublishWriter } from "../amqp/frames.ts";
import type { ReconnectingConnection } from "../amqp/reconnecting.ts";
import { explain } from "../amqp/refusals.ts";
import { asBuffer } from "../message/bytes.ts";
import type { RawMessage } from "../message/raw.ts";
import { messageOf, WarrenError } from "../support/errors.ts";
import { backoffDelay, sleep } from "../support/time.ts";
import type { Entry, Outbox, PublishChannel } from "./outbox.ts";
import type { Destination, Payload } from "./outgoing.ts";

/** Keeps `outbox` supplied with a channel until the bus is closed. */
export async function supplyChannels(
  publishing: ReconnectingConnection,
  outbox: Outbox,
): Promise<void> {
  for (let failures = 0; !publishing.signal.aborted;) {
    try {
      const connection = await publishing.connection(publishing.signal);
      const channel = await connection.channel({ confirm: true });
      const closed = closing(channel);
      const confirms = new ConfirmChannel(connection, channel, outbox);
      failures = 0;
      channel.on("close", () => outbox.disconnect());
      outbox.connect(confirms);
      const error = await closed;
      outbox.takeBack(confirms.unconfirmed, explain(error, "publish"));
    } catch (error) {
      if (++failures === 4 && error instanceof WarrenError) {
        outbox.warn(`Still trying to open a channel for publishing. ${messageOf(error)}`);
      }
      await sleep(backoffDelay(failures), publishing.signal);
    }
  }
}

/** One publishing channel: matches the broker's confirms and returns to the messages sent on it. */
class ConfirmChannel implements PublishChannel {
  #connection: Connection;
  #writer: PublishWriter;
  #outbox: Outbox;
  /** By sequence number, which the broker counts from 1. */
  #sent = new Map<number, { entry: Entry; payload: Payload; isReturned: boolean }>();
  #lastSent = 0;
  #lastReturned = 0;

  constructor(connection: Connection, channel: Channel, outbox: Outbox) {
    this.#connection = connection;
    this.#writer = new PublishWriter(channel);
    this.#outbox = outbox;
    channel.on("ack", ({ deliveryTag, multiple }) => this.#answer(deliveryTag, multiple, true));
    channel.on("nack", ({ deliveryTag, multiple }) => this.#answer(deliveryTag, multiple, false));
    channel.on("return", (message) => this.#returned(message as unknown as RawMessage));
  }

  get unconfirmed(): Entry[] {
    return [...this.#sent.values()].map(({ entry }) => entry);
  }

  declare(destination: Destination): Promise<unknown> {
    return destination.declare(this.#connection.shared);
  }

  send(entry: Entry, payload: Payload): void {
    const { exchange, skipsRoutingCheck } = entry.message.to;
    // Mandatory, because only a return tells that a confirmed message reached no queue.
    this.#writer.write(exchange, payload, !skipsRoutingCheck);
    this.#sent.set(++this.#lastSent, { entry, payload, isReturned: false });
  }

  #answer(tag: number, multiple: boolean, accepted: boolean): void {
    for (const sequence of multiple ? this.#sent.keys() : [tag]) {
      const sent = this.#sent.get(sequence);
      if (!sent || sequence > tag) break;
      this.#sent.delete(sequence);
      const confirm = sent.isReturned ? "unrouted" : "confirmed";
      this.#outbox.answered(sent.entry, accepted ? confirm : "refused");
    }
    this.#outbox.pump();
  }

  /** A return has no sequence number, and ids can repeat. But returns do come in order. */
  #returned({ fields, properties, content }: RawMessage): void {
    const [oldest] = this.#sent.keys();
    let found: number | undefined;
    for (let n = Math.max(oldest, this.#lastReturned + 1); n <= this.#lastSent; n++) {
      const { entry, payload: sent } = this.#sent.get(n) ?? {};
      if (!sent || sent.properties.messageId !== properties.messageId) continue;
      if (sent.key !== fields.routingKey || entry!.message.to.exchange !== fields.exchange) {
        continue;
      }
      if (!asBuffer(content).equals(sent.content)) continue;
      // Headers break a tie, but can't rule a message out: the broker may have changed them.
      const exact = isDeepStrictEqual(
        new Map(sent.properties.headers),
        new Map(properties.headers),
      );
      if (exact || found === undefined) found = n;
      if (exact) break;
    }
    if (found === undefined) return;
    this.#sent.get(found)!.isReturned = true;
    this.#lastReturned = found;
  }
}
