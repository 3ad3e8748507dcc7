// Streams prices to any number of browsers, from one subscription.
import { concat, defer, finalize, map, merge, Subject, timer } from "rxjs";
import { connect } from "@warren/rx";
import { Board } from "./board.ts";
import { eventStream, type Update } from "./event_stream.ts";
import { pricesOn } from "./prices.ts";

const page = await Deno.readTextFile(new URL("index.html", import.meta.url));
const script = await Deno.readTextFile(new URL("page.js", import.meta.url));
const bus = await connect(Deno.env.get("AMQP_URL") ?? "amqp://localhost", {
  name: "ticker",
  connectTimeout: Infinity,
});

const board = new Board();
const prices = new Subject<Update>();
pricesOn(bus).listen({ maxLength: 10_000 }).subscribe(({ body: price, timestamp }) => {
  // A price that an outage held up is old when it arrives. Its timestamp is rounded down to the
  // second, so it was published before that second's end.
  const time = Math.min(Date.now(), (timestamp?.getTime() ?? Infinity) + 1000);
  if (board.accept({ price, time })) prices.next({ type: "price", price, time });
});
await bus.ready();

// "blocked" stops only publishing, which this service never does.
const isConnected = () => bus.state === "connected" || bus.state === "blocked";

// The status is repeated so that a page can tell a quiet feed from a silent server.
const status = timer(0, 1000).pipe(
  map((): Update => ({ type: "status", connected: isConnected(), pairs: board.pairs })),
);

// A new client starts from the latest prices, so a quiet pair doesn't leave a gap on its page.
let clients = 0;
const updates = defer(() => {
  clients++;
  const latest = board.quotes.map((quote): Update => ({ type: "price", ...quote }));
  return concat(latest, merge(prices, status)).pipe(finalize(() => clients--));
});

function route(request: Request): Response {
  switch (new URL(request.url).pathname) {
    case "/":
      return new Response(page, { headers: { "content-type": "text/html; charset=utf-8" } });
    case "/page.js":
      return new Response(script, { headers: { "content-type": "text/javascript" } });
    case "/prices":
      return eventStream(updates);
    case "/healthz":
      return Response.json({ state: bus.state, clients }, { status: isConnected() ? 200 : 503 });
    default:
      return new Response("Not found\n", { status: 404 });
  }
}

// Event streams never end, so they are cut instead of awaited. The page reconnects by itself.
const stop = new AbortController();
Deno.addSignalListener("SIGTERM", () => stop.abort());

const port = Number(Deno.env.get("PORT") ?? 8000);
await Deno.serve({ hostname: "127.0.0.1", port, signal: stop.signal }, route).finished;
await bus.close();
