import { filter, map, merge, take } from "rxjs";
import { connect, json } from "@warren/rx";

const bus = await connect("amqp://localhost");
const codec = json<{ pair: string; bid: number }>();
const london = bus.fanout("prices.london", { codec });
const tokyo = bus.fanout("prices.tokyo", { codec });

const printed = merge(london.listen(), tokyo.listen()).pipe(
  filter((message) => message.body.pair === "GBP/JPY"),
  map((message) => `${message.exchange} bids ${message.body.bid}`),
  take(2),
).forEach(console.log);

await london.publish({ pair: "GBP/USD", bid: 1.273 });
await london.publish({ pair: "GBP/JPY", bid: 190.1 });
await tokyo.publish({ pair: "GBP/JPY", bid: 190.2 });

await printed;
await bus.close();
