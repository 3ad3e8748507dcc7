import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { of, share, tap } from "rxjs";
import { handle, handleBatch, mapBody, where } from "@warren/rx";
import { open, otherClient, port, unique } from "../support/broker.ts";
import { all, fill, numbers, takeFrom } from "../support/helpers.ts";
import { startProxy } from "../support/proxy.ts";

const ids = (messages) => messages.map((message) => message.id);

function assertDistinct(values) {
  assert.ok(values.every(Boolean), `An id is missing from ${values}`);
  assert.deepEqual([...new Set(values)], values);
}

/** Relays one order with the given id on a bus of its own, and gives the ids of what came out. */
async function idsMade(operator, { from, to }, id, outputs = 1) {
  await using bus = await open();
  await bus.queue(from).publish({ total: 20 }, { id });
  const publisher = bus.queue(to).publisher();
  bus.queue(from).consume({ limit: 1 }).pipe(operator).subscribe(publisher);
  await publisher.done;
  return ids(await takeFrom(bus.queue(to), outputs));
}

const route = () => ({ from: unique("orders"), to: unique("invoices") });

const MAKERS = {
  "mapBody": [1, mapBody((order) => ({ due: order.total }))],
  "a handler": [1, handle((m) => ({ due: m.body.total }))],
  "a handler whose result varies": [1, handle(() => ({ number: crypto.randomUUID() }))],
  "an edit": [1, tap((m) => m.body.total++)],
  "a generator": [
    3,
    handle(function* () {
      yield* ["line", "line", "line"];
    }),
  ],
  "an Observable": [2, handle(() => of("line", "line"))],
  "two handlers in a row": [
    4,
    (source) => source.pipe(handle(() => of("page", "page")), handle(() => of("line", "line"))),
  ],
};

for (const [maker, [outputs, operator]] of Object.entries(MAKERS)) {
  Deno.test(`each message made by ${maker} has its own id, the same for a repeat`, async () => {
    const queues = route();
    const first = await idsMade(operator, queues, "order-1", outputs);
    const other = await idsMade(operator, queues, "order-2", outputs);
    assertDistinct(["order-1", "order-2", ...first, ...other]);
    assert.deepEqual(await idsMade(operator, queues, "order-1", outputs), first);
  });
}

Deno.test("an untouched forward keeps its id", async () => {
  const queues = route();
  for (const operator of [tap(), where((m) => m.body.total > 0), handle((m) => m)]) {
    assert.deepEqual(await idsMade(operator, queues, "order-1"), ["order-1"]);
  }
});

Deno.test("a message made from one with the longest id has an id that can be sent", async () => {
  const long = "x".repeat(255);
  assertDistinct([long, ...await idsMade(mapBody(() => "invoice"), route(), long)]);
});

Deno.test("a result that is made again after a cut has the same id", async () => {
  await using proxy = await startProxy(port);
  await using relay = await open({}, proxy.url);
  await using bus = await open();
  const { from, to } = route();
  await bus.queue(from).publish({ total: 20 });
  const cut = proxy.cutAt("basic.ack");
  relay.queue(from).consume().pipe(handle((m) => ({ again: m.redelivered })))
    .subscribe(relay.queue(to).publisher());
  await cut;
  const [first, second] = await takeFrom(bus.queue(to), 2);
  assert.deepEqual([first.body, second.body], [{ again: false }, { again: true }]);
  assert.equal(second.id, first.id);
});

Deno.test("what a retried generator yields again has the same id", async () => {
  const lines = handle(function* (_, { attempt }) {
    yield "first";
    if (attempt === 1) throw new Error("failed");
    yield "second";
  }, { backoff: () => 0 });
  const [first, again, second] = await idsMade(lines, route(), "order-1", 3);
  assert.equal(again, first);
  assertDistinct([first, second]);
});

Deno.test("two services that each make an event of one order give them different ids", async () => {
  await using bus = await open();
  const [orders, events] = [bus.fanout(unique("orders")), bus.fanout(unique("events"))];
  const made = all(events.listen({ limit: 2 }));
  for (const event of ["invoiced", "shipped"]) {
    orders.consume(unique(event)).pipe(mapBody(() => event)).subscribe(events.publisher());
  }
  const { id } = await orders.publish({ total: 20 });
  assertDistinct([id, ...ids(await made)]);
});

Deno.test("two branches that each make an event of one order give them different ids", async () => {
  await using bus = await open();
  const [orders, events] = [bus.queue(unique("orders")), bus.queue(unique("events"))];
  const shared = orders.consume().pipe(share());
  for (const event of ["invoiced", "shipped"]) {
    shared.pipe(mapBody(() => event)).subscribe(events.publisher());
  }
  const { id } = await orders.publish({ total: 20 });
  assertDistinct([id, ...ids(await takeFrom(events, 2))]);
});

Deno.test("the results of batches have ids of their own", async () => {
  await using bus = await open();
  const [rows, sums] = [bus.queue(unique("rows")), bus.queue(unique("sums"))];
  const receipts = await Promise.all(numbers(4).map((n) => rows.publish(n)));
  rows.consume({ prefetch: 4 }).pipe(handleBatch(() => "sum", { size: 2 }))
    .subscribe(sums.publisher());
  assertDistinct([...ids(receipts), ...ids(await takeFrom(sums, 2))]);
});

Deno.test("messages made from two that have no id are not taken for repeats", async () => {
  await using bus = await open();
  await using other = await otherClient();
  const [orders, invoices] = [bus.queue(unique("orders")), bus.queue(unique("invoices"))];
  orders.consume().pipe(mapBody(() => "invoice")).subscribe(invoices.publisher());
  await bus.ready();
  for (const _ of numbers(2)) other.sendToQueue(orders.name, Buffer.from("order"));
  assertDistinct(ids(await takeFrom(invoices, 2)));
});

Deno.test("a publisher's id function names bodies, results and forwarded messages", async () => {
  await using bus = await open();
  const [orders, invoices] = [bus.queue(unique("orders")), bus.queue(unique("invoices"))];
  const options = { id: (body) => `invoice-${body.n}` };
  await fill(invoices, [{ n: 0 }], options);
  for (const operator of [tap(), mapBody(() => ({ n: 2 })), handle(() => ({ n: 3 }))]) {
    await orders.publish({ n: 1 });
    const publisher = invoices.publisher(options);
    orders.consume({ limit: 1 }).pipe(operator).subscribe(publisher);
    await publisher.done;
  }
  assert.deepEqual(ids(await takeFrom(invoices, 4)), numbers(4).map((n) => `invoice-${n}`));
});
