// Subscribes to a topic with consume or listen. Its handler is stuck until SIGUSR2, and then takes
// `count` messages slowly. Prints "ready", and at the end its figures as JSON.
import { setTimeout as sleep } from "node:timers/promises";
import { filter, lastValueFrom, map, merge, take } from "rxjs";
import { connect, handle } from "@warren/rx";
import { watchPeak } from "../support/memory.ts";

const [url, name, style, count] = Deno.args;
const peak = watchPeak();
const go = new Promise((resolve) => Deno.addSignalListener("SIGUSR2", resolve));
const bus = await connect(url);
const topic = bus.topic(name);
const source = style === "consume"
  ? topic.consume(name, { keys: "#" })
  : merge(topic.listen({ keys: "even" }), topic.listen({ keys: "odd" }))
    .pipe(filter((m) => m.body.n >= 0), map((m) => m.body));

let [handled, mostAhead] = [0, 0];
const slowly = async () => {
  await go;
  await sleep(1);
  mostAhead = Math.max(mostAhead, bus.stats().received - handled++);
};
const done = lastValueFrom(source.pipe(handle(slowly, { concurrency: 16 }), take(Number(count))));
await bus.ready();
console.log("ready");
await done;
console.log(JSON.stringify({ peak: peak(), mostAhead }));
await bus.close();
Deno.exit();
