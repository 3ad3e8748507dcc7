// Never run, only compiled.
import { bufferCount, filter, map, merge, type Observable, of } from "rxjs";
import * as v from "valibot";
import { z } from "zod";
import { bytes, type Codec, connect, type Delivery, json, type Message, text } from "@warren/rx";
import { acknowledge, handle, handleBatch, handleLatest, mapBody, pull, where } from "@warren/rx";
import type { AsyncCodec, MessageSource } from "@warren/rx";
import { type Outcome, testDelivery } from "@warren/rx/testing";
import { is } from "../support/exact_type.ts";

type Quote = { pair: string; spread: number };
type Alert = { pair: string; level: "high" | "low" };
type Payment = { kind: "paid"; cents: number } | { kind: "refused"; why: string };

const bus = await connect();
const quotes = bus.fanout("quotes", { codec: json<Quote>() });
const alerts = bus.topic("alerts", {
  codec: json(z.object({ pair: z.string(), level: z.enum(["high", "low"]) })),
});
const scores = bus.queue("scores", { codec: json(v.object({ score: v.number() })) });
const payments = bus.queue("payments", { codec: json<Payment>() });
const lines = bus.queue("lines", { codec: text });
const toAlert = ({ pair }: Quote): Alert => ({ pair, level: "high" });

// The check itself tells `any`, and a wider type, from the type that it is given.
// @ts-expect-error: any
is<string>()(JSON.parse(""));
// @ts-expect-error: a Delivery is more than a Message
is<MessageSource<Message<string>>>()(lines.consume());

// A codec or a schema fixes the body's type.
is<MessageSource<Message<Quote>>>()(quotes.listen());
is<MessageSource<Delivery<Alert>>>()(alerts.consume("pager", { keys: "#" }));
is<MessageSource<Delivery<{ score: number }>>>()(scores.consume());
is<MessageSource<Delivery<string>>>()(lines.consume());
is<MessageSource<Message<Uint8Array>>>()(bus.exchange("files", { codec: bytes }).listen());
is<MessageSource<Message<unknown>>>()(bus.fanout("anything").listen());
is<Codec<Date>>()(json(z.string().transform((text) => new Date(text))));
is<Codec<number>>()(json(v.pipe(v.string(), v.transform(Number))));
is<string | Uint8Array>()((await lines.parked())[0].body);

// It flows through every operator to the publisher.
merge(quotes.listen(), quotes.listen())
  .pipe(where((m) => m.body.spread > 0.01), mapBody(toAlert))
  .subscribe(alerts.publisher({ key: (alert) => `fx.${alert.pair}` }));
quotes.listen()
  .pipe(filter((m) => m.body.spread > 0), map((m) => m.body.pair))
  .subscribe(lines.publisher({ headers: (line) => ({ length: line.length }) }));
lines.consume()
  .pipe(
    where((m) => m.body !== ""),
    mapBody((line, m) => line.length + m.key.length),
    handle((m) => Promise.resolve({ score: m.body }), { by: (m) => m.body % 8 }),
  )
  .subscribe(scores.publisher());
quotes.consume("copy").subscribe(quotes.publisher());
pull(["a"]).subscribe(lines.publisher());

is<Observable<Delivery<Alert>>>()(quotes.consume("q").pipe(mapBody(toAlert)));
is<Observable<Message<string>>>()(quotes.listen().pipe(mapBody((quote) => quote.pair)));
is<Observable<number>>()(lines.consume().pipe(handle((m) => m.body.length)));
is<Observable<number>>()(lines.consume().pipe(handle((m) => Promise.resolve(m.body.length))));
is<Observable<number>>()(lines.consume().pipe(handle((m) => of(m.body.length))));
is<Observable<string[]>>()(lines.consume().pipe(handleBatch((ms) => ms.map((m) => m.body))));
is<Observable<number>>()(
  quotes.listen().pipe(handleLatest((m) => m.body.spread, { by: (m) => m.body.pair })),
);
quotes.listen().pipe(where((m) => m.body.spread > 0), handleLatest((m) => m.body.pair));
is<Observable<string>>()(pull(new ReadableStream<string>()));
is<Observable<number>>()(of(testDelivery("a")).pipe(mapBody(Number), handle((m) => m.body)));
is<Promise<Outcome>>()(testDelivery(1).outcome);

