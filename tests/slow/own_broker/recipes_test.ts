import assert from "node:assert/strict";
import { join } from "node:path";
import { z } from "zod";
import { connect, handle, json } from "@warren/rx";
import { collect, fill, numbers, seededRandom, until } from "../../support/helpers.ts";
import { codeUnder } from "../../support/pages.ts";
import { privateBroker } from "../../support/private_broker.ts";
import { root } from "../../support/process.ts";
import { startProxy } from "../../support/proxy.ts";
import { workspace } from "../../support/workspace.ts";

// The recipes use fixed names.
const broker = await privateBroker({ users: [{ name: "orders" }] });
const recipe = (name, url = broker.url) =>
  Deno.readTextFileSync(join(root, `examples/recipes/${name}.ts`)).replace("amqp://localhost", url);

for (
  const heading of ["Request and reply", "Several events on one topic", "`for await`", "Priorities"]
) {
  Deno.test(`the pattern "${heading}" prints what it says, and ends`, async () => {
    using space = workspace();
    const [program] = codeUnder("patterns.md", heading, broker.url);
    const { code, out, err } = await space.run(program).ended;
    assert.deepEqual([code, out, err], [0, `${/\/\/ Prints: (.*)/.exec(program)[1]}\n`, ""]);
  });
}

Deno.test("the service that stores its offset counts each trade once, though it is killed", async () => {
  using space = workspace();
  await using bus = await connect(broker.url);
  const service = recipe("volumes");
  const trades = bus.topic("trades");
  const pairs = ["EUR/USD", "GBP/USD"];
  const trade = (count) =>
    fill(trades, numbers(count).map((n) => ({ pair: pairs[n % 2], size: 1 })), { key: "fx.spot" });
  const counted = () => space.rows("volumes.db", "SELECT total(total) FROM volumes")[0][0];

  {
    await using _first = space.run(service);
    await until(async () => (await trade(1)).unrouted === 0);
    await until(() => counted() === 1);
  }
  await trade(1000);
  for (const _life of numbers(3)) {
    const before = counted();
    await using _service = space.run(service);
    await trade(200);
    await until(() => counted() > before);
  }
  await using _last = space.run(service);
  await trade(2);

  const lastOffset = () => space.rows("volumes.db", "SELECT max(last_offset) FROM volumes")[0][0];
  await until(() => lastOffset() === 1602, 120_000);
  assert.deepEqual(space.rows("volumes.db", "SELECT pair, total FROM volumes ORDER BY pair"), [
    ["EUR/USD", 802],
    ["GBP/USD", 801],
  ]);
});

/**
 * Starts a service three times, and has it send itself SIGKILL just after a given write. A test that
 * watched the database could come too late, because the service's lock keeps readers out.
 */
async function killThrice(space, service) {
  for (const lastWrite of [200, 301, 402]) {
    const killer = `
      import { StatementSync } from "node:sqlite";
      const { run: runStatement } = StatementSync.prototype;
      let writeCount = 0;
      StatementSync.prototype.run = function (...values) {
        const result = runStatement.apply(this, values);
        if (++writeCount === ${lastWrite}) Deno.kill(Deno.pid, "SIGKILL");
        return result;
      };`;
    await using life = space.run(killer + service);
    const { signal } = await life.child.status;
    assert.equal(signal, "SIGKILL", life.err);
  }
}

/** The first value of a query, or 0 while its table doesn't exist. */
function valueOf(space, database, query) {
  const tables = space.rows(database, "SELECT name FROM sqlite_schema WHERE type = 'table'").flat();
  return tables.includes(/FROM (\w+)/.exec(query)[1]) ? space.rows(database, query)[0][0] : 0;
}

Deno.test("the price bars are exact, though ticks come late and the service is killed", async () => {
  using space = workspace();
  await using bus = await connect(broker.url);
  const random = seededRandom(1);
  const ticks = numbers(1500).map((n) => ({
    pair: n % 3 ? "EUR/USD" : "GBP/USD",
    price: 1 + Math.floor(random() * 1000) / 1000,
    time: 1_000_000 + 10 * n - 10_000 * Math.floor(random() * 1.1) + 1 / (n + 2),
  }));
  await bus.fanout("ticks").bind(bus.stream("ticks.history"));
  await fill(bus.fanout("ticks"), ticks);

  const service = recipe("price_bars");
  const counted = () => valueOf(space, "bars.db", "SELECT total(ticks) FROM bars");
  await killThrice(space, service);
  assert.ok(counted() < ticks.length, "The kills came too late");
  await using _last = space.run(service);
  await until(() => counted() >= ticks.length, 120_000);

  const inTime = ticks.toSorted((a, b) => a.time - b.time);
  const bars = Map.groupBy(inTime, ({ pair, time }) => `${pair} ${Math.floor(time / 1000)}`);
  const expected = [...bars].map(([name, bar]) => {
    const prices = bar.map(({ price }) => price);
    return [name, prices[0], Math.max(...prices), Math.min(...prices), prices.at(-1), bar.length];
  });
  const query = "SELECT pair || ' ' || second, open, high, low, close, ticks FROM bars";
  assert.deepEqual(space.rows("bars.db", query).sort(), expected.sort());
});

