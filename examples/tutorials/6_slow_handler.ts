import { setTimeout as sleep } from "node:timers/promises";
import { connect, handle } from "@warren/rx";

const bus = await connect("amqp://localhost");
const videos = bus.queue("videos");

for (let n = 1; n <= 5; n++) await videos.publish(`video ${n}`);

await videos.consume({ limit: 5 }).pipe(
  handle(async (message) => {
    await sleep(300);
    return `Encoded ${message.body}, while ${await videos.depth()} waited in the broker`;
  }),
).forEach(console.log);

await bus.close();
