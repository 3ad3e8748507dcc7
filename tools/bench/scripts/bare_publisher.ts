// The least that a script can do to send one confirmed message.
import { Buffer } from "node:buffer";
import { connect } from "amqplib";

const connection = await connect(Deno.args[0], { noDelay: true });
const channel = await connection.createConfirmChannel();
await channel.assertExchange("market_data", "fanout", { durable: false });
channel.publish("market_data", "", Buffer.from("hello"), { persistent: true });
await channel.waitForConfirms();
console.log(" [x] Sent 'hello'");
await connection.close();
