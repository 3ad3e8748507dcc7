// The relay's process. It takes the nodes' URLs, and from when it has connected it prints its
// memory in bytes, a line at a time.
import { connect, handle, json } from "../../mod.ts";
import { HANDLE_OPTIONS, type Item, misbehave } from "./handlers.ts";
import { CONNECT_OPTIONS, RELAY, SUBSCRIBER } from "./route.ts";

// Its stdin ends when the soak does, however that happens.
Deno.stdin.readable.pipeTo(new WritableStream()).then(() => Deno.exit());

const bus = await connect(Deno.args, { ...CONNECT_OPTIONS, name: "relay" });
Deno.addSignalListener("SIGTERM", () => bus.close().then(() => Deno.exit()));
const printMemory = () => console.log(`${Deno.memoryUsage().rss}`);
printMemory();
setInterval(printMemory, 100);
bus.events.subscribe(({ type, message }) => {
  if (type === "stalled") console.error(`relay: ${message}`);
});
bus.fanout(RELAY.exchange, { codec: json<Item>() }).consume(RELAY.queue)
  .pipe(handle((message, context) => misbehave("relay", message, context), HANDLE_OPTIONS))
  .subscribe(bus.fanout(SUBSCRIBER.exchange, { codec: json<Item>() }).publisher());
