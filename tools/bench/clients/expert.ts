// amqplib as an expert uses it: a large prefetch, many publishes under way, and one
// acknowledgement frame for a hundred messages.
import type { Channel, Message } from "amqplib";
import type { Client } from "../client.ts";
import { open as openAmqplib } from "./amqplib.ts";

export const PREFETCH = 2000;
const ACK_EVERY = 100;

/** Gives a function to call for each finished message, in order. */
export function acknowledger(channel: Channel): ((message: Message) => void) & { flush(): void } {
  let [latest, count]: [Message | undefined, number] = [undefined, 0];
  const flush = () => {
    if (count > 0) channel.ack(latest!, true);
    count = 0;
  };
  const timer = setInterval(flush, 50);
  channel.on("close", () => clearInterval(timer));
  return Object.assign((message: Message) => {
    latest = message;
    if (++count === ACK_EVERY) flush();
  }, { flush });
}

export function open(url: string, prefetch: number = PREFETCH): Promise<Client> {
  return openAmqplib(url, prefetch, { acknowledger, unconfirmed: PREFETCH });
}
