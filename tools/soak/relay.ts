// The relay's process. It takes the nodes' URLs, and prints its memory in bytes, a line at a time.
import { connect, json, mapBody } from "../../mod.ts";
import { CONNECT_OPTIONS, RELAY, SUBSCRIBER } from "./route.ts";

// Its stdin ends when the soak does, however that happens.
Deno.stdin.readable.pipeTo(new WritableStream()).then(() => Deno.exit());
setInterval(() => console.log(`${Deno.memoryUsage().rss}`), 100);

const bus = await connect(Deno.args, { ...CONNECT_OPTIONS, name: "relay" });
bus.events.subscribe(({ type, message }) => {
  if (type === "parked" || type === "stalled") console.error(`relay: ${message}`);
});
bus.fanout(RELAY.exchange, { codec: json<number>() }).consume(RELAY.queue)
  .pipe(mapBody((n) => ({ n })))
  .subscribe(bus.fanout(SUBSCRIBER.exchange, { codec: json<{ n: number }>() }).publisher());
