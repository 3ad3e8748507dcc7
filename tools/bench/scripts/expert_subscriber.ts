// Prints `count` messages of a queue, each as its body or as a JSON record. It acknowledges a run
// of them with one frame once their lines are written.
import { Buffer } from "node:buffer";
import { connect, type Message } from "amqplib";
import { PREFETCH } from "../clients/expert.ts";

const [url, queue, count, format] = Deno.args;
const connection = await connect(url, { noDelay: true });
const channel = await connection.createChannel();
const finished = Promise.withResolvers<void>();
let [lines, left] = [[] as string[], Number(count)];

function lineOf({ fields, properties, content }: Message): string {
  if (format === "body") return content.toString();
  const { exchange, routingKey: key, redelivered } = fields;
  const body = JSON.parse(content.toString());
  return JSON.stringify({ exchange, key, redelivered, properties, body });
}

await channel.prefetch(PREFETCH);
await channel.consume(queue, (message) => {
  lines.push(lineOf(message!));
  if (--left > 0 && lines.length < 100) return;
  let data: Uint8Array = Buffer.from(`${lines.join("\n")}\n`);
  while (data.length > 0) data = data.subarray(Deno.stdout.writeSync(data));
  lines = [];
  channel.ack(message!, true);
  if (left === 0) finished.resolve();
});
await finished.promise;
await channel.close();
await connection.close();
