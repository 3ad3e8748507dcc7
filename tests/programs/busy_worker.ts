// Prints each message of a queue, and then keeps the thread for `ms`. Its events go to stderr, and
// its heartbeat is the shortest there is. Drains on SIGTERM.
import { connect, handle } from "@warren/rx";

const [url, queue, ms] = Deno.args;
const bus = await connect(url, { heartbeat: 1000 });
Deno.addSignalListener("SIGTERM", () => bus.close());
bus.queue(queue).consume().pipe(handle(({ body }) => {
  console.log(body);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, Number(ms));
})).subscribe();
