import assert from "node:assert/strict";
import { handle } from "@warren/rx";
import { open, unique } from "../support/broker.ts";
import { bodies, fill, numbers, until } from "../support/helpers.ts";
import { arrivals, openBehindProxy } from "../support/patterns.ts";

function fail() {
  throw new Error("mailbox is full");
}

Deno.test("a failed delivery comes round after each wait, to its own queue alone, and then parks", async () => {
  await using bus = await open();
  const [users, emails] = [bus.topic(unique("users")), bus.queue(unique("emails"))];
  const editAndFail = (m) => fail(m.body.pop());
  const tries = arrivals(users.consume(emails.name, { keys: "user.*" }), editAndFail, {
    retryLater: [500, 1500],
  });
  const others = arrivals(users.consume(unique("crm"), { keys: "#" }));
  const { id } = await users.publish([1, 2, 3], { key: "user.new", headers: { plan: "team" } });

  await until(() => bus.stats().parked === 1);
  const parked = await emails.parked();
  assert.deepEqual([tries.length, others.length, parked.length], [3, 1, 1]);
  for (const m of [...tries, ...parked]) {
    assert.deepEqual(
      [m.body, m.id, m.exchange, m.key, m.headers.plan],
      [[1, 2, 3], id, users.name, "user.new", "team"],
    );
  }
  assert.ok(tries[1].at - tries[0].at >= 500);
  assert.ok(tries[2].at - tries[1].at >= 1500);
  assert.equal(parked[0].reason, "mailbox is full");
});

Deno.test("a delivery that waits holds no slot, and outlives its consumer", async () => {
  await using bus = await open();
  const emails = bus.queue(unique("emails"));
  await fill(emails, ["bad", "good"]);
  const options = { retryLater: [1500] };
  let tries;
  {
    await using first = await open();
    const deliveries = first.queue(emails.name).consume({ prefetch: 1 });
    tries = arrivals(deliveries, (m) => m.body === "bad" && fail(), options);
    await until(() => tries.length >= 2);
  }
  assert.deepEqual(bodies(tries), ["bad", "good"]);

  const later = arrivals(emails.consume(), () => {}, options);
  await until(() => bus.stats().acknowledged === 1);
  assert.deepEqual([bodies(later), await emails.parked()], [["bad"], []]);
  assert.ok(later[0].at - tries[0].at >= 1500);
});

Deno.test("attempts count within each round, and unparking starts the rounds again", async () => {
  await using bus = await open();
  const emails = bus.queue(unique("emails"));
  const options = { retryLater: [100], attempts: 2, backoff: () => 0 };
  const tries = arrivals(emails.consume(), fail, options);
  await emails.publish("hello");
  await until(() => bus.stats().parked === 1);
  assert.equal(tries.length, 4);
  await emails.unpark();
  await until(() => bus.stats().parked === 2);
  assert.equal(tries.length, 8);
});

Deno.test("a message that is forwarded after its last round gets the next service's rounds", async () => {
  await using bus = await open();
  const [from, to] = [bus.queue(unique("from")), bus.queue(unique("to"))];
  let calls = 0;
  from.consume().pipe(handle((m) => ++calls === 1 ? fail() : m, { retryLater: [100] }))
    .subscribe(to.publisher());
  const tries = arrivals(to.consume(), fail, { retryLater: [100] });
  await from.publish("hello");
  await until(() => bus.stats().parked === 1);
  assert.deepEqual([calls, tries.length, bodies(await to.parked())], [2, 2, ["hello"]]);
});

Deno.test("a delivery is not lost to a cut while it is being sent round", async () => {
  await using worker = await openBehindProxy();
  await using bus = await open();
  const name = unique("emails");
  await bus.queue(name).publish("hello");
  const cut = worker.proxy.cutAt("basic.publish");
  const tries = arrivals(worker.queue(name).consume(), fail, { retryLater: [500] });
  await cut;
  worker.proxy.cut();
  await until(() => worker.stats().parked > 0);
  assert.equal((await bus.queue(name).parked())[0].body, "hello");
  assert.ok(tries.at(-1).at - tries[0].at >= 500);
});

Deno.test("retryLater may be a function, which waits out an outage and parks a bug", async () => {
  await using bus = await open();
  const emails = bus.queue(unique("emails"));
  const throwByBody = (m) => {
    throw m.body === "bug" ? new TypeError("a bug") : new Error("an outage");
  };
  const retryLater = (error) => error instanceof TypeError ? [] : [100];
  const tries = arrivals(emails.consume(), throwByBody, { retryLater });
  await fill(emails, ["outage", "bug"]);
  await until(() => bus.stats().parked === 2);
  assert.deepEqual(bodies(tries), ["outage", "bug", "outage"]);
  assert.deepEqual(bodies(await emails.parked()), ["bug", "outage"]);
});

Deno.test("each failure that retryLater postpones raises retrying", async () => {
  await using bus = await open();
  const emails = bus.queue(unique("emails"));
  arrivals(emails.consume(), fail, { retryLater: [60_000] });
  await fill(emails, numbers(40));
  await until(() => bus.stats().requeued === 40);
  const events = bus.saw("retrying");
  assert.equal(new Set(events.map((event) => event.id)).size, 40);
  const [{ source, attempt, error }] = events;
  assert.deepEqual([source, attempt, error.message], [emails.name, 1, "mailbox is full"]);
});
