import { connect } from "@warren/rx";

const bus = await connect("amqp://localhost");

bus.fanout("prices").listen().subscribe((message) => console.log("Received", message.body));

await bus.ready();
console.log("Waiting for prices. To exit press CTRL+C");
