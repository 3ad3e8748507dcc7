// Prints each message of a queue that it handles, and is killed by the one whose body is `poison`.
// Drains on SIGTERM.
import { connect, handle } from "@warren/rx";

const [url, queue, poison] = Deno.args;
const bus = await connect(url);
Deno.addSignalListener("SIGTERM", () => bus.close());
bus.queue(queue).consume().pipe(handle(({ body }) => {
  if (body === Number(poison)) Deno.kill(Deno.pid, "SIGKILL");
  console.log(body);
})).subscribe();
await bus.ready();
console.error("ready");
