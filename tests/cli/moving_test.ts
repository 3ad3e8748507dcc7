import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { open, otherClient, port, unique } from "../support/broker.ts";
import { startProxy } from "../support/proxy.ts";
import {
  bodies,
  depthBecomes,
  fill,
  numbers,
  sorted,
  takeFrom,
  until,
} from "../support/helpers.ts";
import { drain, fillForeign, fillParked, isOnBroker, QUORUM } from "../support/queues.ts";
import { command, fails, lines, publish, script, shell } from "../support/scripts.ts";
import { subscribe, succeeds } from "../support/scripts.ts";

const records = (keys) => keys.map((key, body) => `${JSON.stringify({ key, body })}\n`).join("");

for (const exists of [false, true]) {
  const target = exists ? "that reaches no queue" : "that doesn't exist";
  Deno.test(`a queue that is piped into an exchange ${target} loses nothing`, async () => {
    await using bus = await open();
    const [queue, work] = [bus.queue(unique("p")), unique("work")];
    if (exists) await bus.fanout(work).publish("first");
    await fill(queue, numbers(5000));
    const line = `sub -q ${queue.name} --format json | pub -e ${work} --format json`;
    const { err } = await fails(
      shell(line).ended,
      /would take the queue's messages into a pipe/,
      exists ? 2 : 1,
    );
    assert.match(err, exists ? /Sent 0 messages/ : /There is no exchange.*type -q/);
    await depthBecomes(queue, 5000);
    assert.deepEqual(sorted(bodies(await takeFrom(queue, 5000))), numbers(5000));
    assert.equal(await isOnBroker("Exchange", work), exists);
  });
}

Deno.test("a replay stops at the first key that no queue takes, unless told otherwise", async () => {
  await using bus = await open();
  const [shop, queue] = [bus.topic(unique("shop")), bus.queue(unique("paid"))];
  await shop.bind(queue.name, { keys: "paid" });
  const input = records(["paid", "paid", "paid", "lost", "paid"]);
  const args = ["-e", shop.name, "--format", "json"];
  await fails(publish(args, input), /for key "lost"\. Sent 3 messages/);
  const { err } = await succeeds(publish([...args, "--allow-unrouted"], input));
  assert.match(err, /Sent 5 messages.*\n.*Nobody received 1 message/);
  assert.deepEqual(bodies(await takeFrom(queue, 7)), [0, 1, 2, 0, 1, 2, 4]);
  const fresh = ["-e", unique("new"), "-t", "topic", "--format", "json", "--allow-unrouted"];
  assert.match((await succeeds(publish(fresh, input))).err, /Created exchange/);
});

Deno.test("a dead-lettered message keeps its history and origin through a recording", async () => {
  await using bus = await open(), other = await otherClient();
  const [work, dead, again] = [unique("work"), unique("dlq"), bus.queue(unique("again"))];
  await other.assertQueue(dead);
  await other.assertQueue(work, { deadLetterExchange: "", deadLetterRoutingKey: dead });
  await other.bindQueue(work, "amq.topic", work);
  other.publish("amq.topic", work, Buffer.from("x"));
  other.reject(await until(() => other.get(work)), false);
  const { out } = await succeeds(subscribe(["-q", dead, "-n", 1, "--format", "json"]));
  await succeeds(publish(["-q", again.name, "--format", "json"], out));
  const [{ exchange, key, headers }] = await takeFrom(again, 1);
  assert.deepEqual([exchange, key, headers["x-death"]], ["amq.topic", work, undefined]);
  assert.equal(headers["x-original-death"][0].reason, "rejected");
});

