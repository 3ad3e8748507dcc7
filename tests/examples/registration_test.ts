import assert from "node:assert/strict";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { connect } from "@warren/rx";
import { bodies, numbers, takeFrom, until } from "../support/helpers.ts";
import { startProxy } from "../support/proxy.ts";
import { broker } from "./broker.ts";
import { startService } from "./service.ts";

const SUBSCRIBERS = ["email", "analytics", "crm", "fraud", "onboarding"];
const key = "user.registered";

/** A database and queues that no other test has used. */
async function setUp() {
  const folder = await Deno.makeTempDir();
  const database = join(folder, "registration.db");
  const bus = await connect(broker.url);
  return {
    bus,
    users: bus.topic("users"),
    start: (url = broker.url) =>
      startService("registration", { AMQP_URL: url, DATABASE: database }),
    signups() {
      using db = new DatabaseSync(database, { readOnly: true, timeout: 5000 });
      return db.prepare("SELECT id, plan FROM signups ORDER BY id").all().map(Object.values);
    },
    async [Symbol.asyncDispose]() {
      for (const name of [...SUBSCRIBERS, "fraud.review"]) {
        await bus.queue(name).delete();
        await bus.queue(`${name}.parked`).delete();
      }
      await bus.close();
      await Deno.remove(folder, { recursive: true });
    },
  };
}

async function register(service, user, id) {
  const response = await fetch(`${service.url}/users`, {
    method: "POST",
    headers: id ? { "idempotency-key": id } : {},
    body: typeof user === "string" ? user : JSON.stringify(user),
  });
  return { status: response.status, ...await response.json() };
}

async function scrape(service) {
  return await (await fetch(`${service.url}/metrics`)).text();
}

async function published(service) {
  return Number(/^warren_published_total (\d+)$/m.exec(await scrape(service))[1]);
}

/** Waits until every subscriber has that many events to its `count`. */
function handled(service, events, count = "acknowledged") {
  return until(async () => {
    const { subscriptions } = await service.health();
    return subscriptions.filter((it) => it[count] >= events).length === SUBSCRIBERS.length;
  });
}

function lines(output, subscriber) {
  return output.split("\n").filter((line) => line.startsWith(`${subscriber}: `)).sort();
}

Deno.test("a registration reaches all five subscribers, and each does its own part", async () => {
  await using world = await setUp();
  await using service = await world.start();

  const team = await register(service, { email: "a@example.com", plan: "team" }, "1");
  assert.deepEqual(team, { status: 202, id: "1" });
  await register(service, { email: "b@throwaway.example.com", plan: "free" }, "2");
  await handled(service, 2);

  const { out } = await service.kill("SIGTERM");
  assert.deepEqual(out.trim().split("\n").sort(), [
    "crm: a@example.com is on the team plan",
    "crm: b@throwaway.example.com is on the free plan",
    "email: welcomed a@example.com",
    "email: welcomed b@throwaway.example.com",
    "onboarding: made a workspace for a@example.com",
  ]);
  assert.deepEqual(world.signups(), [["1", "team"], ["2", "free"]]);
  const review = world.bus.queue("fraud.review");
  const flagged = await takeFrom(review, 1);
  assert.deepEqual(bodies(flagged), [
    { registration: "2", email: "b@throwaway.example.com", reason: "throwaway address" },
  ]);
});

Deno.test("a flag has an id of its own, which is the same for a repeat after a restart", async () => {
  await using world = await setUp();
  const user = { email: "b@throwaway.example.com", plan: "free" };
  for (const ids of [["same"], ["same", "other"]]) {
    await using service = await world.start();
    for (const id of ids) await register(service, user, id);
    await handled(service, ids.length);
    await service.kill("SIGTERM");
  }

  const [first, repeat, other] = await takeFrom(world.bus.queue("fraud.review"), 3);
  assert.equal(repeat.id, first.id);
  assert.equal(new Set([first.id, other.id, "same", "other"]).size, 4);
});

Deno.test("the service isn't ready during a broker alarm, and is again after it", async () => {
  await using world = await setUp();
  await using service = await world.start();
  assert.equal((await service.health()).status, 200);

  await broker.ctl("set_vm_memory_high_watermark", "0");
  // The broker tells only a connection that publishes.
  const waiting = register(service, { email: "a@example.com", plan: "free" });
  try {
    await until(async () => (await service.health()).state === "blocked");
    assert.equal((await service.health()).status, 503);
  } finally {
    await broker.ctl("set_vm_memory_high_watermark", "0.6");
    await waiting;
  }
  await until(async () => (await service.health()).status === 200);
});

