// Sends each line of its input to a queue, and waits for the confirms.
import { Buffer } from "node:buffer";
import process from "node:process";
import { createInterface } from "node:readline";
import { connect } from "amqplib";
import { properties } from "../client.ts";
import { PREFETCH } from "../clients/expert.ts";

const [url, queue] = Deno.args;
const connection = await connect(url, { noDelay: true });
const channel = await connection.createConfirmChannel();
let [unconfirmed, resume] = [0, (): void => {}];

function confirmed(error: unknown): void {
  if (error) throw error;
  if (--unconfirmed < PREFETCH / 2) resume();
}

for await (const line of createInterface({ input: process.stdin })) {
  const options = Object.assign(properties(), { persistent: true });
  channel.sendToQueue(queue, Buffer.from(line), options, confirmed);
  if (++unconfirmed === PREFETCH) await new Promise<void>((resolve) => resume = resolve);
}
await channel.waitForConfirms();
await connection.close();
