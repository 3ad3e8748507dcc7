// Sends bodies of one kind and size to itself. Prints as JSON the quickest round trip, and by how
// much its memory grew.
import assert from "node:assert/strict";
import { firstValueFrom, Subject } from "rxjs";
import { connect } from "@warren/rx";
import { watchPeak } from "../support/memory.ts";

const [url, name, kind, size] = Deno.args;
const makers = {
  bytes: (size) => new Uint8Array(size).fill(7),
  text: (size) => "é".repeat(size / 2),
  json: (size) =>
    Array.from({ length: size / 40 }, () => ({ pair: "GBP/USD", price: 1.2730123456 })),
};

await using bus = await connect(url);
const [exchange, arrivals] = [bus.fanout(name), new Subject()];
exchange.listen().subscribe(arrivals);
async function roundTrip(body) {
  const startedAt = performance.now();
  const [message] = await Promise.all([firstValueFrom(arrivals), exchange.publish(body)]);
  assert.equal(message.body.length, body.length);
  return performance.now() - startedAt;
}

await roundTrip(makers[kind](400));
const peak = watchPeak();
const before = peak();
const body = makers[kind](Number(size));
const times = [await roundTrip(body)];
const growth = peak() - before;
while (times.length < 7) times.push(await roundTrip(body));
console.log(JSON.stringify({ ms: Math.min(...times), growth }));
