import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { open, otherClient, port, unique, url } from "../support/broker.ts";
import { bodies, depthBecomes, fill, numbers, takeFrom, until } from "../support/helpers.ts";
import { drain, fillForeign, fillParked, isOnBroker, QUORUM } from "../support/queues.ts";
import { fails, follow, lines, publish, subscribe } from "../support/scripts.ts";
import { subscriber, succeeds } from "../support/scripts.ts";

Deno.test("--peek shows the same first messages each time, and takes none", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fill(queue, numbers(12));
  const peek = (...args) => succeeds(subscribe(["-q", queue.name, "--peek", ...args]));
  for (let look = 0; look < 6; look++) {
    assert.equal((await peek("-n", 3, "--format", "body")).out, "0\n1\n2\n");
  }
  const { out, err } = await peek();
  assert.deepEqual(lines(out), numbers(10).map((n) => ` [>] ${queue.name}: ${n}`));
  assert.match(err, /Showed 10 messages .* took none/);
  assert.deepEqual(bodies(await takeFrom(queue, 12)), numbers(12));
});

Deno.test("--peek refuses a quorum queue that a look could cost a message, unless it is forced", async () => {
  await using other = await otherClient();
  const name = unique("theirs");
  await fillForeign(other, name, numbers(3), QUORUM);
  await fails(
    subscribe(["-q", name, "--peek"]),
    /counts each look as a delivery.*--force.*one delivery of each/,
  );
  const { out } = await succeeds(subscribe(["-q", name, "--peek", "--force", "-n", 2]));
  assert.deepEqual(lines(out), [` [>] ${name}: 0`, ` [>] ${name}: 1`]);
  assert.deepEqual(await drain(other, name), numbers(3));
});

Deno.test("--info counts what is waiting, the consumers and what is parked", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fillParked(bus, queue, numbers(2));
  await fill(queue, numbers(5));
  await depthBecomes(queue, 5);
  const info = async (...args) => (await subscribe(["-q", queue.name, "--info", ...args])).out;
  assert.equal(await info(), `${queue.name}: 5 waiting, 0 consumers, 2 parked\n`);
  assert.match((await subscribe(["-q", queue.name, "--info"])).err, /acknowledged/);
  await using _worker = await subscriber(["-q", queue.name, "--all"]);
  await until(async () => (await queue.info()).consumers === 1 && await queue.depth() === 0);
  await until(async () =>
    await info("--format", "json") === '{"messages":0,"consumers":1,"parked":2}\n'
  );
});

Deno.test("a misspelt name is an error for all that only looks, moves or removes", async () => {
  const [name, target] = [unique("typo"), unique("target")];
  for (const action of ["--peek", "--info", "--parked", "--delete"]) {
    await fails(subscribe(["-q", name, action]), /There is no queue/);
  }
  for (const action of ["--unpark", "--discard"]) {
    await fails(publish(["-q", name, action]), /There is no queue/);
  }
  await fails(publish(["-q", target, "--from", name]), /There is no queue/);
  await fails(subscribe(["--stream", name]), /There is no stream/);
  await fails(subscribe(["-e", name, "-q", name, "--unbind"]), /There is no exchange/);
  for (const queue of [name, `${name}.parked`, target]) {
    assert.equal(await isOnBroker("Queue", queue), false);
  }
  assert.equal(await isOnBroker("Exchange", name), false);
});

Deno.test("--peek shows why a message was dead-lettered, and -v its time and properties", async () => {
  await using bus = await open(), other = await otherClient();
  const [work, dead] = [unique("work"), unique("dlq")];
  await other.assertQueue(dead);
  await other.assertQueue(work, { deadLetterExchange: "", deadLetterRoutingKey: dead });
  const headers = { "a\x1b[2J": "b\nc" };
  other.sendToQueue(work, Buffer.from("x"), { headers, timestamp: 1e9, appId: "shop" });
  other.reject(await until(() => other.get(work)), false);
  await depthBecomes(bus.queue(dead), 1);
  const brief = await succeeds(subscribe(["-q", dead, "--peek"]));
  assert.match(brief.out, /^ \[>\] .*rejected.*: x\n$/);
  const { out } = await succeeds(subscribe(["-q", dead, "--peek", "-v"]));
  assert.match(out, /^ +published: 2001-09-09T01:46:40/m);
  assert.match(out, /^ +appId: "shop"$/m);
  assert.match(out, /^ +header x-death: .*"reason":"rejected"/m);
  assert.ok(lines(out).includes('     header a\\u001b[2J: "b\\nc"'), out);
});