Deno.test("--from moves in order, -n of them or all, and only --create makes the queue", async () => {
  await using bus = await open(), other = await otherClient();
  const [dead, work] = [unique("dlq"), bus.queue(unique("work"))];
  await fillForeign(other, dead, numbers(300), QUORUM);
  const args = ["-q", work.name, "--from", dead];
  await fails(publish(args), /There is no queue "work.*--create/);
  assert.equal(await isOnBroker("Queue", work.name), false);
  assert.match((await succeeds(publish([...args, "-n", 20, "--create"]))).err, /Moved 20 messages/);
  assert.match((await succeeds(publish(args))).err, /Moved 280 messages/);
  assert.deepEqual(bodies(await takeFrom(work, 300)), numbers(300));
  assert.deepEqual(await drain(other, dead), []);
});

Deno.test("--from stops at the depth that it started with, though messages come back", async () => {
  await using bus = await open();
  const [loop, queue] = [bus.fanout(unique("loop")), bus.queue(unique("dlq"))];
  await loop.bind(queue.name);
  await fill(queue, numbers(30));
  const { err } = await succeeds(publish(["-e", loop.name, "--from", queue.name]));
  assert.match(err, /Moved 30 messages/);
  assert.deepEqual(bodies(await takeFrom(queue, 30)), numbers(30));
});

Deno.test("--from creates no exchange, and leaves what no queue takes", async () => {
  await using bus = await open();
  const [shop, queue] = [bus.fanout(unique("shop")), bus.queue(unique("dlq"))];
  await fill(queue, numbers(5));
  const args = ["-e", shop.name, "--from", queue.name];
  await fails(publish(args), /There is no exchange/);
  await shop.publish("first");
  await fails(publish(args), /No queue is bound.*Moved 0 messages/);
  assert.deepEqual(bodies(await takeFrom(queue, 5)), numbers(5));
});

Deno.test("a move that is stopped says how far it got, and loses and repeats nothing", async () => {
  await using bus = await open();
  const [dead, work] = [bus.queue(unique("dlq")), bus.queue(unique("work"))];
  await fill(dead, numbers(20_000));
  await using mover = script("publisher", ["-q", work.name, "--create", "--from", dead.name]);
  await until(() => work.depth().catch(() => 0));
  const { err } = await fails(mover.kill("SIGINT"), /stopped short/);
  const moved = Number(/Moved (\d+)/.exec(err)[1]);
  await depthBecomes(work, moved);
  await depthBecomes(dead, 20_000 - moved);
  await Promise.all([dead.delete(), work.delete()]);
});

Deno.test({
  name: "a move shows its progress on a terminal",
  ignore: Deno.build.os !== "linux",
}, async () => {
  await using bus = await open();
  const dead = bus.queue(unique("dlq"));
  await fill(dead, numbers(2000));
  // From nearby, the move can be over before the first line of progress is due.
  await using proxy = await startProxy(port);
  proxy.delay(15);
  const flags = ["--url", proxy.url, "-q", unique("work"), "--create", "--from", dead.name];
  const args = command("publisher", flags).join(" ");
  const { out } = await shell(`script -qec '$DENO ${args}' /dev/null`).ended;
  assert.match(out, /Moved \d+ of 2000….*Moved 2000 messages/s);
});

/** A queue with the parked messages a to e, whose reasons are "odd" and "even" by turns. */
async function troubled(bus) {
  const queue = bus.queue(unique("emails"));
  for (const [n, id] of [..."abcde"].entries()) await queue.publish({ n }, { id, key: "k" });
  await queue.consume({ limit: 5 }).forEach((m) => m.park(`is ${m.body.n % 2 ? "odd" : "even"}`));
  await until(() => bus.stats().parked === 5);
  return [queue, async () => (await queue.parked()).map(({ id }) => id).join("")];
}

Deno.test("--id and --reason choose what is listed, returned and discarded", async () => {
  await using bus = await open();
  const [queue, left] = await troubled(bus);
  const q = ["-q", queue.name];
  const { out } = await subscribe([...q, "--parked", "--reason", "odd", "-n", 1]);
  assert.deepEqual(lines(out), [' [p] b (is odd) k: {"n":1}']);
  await fails(publish([...q, "--unpark", "--id", "z"]), /No parked message has the id z/);
  const returned = await succeeds(publish([...q, "--unpark", "--id", "c", "--id", "a"]));
  assert.match(returned.err, /Returned 2 messages/);
  const discarded = await succeeds(publish([...q, "--discard", "--reason", "odd"]));
  assert.match(discarded.err, /Discarded 2 messages/);
  assert.equal(await left(), "e");
  await succeeds(publish([...q, "--unpark"]));
  assert.deepEqual((await takeFrom(queue, 3)).map(({ id }) => id), ["a", "c", "e"]);
});

Deno.test("a mended message returns with its id, key and type, and leaves no original", async () => {
  await using bus = await open();
  const [queue, left] = await troubled(bus);
  const path = await Deno.makeTempFile();
  await Deno.writeTextFile(path, '{"n":"file"}\n');
  await succeeds(publish(["-q", queue.name, "--unpark", "--id", "b", "--file", path]));
  await succeeds(publish(["-q", queue.name, "--unpark", "--id", "d", '{"n":"word"}']));
  await Deno.remove(path);
  assert.deepEqual((await takeFrom(queue, 2)).map(({ id, key, body }) => [id, key, body]), [
    ["b", "k", { n: "file" }],
    ["d", "k", { n: "word" }],
  ]);
  assert.equal(await left(), "ace");
});

Deno.test("input that would be ignored is an error, and nothing is done", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("emails"));
  await fillParked(bus, queue, numbers(3));
  const cases = [
    ["echo a", "--unpark"],
    ["true", "--discard"],
    ["echo fixed", "--unpark --id a"],
    ["echo a", "words"],
    ["echo a", "--file LICENSE"],
    ["echo a", `--from ${queue.name}.parked`],
  ];
  for (const [source, args] of cases) {
    await fails(shell(`${source} | pub -q ${queue.name} ${args}`).ended, /would be ignored/, 2);
  }
  assert.deepEqual(await queue.info(), { messages: 0, consumers: 0, parked: 3 });
});

Deno.test("a pipe that stays silent, as ssh gives, doesn't stop a message being sent", async () => {
  const { readable: input, writable } = new TransformStream();
  await succeeds(script("publisher", ["-q", unique("jobs"), "hi"], { input }).ended);
  await writable.close();
});