// A handler emits finished values, whatever form its work took.
const line = lines.consume();
const later = <T>(value: T) => Promise.resolve(value);
is<Observable<unknown>>()(line.pipe(handle((m): unknown => m.body)));
is<Observable<Quote>>()(quotes.listen().pipe(handle((m) => m.body)));
is<Observable<void>>()(line.pipe(handle(() => {})));
is<Observable<string>>()(line.pipe(handle((m) => m.body)));
is<Observable<Delivery<string>>>()(line.pipe(handle((m) => m)));
is<Observable<Uint8Array>>()(line.pipe(handle((m) => m.bytes)));
is<Observable<number[]>>()(line.pipe(handle(() => [1, 2])));
is<Observable<Set<number>>>()(line.pipe(handle(() => new Set([1, 2]))));
is<Observable<number>>()(line.pipe(handle(() => later(of(1)))));
is<Observable<number>>()(line.pipe(handle(() => of(later(1)))));
is<Observable<number | undefined>>()(line.pipe(handle((m) => m.redelivered ? undefined : of(1))));
is<Observable<string>>()(line.pipe(handle(() => new ReadableStream<string>())));
is<Observable<Message<Quote>>>()(line.pipe(handle(() => quotes.listen({ limit: 1 }))));
is<Observable<string>>()(line.pipe(handle(function* (m) {
  yield m.body;
})));
is<Observable<string>>()(line.pipe(handle(async function* (m) {
  yield await later(m.body);
})));
is<Observable<string[]>>()(line.pipe(handleBatch((ms) => ms.map((m) => later(m.body)))));
is<Observable<{ score: number }>>()(line.pipe(handle(() => ({ score: later(1) }))));
is<Observable<{ score: number }[]>>()(line.pipe(handle(() => [{ score: later(1) }])));
is<Observable<[number, string]>>()(
  line.pipe(handle((m): [Promise<number>, string] => [later(1), m.body])),
);
line.pipe(handle(() => {}, {
  timeout: Infinity,
  rate: 0.5,
  backoff: (attempt, error) => error instanceof RangeError ? 0 : attempt * 100,
  retryLater: [10_000, 60_000] as const,
}));

// What has been acknowledged is a plain message, and any other value stays what it is.
is<Observable<Message<string>>>()(line.pipe(acknowledge()));
is<Observable<Message<string>[]>>()(line.pipe(bufferCount(10), acknowledge()));
is<Observable<Message<Quote>>>()(quotes.listen().pipe(acknowledge()));
is<Observable<number>>()(line.pipe(handle((m) => m.body.length), acknowledge()));
is<Observable<number[]>>()(line.pipe(handle(() => [1]), acknowledge()));
line.pipe(acknowledge(), handleLatest((m) => m.body));
// @ts-expect-error: it is too late to park
line.pipe(acknowledge()).subscribe((m) => m.park("No"));

// A codec may be asynchronous either way, and no promise shows in a body's type.
const sealed: AsyncCodec<Quote> = {
  contentType: "application/octet-stream",
  encode: (quote) => later(json<Quote>().encode(quote)),
  decode: (data) => later(json<Quote>().decode(data)),
};
const secrets = bus.queue("secrets", { codec: sealed });
const counted = bus.queue("counted", {
  codec: {
    contentType: "",
    encode: (n: number) => later(new Uint8Array(n)),
    decode: () => later(1),
  },
});
is<MessageSource<Delivery<Quote>>>()(secrets.consume());
is<MessageSource<Delivery<number>>>()(counted.consume());
is<MessageSource<Delivery<string>>>()(
  bus.queue("checked", { codec: json(z.string().refine(() => later(true))) }).consume(),
);
quotes.listen().subscribe(secrets.publisher());
is<number>()(testDelivery("1").decode(json<number>()));
is<Quote>()(await testDelivery("1").decode(sealed));
// @ts-expect-error: a codec writes bytes
bus.queue("q", { codec: { ...sealed, encode: () => later("text") } });
// @ts-expect-error: an asynchronous codec is no synchronous one
sealed satisfies Codec<Quote>;

// `where` narrows, and keeps the type where it has nothing to narrow by.
type Paid = Extract<Payment, { kind: "paid" }>;
is<Observable<Delivery<Paid>>>()(
  payments.consume().pipe(where((m): m is Delivery<Paid> => m.body.kind === "paid")),
);
is<Observable<string>>()(of("a", undefined).pipe(where((value) => value !== undefined)));
is<Observable<Delivery<Payment>>>()(payments.consume().pipe(where((m) => m.redelivered)));

// Events narrow by their tag.
bus.events.subscribe((event) => event.type === "gap" && is<Date>()(event.from));

