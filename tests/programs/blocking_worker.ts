// Prints each message of a queue, and keeps the thread for that many milliseconds. Its events go to
// stderr.
import { connect, handle } from "@warren/rx";

const [url, queue, heartbeat] = Deno.args;
const bus = await connect(url, { heartbeat: heartbeat && Number(heartbeat) });
bus.queue(queue).consume().pipe(handle(({ body }) => {
  console.log(body);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, body);
})).subscribe();
