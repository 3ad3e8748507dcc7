// Slowly handles `count` messages of a queue. Prints as JSON their total size and its peak memory.
import { setTimeout as sleep } from "node:timers/promises";
import { connect, handle } from "@warren/rx";
import { watchPeak } from "../support/memory.ts";

const [url, queue, count] = Deno.args;
const peak = watchPeak();
const bus = await connect(url);
let [handled, bytes] = [0, 0];
bus.queue(queue).consume().pipe(handle(async ({ body }) => {
  await sleep(100);
  bytes += body.length;
  if (++handled === Number(count)) bus.close();
})).subscribe();
await bus.closed;
console.log(JSON.stringify({ bytes, peak: peak() }));