// A source and a codec fit where a program names the plainer type.
quotes.listen() satisfies Observable<Message<Quote>>;
lines.consume() satisfies Observable<Delivery<string>>;
json<Quote>() satisfies Codec<Quote>;

// Misuse doesn't compile.
const heard = await new Promise<Message<string>>(() => {});
// @ts-expect-error: the wrong body
await lines.publish(1);
// @ts-expect-error: a value outside the schema
await alerts.publish({ pair: "EUR/USD", level: "medium" });
// @ts-expect-error: a stream of the wrong bodies
of(1).subscribe(lines.publisher());
// @ts-expect-error: a stream of messages with the wrong body
quotes.listen().subscribe(alerts.publisher());
// @ts-expect-error: a stream that is only sometimes right
of("a", undefined).subscribe(lines.publisher());
// @ts-expect-error: a stream of bodies that nobody has checked
bus.fanout("anything").listen().subscribe(lines.publisher());
// @ts-expect-error: a handler that returns nothing to publish
lines.consume().pipe(handle(() => {})).subscribe(lines.publisher());
// @ts-expect-error: a promise for a body
of(Promise.resolve("a")).subscribe(lines.publisher());
// @ts-expect-error: a key function gets the body, not the message
alerts.publisher({ key: (m) => m.body.pair });
// @ts-expect-error: a spread copy is no message
await lines.publish({ ...heard, body: "changed" });
// @ts-expect-error: nor is it in a stream
lines.consume().pipe(map((m) => ({ ...m, body: "changed" }))).subscribe(lines.publisher());
// @ts-expect-error: a message is immutable
heard.body = "changed";
// @ts-expect-error: a Map is no header
await lines.publish("a", { headers: { seen: new Map() } });

// @ts-expect-error: a fanout ignores keys
quotes.listen({ keys: "fx.#" });
// @ts-expect-error: for a durable subscription too
quotes.consume("q", { keys: "fx.#" });
// @ts-expect-error: a topic ignores headers
alerts.listen({ headers: { level: "high" } });
// @ts-expect-error: a work queue has no temporary subscription
lines.listen();
// @ts-expect-error: no such type
bus.exchange("x", { type: "fan-out" });

// @ts-expect-error: where is synchronous
lines.consume().pipe(where((m) => Promise.resolve(m.body !== "")));
// @ts-expect-error: mapBody is synchronous
lines.consume().pipe(mapBody((line) => Promise.resolve(line)));
// @ts-expect-error: mapBody needs a message
of("a").pipe(mapBody((line) => line));
// @ts-expect-error: handleLatest drops values
lines.consume().pipe(handleLatest(() => {}));
// @ts-expect-error: also after mapBody
lines.consume().pipe(mapBody((line) => line.length), handleLatest((m) => m.body));
// @ts-expect-error: objects never give the same key twice
lines.consume().pipe(handle(() => {}, { by: (m) => ({ key: m.key }) }));
// @ts-expect-error: a temporary subscription has nothing to acknowledge
quotes.listen().subscribe((m) => m.ack());
// @ts-expect-error: mapBody doesn't make it a delivery
quotes.listen().pipe(mapBody(toAlert)).subscribe((m) => m.ack());
// @ts-expect-error: parking needs a reason
testDelivery(1).park();

// A handler must hand over its Observable, and may give up on its message in a typed relay.
// @ts-expect-error: a Subscription hides how the work ends
lines.consume().pipe(handle((m) => of(m).subscribe()));
// @ts-expect-error: also from an async handler of batches
lines.consume().pipe(handleBatch((all) => Promise.resolve(of(all).subscribe())));
lines.consume().pipe(handle((m) => JSON.parse(m.body)));
lines.consume().pipe(handle((m) => m.body ? { score: 1 } : m.park("empty")))
  .subscribe(scores.publisher({ key: (body, m) => `${body.score} ${m?.headers.tenant}` }));
lines.consume().pipe(handle(async (m) => await m.body ? { score: 1 } : m.requeue()))
  .subscribe(scores.publisher());
lines.consume({ deadLetter: true }).forEach((m): void => m.park("any"));

// @ts-expect-error: a durable subscription to a topic needs keys
alerts.consume("pager");
// @ts-expect-error: also with other options
alerts.consume("pager", { limit: 1 });
// @ts-expect-error: and so does a binding
alerts.bind("pager", {});

is<"order.paid">()(testDelivery(1, { key: "order.paid" }).key);
