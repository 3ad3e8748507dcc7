// Publishes simulated prices, so that the ticker has something to show.
import { interval, map, merge, type Observable, scan } from "rxjs";
import { connect } from "@warren/rx";
import { type Price, pricesOn } from "./prices.ts";

const OPENING = {
  "AUD/USD": 0.6542,
  "EUR/GBP": 0.8527,
  "EUR/USD": 1.0855,
  "GBP/USD": 1.273,
  "USD/CHF": 0.8841,
  "USD/JPY": 151.42,
};

function randomWalk(pair: string, opening: number): Observable<Price> {
  return interval(100 + Math.random() * 150).pipe(
    scan((bid) => bid * (1 + (Math.random() - 0.5) / 5000), opening),
    map((bid) => ({ pair, bid, ask: bid * 1.0001 })),
  );
}

const bus = await connect(Deno.env.get("AMQP_URL") ?? "amqp://localhost", {
  name: "ticker feed",
  connectTimeout: Infinity,
});

merge(...Object.entries(OPENING).map(([pair, opening]) => randomWalk(pair, opening)))
  .subscribe(pricesOn(bus).publisher({ persistent: false }));

console.log("Publishing prices. To exit press CTRL+C");