Deno.test("a repeated message id has one effect, also after a restart", async () => {
  await using world = await setUp();
  const user = { email: "a@example.com", plan: "team" };
  let output = "";
  for (const _life of numbers(2)) {
    await using service = await world.start();
    await Promise.all(numbers(3).map(() => register(service, user, "same")));
    await handled(service, 3);
    output += (await service.kill("SIGTERM")).out;
  }

  assert.deepEqual(lines(output, "email"), ["email: welcomed a@example.com"]);
  assert.deepEqual(lines(output, "onboarding"), ["onboarding: made a workspace for a@example.com"]);
  assert.deepEqual(world.signups(), [["same", "team"]]);
});

Deno.test("a request that breaks the schema gets a 400, and nothing is published", async () => {
  await using world = await setUp();
  await using service = await world.start();

  const wrong = await register(service, { email: "example.com", plan: "gold" });
  assert.equal(wrong.status, 400);
  assert.match(wrong.error, /email[^]*plan/);
  assert.equal((await register(service, "{")).status, 400);
  const user = { email: "a@example.com", plan: "free" };
  assert.equal((await register(service, user, "k".repeat(300))).status, 400);
  assert.equal(await published(service), 0);
});

Deno.test("an event that breaks the schema is parked by all five, and the next is handled", async () => {
  await using world = await setUp();
  await using service = await world.start();

  await world.users.publish({ email: "example.com", plan: "free" }, { key, id: "bad" });
  await world.users.publish({ email: "a@example.com", plan: "free" }, { key, id: "good" });
  await handled(service, 1);
  await handled(service, 1, "parked");

  const figures = (await scrape(service)).split("\n");
  assert.ok(figures.includes("warren_ok 1"));

  for (const name of SUBSCRIBERS) {
    assert.deepEqual((await world.bus.queue(name).parked()).map((m) => m.id), ["bad"]);
    assert.ok(figures.includes(`warren_parked_messages{name="${name}"} 1`));
    assert.ok(figures.includes(`warren_acknowledged_total{name="${name}"} 1`));
  }
  assert.deepEqual(world.signups(), [["good", "free"]]);
});

Deno.test("SIGTERM amid work, and time spent down, lose nothing and repeat nothing", async () => {
  await using world = await setUp();
  const ids = numbers(60, 100).map(String);
  const publish = (id) =>
    world.users.publish({ email: `${id}@example.com`, plan: "free" }, { key, id });

  await using first = await world.start();
  await Promise.all(ids.slice(0, 50).map(publish));
  await until(() => first.out.includes("email: "));
  assert.equal((await first.kill("SIGTERM")).code, 0, first.err);
  assert.ok(lines(first.out, "crm").length < 50, "the signal came after the work was done");
  await Promise.all(ids.slice(50).map(publish));

  await using second = await world.start();
  const both = (subscriber) => lines(first.out + second.out, subscriber);
  const done = () => [both("email"), both("crm"), world.signups()];
  await until(() => done().every((results) => results.length >= ids.length));
  assert.equal((await second.kill("SIGTERM")).code, 0, second.err);

  assert.deepEqual(both("email"), ids.map((id) => `email: welcomed ${id}@example.com`));
  assert.deepEqual(both("crm"), ids.map((id) => `crm: ${id}@example.com is on the free plan`));
  assert.deepEqual(world.signups(), ids.map((id) => [id, "free"]));
});

Deno.test("with the broker out of reach a request gets a 503, and its retry has one effect", async () => {
  await using world = await setUp();
  await using proxy = await startProxy(broker.port);
  await using service = await world.start(proxy.url);
  const user = { email: "a@example.com", plan: "free" };

  proxy.down();
  assert.equal((await register(service, user, "retried")).status, 503);
  const { status, state } = await service.health();
  assert.deepEqual({ status, state }, { status: 503, state: "reconnecting" });

  proxy.restore();
  await until(async () => (await service.health()).status === 200);
  assert.equal((await register(service, user, "retried")).status, 202);
  await handled(service, await published(service));
  const { out } = await service.kill("SIGTERM");
  assert.deepEqual(lines(out, "email"), ["email: welcomed a@example.com"]);
  assert.deepEqual(world.signups(), [["retried", "free"]]);
});
