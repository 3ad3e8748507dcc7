import { connect } from "@warren/rx";

const bus = await connect("amqp://localhost");

await bus.fanout("prices").publish({ pair: "GBP/USD", bid: 1.273 });
console.log("Sent a price");

await bus.close();