Deno.test("the join ships each paid order and no other, though it is killed", async () => {
  using space = workspace();
  await using bus = await connect(broker.url);
  const orders = numbers(700).map((n) => ({ orderId: `o${n}`, item: `item ${n}` }));
  const payments = numbers(700, 100).map((n) => ({ orderId: `o${n}`, cents: n })).reverse();
  await fill(bus.queue("join.orders"), orders);
  await fill(bus.queue("join.payments"), payments);
  const shipped = collect(bus.queue("shipments").consume().pipe(handle((m) => m)));

  const service = recipe("join");
  const byId = () => new Map(shipped.map(({ id, body }) => [id, body]));
  await killThrice(space, service);
  assert.ok(byId().size < 600, "The kills came too late");
  await using _last = space.run(service);
  await until(() => byId().size >= 600, 120_000);
  const expected = numbers(600, 100)
    .map((n) => [`o${n}`, { orderId: `o${n}`, item: `item ${n}`, cents: n }]);
  assert.deepEqual(byId(), new Map(expected));
});

Deno.test("the inbox applies each id once, though it comes twice and the service is killed", async () => {
  using space = workspace();
  await using bus = await connect(broker.url);
  const deposits = bus.queue("deposits");
  const deposit = (id, cents) => deposits.publish({ name: "ann", cents }, { id });
  await deposit("refused at first", -5);
  await Promise.all(numbers(1600).map((n) => deposit(`d${n % 800}`, 1)));
  await deposit("last", 1000);

  const service = recipe("inbox");
  const balance = () => valueOf(space, "accounts.db", "SELECT total(cents) FROM accounts");
  await killThrice(space, service);
  assert.ok(balance() < 800, "The kills came too late");
  await using _last = space.run(service);
  await until(() => balance() >= 1000, 120_000);
  assert.equal(balance(), 1800);

  await deposits.unpark({ mend: () => ({ name: "ann", cents: 5 }) });
  await deposit("really last", 1000);
  await until(() => balance() >= 2800);
  assert.equal(balance(), 2805);
});

Deno.test("after the schema change both shapes are billed, also those that were parked", async () => {
  using space = workspace();
  await using bus = await connect(broker.url);
  bus.events.subscribe();
  const pay = (body) => bus.topic("payments").publish(body, { key: "payment.made" });
  const old = bus.topic("payments", { codec: json(z.object({ euros: z.number() })) })
    .consume("billing", { keys: "payment.made" }).pipe(handle(() => {})).subscribe();
  await pay({ cents: 100, currency: "GBP" });
  await pay({ cents: "many" });
  await until(() => bus.stats().parked === 2);
  old.unsubscribe();
  await until(() => bus.stats().subscriptions === 0);
  await pay({ euros: 19.99 });

  await using service = space.run(recipe("schema_change"));
  await pay({ cents: 300, currency: "USD" });

  const billed = () => service.out.split("\n").filter(Boolean).sort();
  await until(() => billed().length === 3);
  assert.deepEqual(billed(), ["Billed 100 GBP", "Billed 1999 EUR", "Billed 300 USD"]);
  const billing = bus.queue("billing");
  await until(async () => (await billing.info()).parked === 1);
  assert.deepEqual((await billing.parked()).map((m) => m.body), [{ cents: "many" }]);
});

Deno.test("the outbox sends each committed order and no other, through a cut and a kill", async () => {
  using space = workspace();
  await using proxy = await startProxy(broker.port);
  await using bus = await connect(broker.url);
  const [shop, relay] = [recipe("outbox"), recipe("outbox_relay", proxy.url)];
  const place = (calls) => space.run(shop + calls).ended;
  const waiting = () => space.rows("shop.db", "SELECT id FROM outbox ORDER BY rowid").flat();
  const events = collect(bus.topic("orders").listen({ keys: "order.placed" }));
  await bus.ready();

  const placed = await place(`
    try { placeOrder(-1, 0); } catch (error) { console.log(error.message); }
    for (let n = 0; n < 150; n++) placeOrder(n, 100);`);
  assert.match(placed.out, /CHECK constraint failed/, placed.err);
  const ids = waiting();
  {
    // With the confirms this late, the kill falls between a publish and the deletion of its row.
    await using _relay = space.run(relay);
    await proxy.cutAt("basic.publish");
    await until(() => events.length > 0);
    proxy.delay(500);
    const seen = events.length;
    await until(() => events.length > seen + 1);
  }
  proxy.restore();
  await using _relay = space.run(relay);
  assert.equal((await place("placeOrder(150, 100);")).code, 0);
  await until(() => events.at(-1).body.number === 150 && waiting().length === 0);

  const distinct = new Map(events.map((m) => [m.id, m.body.number]));
  assert.deepEqual([...distinct.values()], numbers(151));
  assert.deepEqual([...distinct.keys()].slice(0, 150), ids);
  assert.ok(events.length > distinct.size, "no event was sent again");
  assert.deepEqual(space.rows("shop.db", "SELECT count(*) FROM orders"), [[151]]);
});

Deno.test("the recipe for credentials logs in again with the password that the file has then", async () => {
  using space = workspace();
  await using proxy = await startProxy(broker.port);
  const secret = join(space.path, "secrets/rabbitmq");
  Deno.mkdirSync(join(space.path, "secrets"));
  Deno.writeTextFileSync(secret, "secret\n");
  const [login] = codeUnder("connections.md", "Credentials that change", proxy.url);
  await using service = space.run(
    `${login} bus.events.subscribe((event) => console.log(event.type)); console.log("up");`,
  );
  await until(() => service.out === "up\n");

  await broker.ctl("change_password", "orders", "changed");
  Deno.writeTextFileSync(secret, "changed\n");
  proxy.cut();

  await until(() => service.out === "up\ndisconnected\nconnected\n");
});
