import { connect, handle } from "@warren/rx";

const bus = await connect("amqp://localhost");
const greetings = bus.queue("greetings");

// Nobody is consuming yet, so the message waits in the queue.
await greetings.publish("Hello World!");
console.log("Sent");

// forEach() resolves when the stream completes, which is after one message.
await greetings.consume({ limit: 1 })
  .pipe(handle((message) => `Received ${message.body}`))
  .forEach(console.log);

await bus.close();
