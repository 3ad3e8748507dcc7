// The files in fixtures/0.1.0 are what version 0.1.0 wrote, so they must never be regenerated:
// a recording, the messages that its replay sent, parked messages, and its queues' arguments.
// Messages are in the terms of support/wire.ts.
import assert from "node:assert/strict";
import { handle, json } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { bodies, depthBecomes, takeFrom, until } from "../support/helpers.ts";
import { assertCopy, replay, stage } from "../support/journeys.ts";
import { lines, publish, subscribe, succeeds } from "../support/scripts.ts";
import { wireClient } from "../support/wire_client.ts";

const read = (name) => Deno.readTextFileSync(new URL(`../fixtures/0.1.0/${name}`, import.meta.url));

/** Reads a JSON fixture. Queues get new names of the same length, which keeps tables valid. */
function fixture(name, suffix = "") {
  const text = suffix ? read(name).replaceAll(".00000000", suffix) : read(name);
  return JSON.parse(text, (key, value) => key === "timestamp" ? BigInt(value) : value);
}

async function declare(other, queues) {
  for (const [name, args] of Object.entries(queues)) {
    await other.assertQueue(name, { durable: true, arguments: args });
  }
}

Deno.test("a recording of 0.1.0 replays as the bytes that 0.1.0 sent", async () => {
  await using scene = await stage([]);
  const { bus, wire, to } = scene;
  const heard = [];
  bus.fanout(to).listen().subscribe((m) => heard.push(m.key));
  await bus.ready();
  await replay(to, read("recording.jsonl"));

  const expected = fixture("replayed.json");
  const copies = await wire.take(to, expected.length);
  expected.forEach((message, n) => assertCopy(copies[n], message));
  await until(() => heard.length === expected.length);
  assert.deepEqual(heard, lines(read("recording.jsonl")).map((line) => JSON.parse(line).key));
});

Deno.test("recording a replay of 0.1.0's recording gives its fields the same values", async () => {
  await using scene = await stage([]);
  const records = lines(read("recording.jsonl")).map((line) => JSON.parse(line));
  await succeeds(publish(["-q", scene.to, "--format", "json"], read("recording.jsonl")));
  const flags = ["-q", scene.to, "-n", records.length, "--format", "json"];
  const again = lines((await succeeds(subscribe(flags))).out).map((line) => JSON.parse(line));
  const fields = ({ exchange, key, id, timestamp, encoding, body, source, headers }) => {
    const { text, small, large, ratio, big, yes, nothing, at, data, list, table } = headers;
    const values = [text, small, large, ratio, big, yes, nothing, at, data, list, table];
    return { exchange, key, id, timestamp, encoding, body, source, values };
  };
  assert.deepEqual(again.map(fields), records.map(fields));
});

/** Makes a queue and its parked queue as 0.1.0 did, with the messages that it parked. */
async function parkedByOldVersion() {
  await using other = await otherClient();
  await using wire = await wireClient();
  const suffix = unique("");
  const name = `emails${suffix}`;
  const [queue, parkedQueue] = Object.values(fixture("queues.json")[0].declared);
  await declare(other, {
    [`${name}.parked`]: parkedQueue,
    [name]: { ...queue, "x-dead-letter-routing-key": `${name}.parked` },
  });
  const parked = fixture("parked.json", suffix);
  // The broker added this when the fixture was read.
  for (const { headers } of parked) delete headers["x-delivery-count"];
  await wire.publish("", `${name}.parked`, parked);
  return { name, parked };
}

const ORIGINS = [
  ["failed", "users", "user.registered"],
  ["undecodable", "users", "user.invited"],
  ["crashing", "users", "user.deleted"],
];
const origins = (messages) => messages.map(({ id, exchange, key }) => [id, exchange, key]);

