// Takes `count` messages that begin with their numbers, and is slow with the large ones. Prints as
// JSON the numbers that came out of turn, and its peak memory.
import { setTimeout as sleep } from "node:timers/promises";
import { connect, handle } from "@warren/rx";
import { watchPeak } from "../support/memory.ts";

const [url, kind, name, count] = Deno.args;
const peak = watchPeak();
const bus = await connect(url);
const source = {
  consume: () => bus.fanout(name).consume(name),
  listen: () => bus.fanout(name).listen(),
  read: () => bus.stream(name).read({ from: "first" }),
}[kind]();
const outOfTurn = [];
let next = 0;
let largeOnes = 0;
source.pipe(handle(async ({ body }) => {
  const n = new DataView(body.buffer, body.byteOffset).getUint32(0);
  if (n !== next) outOfTurn.push(n);
  // The first large one takes long enough for all the others to be sent, even on a slow machine.
  if (body.length > 1000) await sleep(largeOnes++ === 0 ? 5000 : 20);
  if (++next === Number(count)) bus.close();
})).subscribe();
await bus.ready();
console.error("ready");
await bus.closed;
console.log(JSON.stringify({ outOfTurn, peak: peak() }));
