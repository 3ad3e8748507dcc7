import assert from "node:assert/strict";
import { get } from "node:http";
import { createInterface } from "node:readline";
import { connect } from "@warren/rx";
import { numbers, until } from "../support/helpers.ts";
import { startProxy } from "../support/proxy.ts";
import { broker, list } from "./broker.ts";
import { startService } from "./service.ts";

const env = { AMQP_URL: broker.url };

/** An SSE client that reads nothing from its socket until `read()`. */
async function openStream(ticker) {
  const response = await new Promise((resolve, reject) => {
    get(`${ticker.url}/prices`, { agent: false }, resolve).on("error", reject);
  });
  response.on("error", () => {});
  const client = {
    events: 0,
    bids: new Map(),
    read() {
      let type;
      createInterface({ input: response }).on("error", () => {}).on("line", (line) => {
        if (line.startsWith("event: ")) type = line.slice("event: ".length);
        if (type !== "price" || !line.startsWith("data: ")) return;
        const { pair, bid } = JSON.parse(line.slice("data: ".length));
        client.events++;
        client.bids.set(pair, bid);
      });
      return client;
    },
    leave: () => response.destroy(),
    [Symbol.dispose]: () => client.leave(),
  };
  return client;
}

// JSON spends six bytes on a control character, so this is 13 MiB: far more than a socket buffers.
const PAIRS = numbers(500).map((n) => `${n}`.padEnd(32, "\x01"));
const ROUNDS = 120;
const hasRound = (client, bid) => PAIRS.every((pair) => client.bids.get(pair) === bid);

/** Publishes a round of prices at a time, each once `reader` has all of the one before. */
async function flood(reader) {
  await using bus = await connect(broker.url);
  const prices = bus.fanout("prices");
  const options = { persistent: false };
  for (const bid of numbers(ROUNDS, 1)) {
    await Promise.all(PAIRS.map((pair) => prices.publish({ pair, bid, ask: bid }, options)));
    await until(() => hasRound(reader, bid));
  }
}

Deno.test("clients share one subscription, and a late one starts from the latest prices", async () => {
  await using ticker = await startService("ticker", env);
  await using bus = await connect(broker.url);
  using early = (await openStream(ticker)).read();
  for (const bid of [1, 2]) await bus.fanout("prices").publish({ pair: "EUR/USD", bid, ask: 3 });
  await until(() => early.bids.get("EUR/USD") === 2);

  using late = (await openStream(ticker)).read();
  await until(() => late.events > 0);
  assert.deepEqual([late.events, late.bids.get("EUR/USD")], [1, 2]);
  assert.equal((await list("consumers", "queue_name")).length, 1);
});

Deno.test("a frozen client delays nobody, and is sent the newest prices, not a backlog", async () => {
  await using ticker = await startService("ticker", env);
  using frozen = await openStream(ticker);
  using reader = (await openStream(ticker)).read();

  await flood(reader);
  assert.equal(reader.events, ROUNDS * PAIRS.length);

  frozen.read();
  await until(() => hasRound(frozen, ROUNDS));
  assert.ok(frozen.events < reader.events / 2, `${frozen.events} events had been kept for it`);
});

Deno.test("a client that leaves is cleaned up, whether its feed is quiet or it is frozen", async () => {
  await using ticker = await startService("ticker", env);
  const clientsBecome = (count) => until(async () => (await ticker.health()).clients === count);
  using quiet = await openStream(ticker);
  assert.equal((await ticker.health()).clients, 1);
  quiet.leave();
  await clientsBecome(0);

  using frozen = await openStream(ticker);
  using reader = (await openStream(ticker)).read();
  await flood(reader);
  frozen.leave();
  await clientsBecome(1);
  assert.doesNotMatch(ticker.err, /error/i);
});

Deno.test("SIGTERM ends the ticker without waiting for a frozen client", async () => {
  await using ticker = await startService("ticker", env);
  using _frozen = await openStream(ticker);
  using reader = (await openStream(ticker)).read();
  await flood(reader);

  let code;
  ticker.kill("SIGTERM").then((result) => code = result.code);
  // Well within the bus's drainTimeout, which would end it anyway.
  await until(() => code !== undefined, 10_000);
  assert.equal(code, 0, ticker.err);
});

Deno.test("/healthz tells when the broker is lost, and when it is back", async () => {
  await using proxy = await startProxy(broker.port);
  await using ticker = await startService("ticker", { AMQP_URL: proxy.url });
  assert.deepEqual(await ticker.health(), { status: 200, state: "connected", clients: 0 });

  proxy.down();
  await until(async () => (await ticker.health()).status !== 200);
  assert.deepEqual(await ticker.health(), { status: 503, state: "reconnecting", clients: 0 });

  proxy.restore();
  await until(async () => (await ticker.health()).status === 200);
});
