// A service that takes orders over HTTP and relays them, with mapBody or with handle, to a handler.
// The handler fails an order's first `failures` attempts, and prints the traceparent that it got.
import { of } from "rxjs";
import { trace } from "@opentelemetry/api";
import { connect, handle, handleBatch, mapBody } from "@warren/rx";
import { openTelemetry } from "@warren/rx/otel";

const [url, prefix, style] = Deno.args;
const bus = await connect(url, { tracer: openTelemetry() });
bus.events.subscribe();
const orders = bus.topic(`${prefix}.orders`);
const shipments = bus.queue(`${prefix}.shipments`);

const relays = {
  mapBody: mapBody((order) => ({ ...order, packed: true })),
  handle: handle((m) => Promise.resolve({ ...m.body, packed: true })),
  observable: handle((m) => of(m).pipe(mapBody((order) => ({ ...order, packed: true })))),
  batch: handleBatch((batch) => ({ orders: batch.length }), { size: 2, within: 60_000 }),
};
orders.consume(`${prefix}.packing`, { keys: "#" }).pipe(relays[style])
  .subscribe(shipments.publisher());

shipments.consume().pipe(handle(async (m, { attempt }) => {
  await Promise.resolve();
  if (attempt <= m.body.failures) throw new RangeError("no van");
  trace.getTracer("shop").startSpan("load van").end();
  console.log(JSON.stringify({ traceparent: m.headers.traceparent }));
}, { backoff: 0 })).subscribe();
await bus.ready();

const server = Deno.serve({
  hostname: "127.0.0.1",
  port: 0,
  onListen: ({ port }) => console.log(JSON.stringify({ port })),
}, async (request) => {
  const order = await request.json();
  const target = order.astray ? bus.exchange(`${prefix}.missing`) : orders;
  const options = { key: order.key ?? "order.paid", correlationId: order.conversation };
  return Response.json(await target.publish(order, options).catch(() => ({})));
});
Deno.addSignalListener("SIGTERM", () => Promise.all([server.shutdown(), bus.close()]));
