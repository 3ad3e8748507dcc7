// Relays numbers from one queue to another as { n }, with mapBody or with handle.
import { connect, handle, mapBody } from "@warren/rx";

const [urls, from, to, style] = Deno.args;
const bus = await connect(urls.split(","), { heartbeat: 1000, connectTimeout: 6000 });
bus.events.subscribe();
Deno.addSignalListener("SIGTERM", () => bus.close());
const wrap = style === "mapBody"
  ? mapBody((n) => ({ n }))
  : handle((m) => Promise.resolve({ n: m.body }), { concurrency: 16 });
bus.queue(from).consume().pipe(wrap).subscribe(bus.queue(to).publisher());
await bus.ready();
console.log("ready");
