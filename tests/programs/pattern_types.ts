// Never run, only compiled.
import { bufferCount, type Observable, of } from "rxjs";
import { connect, handle, handleLatest, json, mapBody, text, where } from "@warren/rx";
import type { Delivery, Message, MessageSource, StreamMessage } from "@warren/rx";
import { is } from "../support/exact_type.ts";

type Quote = { pair: string; bid: number };

const bus = await connect();
const codec = json<Quote>();
const pairs = bus.queue("pairs", { codec: text });
const quotes = bus.topic("quotes", { codec });
const history = bus.stream("history", { maxAge: 60_000, codec });
const quote: Quote = { pair: "EUR/USD", bid: 1 };

// A request has its target's body, and a reply that of the request's codec.
is<Message<Quote>>()(await pairs.request("EUR/USD", { codec, timeout: 5000 }));
is<Message<unknown>>()(await pairs.request("EUR/USD"));
is<Observable<Message<string>>>()(quotes.requestAll(quote, { within: 500, codec: text }));
pairs.consume().pipe(handle((m) => ({ pair: m.body, bid: 1 }))).subscribe(bus.replier({ codec }));
pairs.consume().pipe(mapBody((pair) => pair.length)).subscribe(bus.replier());
// @ts-expect-error: the wrong request
await pairs.request(quote, { codec });
// @ts-expect-error: the wrong reply
pairs.consume().pipe(handle((m) => m.body)).subscribe(bus.replier({ codec }));
// @ts-expect-error: collecting replies needs an end
quotes.requestAll(quote, { codec: text });
// @ts-expect-error: Warren says where the reply goes
await pairs.request("EUR/USD", { replyTo: "elsewhere" });
// @ts-expect-error: a reply has nothing to acknowledge
(await pairs.request("EUR/USD")).ack();

// A delay is a number of milliseconds.
await pairs.publish("EUR/USD", { delay: 1000 });
of("EUR/USD").subscribe(pairs.publisher({ delay: 1000 }));
// @ts-expect-error: not text
await pairs.publish("EUR/USD", { delay: "10m" });

// A stream is a target, and its messages have an offset.
is<MessageSource<StreamMessage<Quote>>>()(history.read());
is<MessageSource<StreamMessage<unknown>>>()(bus.stream("any").read({ from: new Date() }));
is<Observable<number>>()(
  history.read({ from: "first" }).pipe(where((m) => m.body.bid > 1), handle((m) => m.offset)),
);
history.read().pipe(mapBody(({ bid }) => bid)) satisfies Observable<StreamMessage<number>>;
is<Observable<StreamMessage<Quote>[]>>()(history.read({ from: 7 }).pipe(bufferCount(2)));
history.read().pipe(handleLatest((m) => m.body)).subscribe(quotes.publisher());
quotes.listen().subscribe(history.publisher());
await quotes.bind(history, { keys: "fx.#" });
await quotes.bind(bus.fanout("all"), { keys: "#" });
await quotes.unbind(pairs, { keys: "#" });
// @ts-expect-error: the wrong body
await history.publish("EUR/USD");
// @ts-expect-error: no such place to start
history.read({ from: "last" });
// @ts-expect-error: a stream is read, not consumed
history.consume();
// @ts-expect-error: reading takes nothing away
history.read().subscribe((m) => m.ack());
// @ts-expect-error: only a stream's messages have an offset
quotes.listen().subscribe((m) => m.offset);
// @ts-expect-error: a name alone is no target
await quotes.bind({ name: "history" }, { keys: "#" });

// Each source can be looped over.
for await (const m of quotes.listen()) is<Message<Quote>>()(m);
for await (const m of quotes.consume("q", { keys: "#" })) is<Delivery<Quote>>()(m);
for await (const m of pairs.consume()) is<Delivery<string>>()(m);
for await (const m of history.read({ follow: false })) is<StreamMessage<Quote>>()(m);
is<Message<Quote>[]>()(await Array.fromAsync(quotes.listen({ limit: 5 })));
is<Quote[]>()(await Array.fromAsync(quotes.listen({ limit: 5 }), (m) => m.body));
// @ts-expect-error: what an operator gives is a plain Observable
for await (const m of quotes.listen().pipe(where(() => true))) console.log(m);

// A password may be asked for.
await connect("amqp://localhost", { password: () => Deno.readTextFile("token") });
// @ts-expect-error: it must give one
await connect("amqp://localhost", { password: () => Deno.env.get("TOKEN") });
