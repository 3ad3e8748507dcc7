import assert from "node:assert/strict";
import { connect, handle } from "@warren/rx";
import { fill, numbers, until } from "../../support/helpers.ts";
import { codeUnder } from "../../support/pages.ts";
import { privateBroker } from "../../support/private_broker.ts";
import { workspace } from "../../support/workspace.ts";

// The pages use fixed names.
const broker = await privateBroker();
const programs = (heading, page = "deploying.md") => codeUnder(page, heading, broker.url);

/** Runs a program to its end, and gives what it printed. */
async function outputOf(program, command) {
  using space = workspace();
  const { code, out, err } = await space.run(program, command).ended;
  assert.equal(code, 0, out + err);
  return { out, err };
}

Deno.test("a queue's type changes under load, with no message lost or out of order", async () => {
  const [changeOver, cleanUp] = programs("Changing a queue's type or arguments");
  await using bus = await connect(broker.url);
  bus.events.subscribe();
  const orders = bus.topic("orders");
  const keys = "order.paid";
  const handled = [];

  // The old service leaves a parked message, and one that is waiting to be tried again.
  const failing = (m) => m.body === "parked" ? m.park("no stock") : assert.fail("not yet");
  const old = orders.consume("shipping", { keys, type: "classic", limit: 2 })
    .pipe(handle(failing, { retryLater: [15_000] })).forEach(() => {});
  await fill(orders, ["parked", "delayed"], { key: keys });
  await old;

  let sent = 0, isLoaded = true;
  const load = (async () => {
    while (isLoaded) await Promise.all(numbers(5).map(() => orders.publish(sent++, { key: keys })));
  })();
  await until(() => sent > 500);
  const ship = "const ship = (m) => console.log(JSON.stringify(m.body));";
  const { out } = await outputOf(changeOver.replace(/^declare function ship.*/m, ship));
  handled.push(...out.trim().split("\n").map((line) => JSON.parse(line)));
  const sentAtChange = sent;

  orders.consume("shipping.v2", { keys, type: "quorum", maxLength: 1_000_000 })
    .pipe(handle((m) => void handled.push(m.body))).subscribe();
  await until(() => sent > sentAtChange + 500);
  isLoaded = false;
  await load;
  await until(() => handled.includes(sent - 1));
  assert.deepEqual([...new Set(handled.filter(Number.isInteger))], numbers(sent));

  const oldQueue = bus.queue("shipping");
  await until(async () => handled.includes("delayed") || await oldQueue.depth() === 1, 60_000);
  await outputOf(cleanUp);
  await until(() => handled.includes("delayed") && handled.includes("parked"));
  for (const name of ["shipping", "shipping.parked", "warren.delay.queue.shipping"]) {
    assert.equal(await bus.queue(name).exists(), false, name);
  }
});

Deno.test("what old instances parked of a new key is sent back, and nothing else", async () => {
  await using bus = await connect(broker.url);
  bus.events.subscribe();
  const orders = bus.topic("shop");
  const keys = ["order.paid", "order.refunded"];
  const old = orders.consume("shipping", { keys: "order.paid" })
    .pipe(handle((m) => m.park("no stock"))).subscribe();
  await bus.ready();
  await orders.bind("shipping", { keys });
  await orders.publish("paid", { key: "order.paid" });
  await fill(orders, numbers(50), { key: "order.refunded" });
  await until(() => bus.stats().parked === 51);
  old.unsubscribe();
  await until(() => bus.stats().subscriptions === 0);

  const handled = [];
  orders.consume("shipping", { keys }).pipe(handle((m) => void handled.push(m.body))).subscribe();
  await outputOf(programs("Adding or removing a key")[0]);

  await until(() => handled.length === 50);
  assert.deepEqual(handled, numbers(50));
  assert.deepEqual((await bus.queue("shipping").parked()).map((m) => m.body), ["paid"]);
});

Deno.test("the page's integration test passes, and fails if the pipeline is wrong", async () => {
  const [test] = programs("An integration test");
  assert.match((await outputOf(test, ["test", "-N", "--no-check"])).out, /1 passed/);
  const wrong = test.replace("{ due: m.body }", "{ due: 0 }");
  await assert.rejects(outputOf(wrong, ["test", "-N", "--no-check"]), /1 failed/);
});

Deno.test("the middleware carries the tenant through a relay, and times each handler", async () => {
  const { out, err } = await outputOf(programs("Middleware", "services.md")[0]);
  assert.equal(out, "An offer for acme\n");
  assert.match(err, /^leads took [\d.]+ ms\noffers took [\d.]+ ms\n$/);
});
