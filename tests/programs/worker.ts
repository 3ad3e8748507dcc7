// Prints each message of a queue as it starts on it, and takes `ms` over it. Drains on SIGTERM.
import { setTimeout as sleep } from "node:timers/promises";
import { connect, handle } from "@warren/rx";

const [url, queue, ms, prefetch] = Deno.args;
const bus = await connect(url);
Deno.addSignalListener("SIGTERM", () => bus.close());
bus.queue(queue).consume({ prefetch: Number(prefetch) }).pipe(handle(async (message) => {
  console.log(`started ${message.body}`);
  await sleep(Number(ms));
  console.log(`finished ${message.body}`);
})).subscribe();
await bus.ready();
console.log("ready");
