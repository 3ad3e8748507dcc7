// Streams prices to any number of browsers, from one subscription.
import { concat, defer, finalize, Subject } from "rxjs";
import { connect } from "@warren/rx";
import { eventStream } from "./event_stream.ts";
import { type Price, pricesOn } from "./prices.ts";

const page = await Deno.readTextFile(new URL("index.html", import.meta.url));
const bus = await connect(Deno.env.get("AMQP_URL") ?? "amqp://localhost", { name: "ticker" });

const latest = new Map<string, Price>();
const updates = new Subject<Price>();
pricesOn(bus).listen({ maxLength: 10_000 }).subscribe(({ body: price }) => {
  latest.set(price.pair, price);
  updates.next(price);
});
await bus.ready();

// A new client starts from the latest prices, so a quiet pair doesn't leave a gap on its page.
let clients = 0;
const prices = defer(() => {
  clients++;
  return concat(latest.values(), updates).pipe(finalize(() => clients--));
});

function route(request: Request): Response {
  switch (new URL(request.url).pathname) {
    case "/":
      return new Response(page, { headers: { "content-type": "text/html; charset=utf-8" } });
    case "/prices":
      return eventStream(prices);
    case "/healthz": {
      // "blocked" stops only publishing, which this service never does.
      const healthy = bus.state === "connected" || bus.state === "blocked";
      return Response.json({ state: bus.state, clients }, { status: healthy ? 200 : 503 });
    }
    default:
      return new Response("Not found\n", { status: 404 });
  }
}

// Event streams never end, so they are cut instead of awaited. Browsers reconnect by themselves.
const stop = new AbortController();
Deno.addSignalListener("SIGTERM", () => stop.abort());

const port = Number(Deno.env.get("PORT") ?? 8000);
await Deno.serve({ hostname: "127.0.0.1", port, signal: stop.signal }, route).finished;
await bus.close();
