// Publishes while process.nextTick does nothing. As under Jest's fake timers, the runtime's own
// streams still get the real one, without which no socket could be read.
import process from "node:process";
import { connect } from "@warren/rx";

const [url, name] = Deno.args;
const bus = await connect(url);
const queue = bus.queue(name);
const { nextTick } = process;
process.nextTick = (...args) =>
  /ext:|node:/.test(new Error().stack.split("\n")[2]) && nextTick(...args);
await queue.publish(0);
await queue.publish(1);
process.nextTick = nextTick;
console.log("confirmed");
await bus.close();