Deno.test("messages that 0.1.0 parked are listed with their reasons, origins and bodies", async () => {
  const { name } = await parkedByOldVersion();
  await using bus = await open();
  const listed = await bus.queue(name, { codec: json() }).parked();
  assert.deepEqual(origins(listed), ORIGINS);
  assert.deepEqual(bodies(listed), [
    { email: "new@example.com" },
    new TextEncoder().encode("not JSON"),
    { email: "crash@example.com" },
  ]);
  const [failed, undecodable, crashing] = listed;
  assert.deepEqual([failed.reason, crashing.reason], ["mailbox is full", "delivery_limit"]);
  assert.match(undecodable.reason, /^Cannot decode the body/);
  const { big, at, data, "x-failure-attempts": attempts } = failed.headers;
  assert.deepEqual([big, at, data, attempts], [
    2n ** 62n + 1n,
    new Date("2030-01-31T12:00:00Z"),
    Uint8Array.of(0, 255),
    3,
  ]);
});

Deno.test("messages that 0.1.0 parked are unparked whole", async () => {
  const { name, parked } = await parkedByOldVersion();
  await using bus = await open();
  await using wire = await wireClient();
  assert.equal(await bus.queue(name).unpark(), 3);
  const withoutDeaths = ({ headers, ...rest }) => {
    const entries = Object.entries(headers).filter(([name]) => !name.includes("death"));
    return { ...rest, headers: Object.fromEntries(entries) };
  };
  for (const [n, copy] of (await wire.take(name, 3)).entries()) {
    assertCopy(withoutDeaths(copy), withoutDeaths(parked[n]));
    assert.deepEqual(Object.keys(copy.headers).filter((name) => /^x-failure/.test(name)), []);
  }
  await depthBecomes(bus.queue(`${name}.parked`), 0);
});

Deno.test("the scripts list and unpark what 0.1.0 parked, with its origins", async () => {
  const { name } = await parkedByOldVersion();
  const { out: listing } = await succeeds(subscribe(["-q", name, "--parked", "--format", "json"]));
  const records = lines(listing).map((line) => JSON.parse(line));
  assert.deepEqual(origins(records), ORIGINS);
  assert.equal(records[0].reason, "mailbox is full");
  await succeeds(publish(["-q", name, "--unpark"]));
  await using bus = await open();
  assert.deepEqual(origins(await takeFrom(bus.queue(name), 3)), ORIGINS);
});

for (const [n, { settings }] of fixture("queues.json").entries()) {
  const kind = JSON.stringify(settings);

  Deno.test(`a queue that 0.1.0 declared with ${kind} is used as it is`, async () => {
    await using bus = await open();
    await using other = await otherClient();
    const { name, declared } = fixture("queues.json", unique(""))[n];
    await declare(other, declared);
    const queue = bus.queue(name, settings);
    await queue.publish("fails");
    queue.consume({ limit: 1 }).pipe(handle(() => Promise.reject("no"), { attempts: 1 }))
      .subscribe();
    await until(() => bus.stats().parked === 1 && bus.stats().subscriptions === 0);
    assert.deepEqual(bodies(await queue.parked()), ["fails"]);
    assert.equal(await queue.unpark(), 1);
    assert.deepEqual(bodies(await takeFrom(queue, 1)), ["fails"]);
    // An instance of 0.1.0 that is still running can declare them again.
    await declare(other, declared);
  });

  Deno.test(`a new queue with ${kind} has the arguments that 0.1.0 gave it`, async () => {
    await using bus = await open();
    await using other = await otherClient();
    const { name, declared } = fixture("queues.json", unique(""))[n];
    await bus.queue(name, settings).publish("hello");
    for (const queue of Object.keys(declared)) await other.checkQueue(queue);
    // The broker refuses a declaration that has one argument more, fewer or different.
    await declare(other, { [name]: declared[name] });
  });
}

Deno.test("a new parked queue has the arguments of 0.1.0, and refuses to overflow", async () => {
  await using bus = await open();
  await using other = await otherClient();
  const [{ name, declared }] = fixture("queues.json", unique(""));
  await bus.queue(name).publish("hello");
  const parked = `${name}.parked`;
  await other.checkQueue(parked);
  await declare(other, { [parked]: { ...declared[parked], "x-overflow": "reject-publish" } });
});
