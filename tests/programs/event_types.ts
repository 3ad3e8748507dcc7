// Never run, only compiled.
import { map, type Observable, of } from "rxjs";
import { z } from "zod";
import { acknowledge, connect, handle, handleBatch, json, mapBody, text, where } from "@warren/rx";
import type { Delivery, Message, MessageSource } from "@warren/rx";
import { is } from "../support/exact_type.ts";

type Paid = { cents: number };
type Cancelled = { why: string };
type PaidDelivery = Delivery<Paid, "order.paid">;
type CancelledDelivery = Delivery<Cancelled, "order.cancelled">;

const bus = await connect();
const shop = bus.topic("shop", {
  events: {
    "order.paid": json(z.object({ cents: z.number() })),
    "order.cancelled": json<Cancelled>(),
    "stock.low.eu": text,
  },
});
const orders = shop.consume("q", { keys: "order.*" });
declare const anyKey: string;
declare const orderKey: "order.paid" | "order.cancelled";

// `keys` narrows the body, as the broker matches them.
is<MessageSource<PaidDelivery>>()(shop.consume("q", { keys: "order.paid" }));
is<MessageSource<PaidDelivery>>()(shop.consume("q", { keys: "*.paid", limit: 1 }));
is<MessageSource<PaidDelivery>>()(shop.consume("q", { keys: "order.paid.#" }));
is<MessageSource<PaidDelivery | CancelledDelivery>>()(orders);
is<MessageSource<PaidDelivery | CancelledDelivery>>()(shop.consume("q", { keys: "*.*" }));
is<MessageSource<PaidDelivery | Delivery<string, "stock.low.eu">>>()(
  shop.consume("q", { keys: ["order.paid", "#.eu"] }),
);
is<MessageSource<Message<string, "stock.low.eu">>>()(shop.listen({ keys: "stock.#" }));
shop.listen().subscribe((m) => is<Paid | Cancelled | string>()(m.body));
shop.listen({ limit: 1 }).subscribe((m) => is<Paid | Cancelled | string>()(m.body));
shop.listen({ keys: anyKey }).subscribe((m) => is<Paid | Cancelled | string>()(m.body));
shop.consume("q", { keys: [anyKey] }).subscribe((m) => is<Paid | Cancelled | string>()(m.body));

// So does a test of `m.key`.
is<Observable<number | string>>()(
  orders.pipe(handle((m) => m.key === "order.paid" ? m.body.cents : m.body.why)),
);
is<Observable<PaidDelivery>>()(orders.pipe(where((m) => m.key === "order.paid")));
is<Observable<string>>()(
  orders.pipe(where((m) => m.key !== "order.paid"), handle((m) => m.body.why)),
);
is<Observable<number[]>>()(
  orders.pipe(handleBatch((ms) => ms.map((m) => m.key === "order.paid" ? m.body.cents : 0))),
);
is<Observable<Delivery<number>>>()(
  orders.pipe(where((m) => m.key === "order.paid"), mapBody((paid) => paid.cents)),
);
orders.pipe(acknowledge()).subscribe((m) => m.key === "order.paid" && is<Paid>()(m.body));
for await (const m of orders) {
  switch (m.key) {
    case "order.paid":
      is<Paid>()(m.body);
      break;
    case "order.cancelled":
      is<Cancelled>()(m.body);
      break;
    default:
      m satisfies never;
  }
  m.ack();
}
for await (const m of shop.listen()) if (m.key === "stock.low.eu") is<string>()(m.body);

// A body goes with its own key, and a message brings its key along.
await shop.publish({ cents: 1 }, { key: "order.paid", delay: 1000 });
await shop.request({ cents: 1 }, { key: "order.paid" });
shop.requestAll("bolts", { key: "stock.low.eu", within: 500 });
is<Message<string>>()(await shop.request({ why: "" }, { key: "order.cancelled", codec: text }));
for await (const m of orders) await shop.publish(m);
orders.subscribe(shop.publisher());
of({ cents: 1 }).subscribe(shop.publisher({ key: "order.paid", id: (paid) => `${paid.cents}` }));
orders.pipe(mapBody(() => "bolts")).subscribe(shop.publisher({ key: "stock.low.eu" }));
of<(Paid | string)[]>({ cents: 1 }, "bolts").subscribe(
  shop.publisher({ key: (body) => typeof body === "string" ? "stock.low.eu" : "order.paid" }),
);
await shop.bind(bus.stream("history"), { keys: "#" });
await bus.topic("all").bind(shop, { keys: "#" });
await bus.queue("dead").moveTo(shop);

// @ts-expect-error: no such event
await shop.publish({ cents: 1 }, { key: "order.payed" });
// @ts-expect-error: another event's body
await shop.publish({ why: "" }, { key: "order.paid" });
// @ts-expect-error: a body needs a key
await shop.publish({ cents: 1 });
// @ts-expect-error: a key that may be anything
await shop.publish({ cents: 1 }, { key: anyKey });
// @ts-expect-error: a body that fits only one of the keys that it may get
await shop.publish({ cents: 1 }, { key: orderKey });
// @ts-expect-error: a request for no such event
await shop.request({ cents: 1 }, { key: "order.payed" });
// @ts-expect-error: a request with another event's body
await shop.request({ why: "" }, { key: "order.paid" });
// @ts-expect-error: also to many
shop.requestAll({ why: "" }, { key: "order.paid", within: 500 });
// @ts-expect-error: a publisher for no such event
shop.publisher({ key: "order.payed" });
// @ts-expect-error: a key function that gives no event
shop.publisher({ key: () => "order.payed" });
// @ts-expect-error: a stream of another event's bodies
of({ why: "" }).subscribe(shop.publisher({ key: "order.paid" }));
// @ts-expect-error: a stream of which only some are that event
orders.subscribe(shop.publisher({ key: "order.paid" }));
// @ts-expect-error: bare bodies bring no key
of({ cents: 1 }).subscribe(shop.publisher());
// @ts-expect-error: a changed body would go out under the old key
orders.pipe(mapBody(() => "bolts")).subscribe(shop.publisher());
// @ts-expect-error: a key that takes no event
shop.consume("q", { keys: "order.payed" });
// @ts-expect-error: among keys that do
shop.consume("q", { keys: ["order.paid", "order.payed"] });
// @ts-expect-error: `*` is one word
shop.listen({ keys: "stock.*" });
// @ts-expect-error: a durable subscription needs keys
shop.consume("q", {});
// @ts-expect-error: the body of either event
orders.pipe(map((m) => m.body.cents));
// @ts-expect-error: an event that these keys don't take
orders.pipe(where((m) => m.key === "stock.low.eu"));
// @ts-expect-error: an event needs a codec
bus.topic("shop", { events: { "order.paid": z.string() } });
// @ts-expect-error: either a codec or events
bus.topic("shop", { codec: text, events: { "order.paid": text } });