Deno.test("the subscriber says where it is and whether it removes messages, then counts", async () => {
  await using bus = await open();
  const [queue, news] = [bus.queue(unique("work")), bus.fanout(unique("news"))];
  await fill(queue, numbers(3));
  const { err } = await succeeds(subscribe(["-q", queue.name, "-n", 2]));
  assert.match(lines(err)[0], new RegExp(`:${port}\\. Removing each message from queue "work`));
  assert.equal(lines(err).at(-1), ` [*] Removed 2 messages from "${queue.name}".`);
  await using listener = await subscriber(["-e", news.name]);
  await news.publish("hello");
  await until(() => listener.out);
  const ended = await succeeds(listener.kill("SIGINT"));
  assert.match(ended.err, /Listening to exchange "news.*\n.*\n.*Received 1 message\.\n$/);
});

Deno.test("a queue that a typo creates is announced, with a command that removes it", async () => {
  for (const name of [unique("work.dql"), unique("-it's $(odd)"), unique("red\x1b[31m")]) {
    const { err } = await succeeds(
      subscribe([`--queue=${name}`, "--all", "--idle-timeout", "1ms"]),
    );
    await succeeds(follow(err, /Created queue/));
    assert.equal(await isOnBroker("Queue", name), false);
    assert.equal(await isOnBroker("Queue", `${name}.parked`), false);
  }
});

Deno.test("the publisher announces only what it creates, and --delete spares messages", async () => {
  await using bus = await open();
  const [queue, exchange] = [bus.queue(unique("work")), unique("typo")];
  const { err } = await succeeds(publish(["-q", queue.name, "one"]));
  assert.equal((await publish(["-q", queue.name, "two"])).err, "");
  await fails(follow(err, /Created queue/), /it has 2 waiting messages/);
  assert.equal(await queue.depth(), 2);
  await succeeds(follow((await publish(["-e", exchange, "hi"])).err, /Created exchange/));
  assert.equal(await isOnBroker("Exchange", exchange), false);
});

Deno.test("--delete keeps a parked queue that holds messages, and says so", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fillParked(bus, queue, [1]);
  assert.match((await succeeds(subscribe(["-q", queue.name, "--delete"]))).err, /Kept queue/);
  assert.equal(await bus.queue(`${queue.name}.parked`).depth(), 1);
});

for (const binding of [["-k", "#", "-k", "a.*"], ["-H", "kind=a b", "--match", "any"], []]) {
  Deno.test(`a binding (${binding.join(" ")}) is announced, and its --unbind undoes it`, async () => {
    await using bus = await open();
    const [shop, queue] = [bus.exchange(unique("shop")), bus.queue(unique("work"))];
    await queue.publish("theirs");
    const args = ["-e", shop.name, ...binding, "-q", queue.name, "-n", 1];
    const { err } = await succeeds(subscribe(args));
    const routed = async () =>
      (await shop.publish("hi", { key: "a.b", headers: { kind: "a b" } })).routed;
    assert.doesNotMatch(err, /Created queue/);
    assert.equal(await routed(), true);
    await succeeds(follow(err, /stays bound/));
    assert.equal(await routed(), false);
  });
}

Deno.test("advice names the broker that --url named, but never its password", async () => {
  const secret = url.replace(/\/\/(.*@)?/, "//guest:guest@");
  const advice = async (to) => (await publish(["--url", to, "-q", unique("work"), "hi"])).err;
  assert.match(await advice(secret), /--delete --url URL\n$/);
  const bare = secret.replace("guest:guest@", "");
  assert.ok((await advice(bare)).endsWith(`--delete --url ${bare}\n`));
});
