import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { handle, json, text } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import {
  bodies,
  collect,
  fill,
  gate,
  numbers,
  rejects,
  takeFrom,
  until,
} from "../support/helpers.ts";
import { fillParked, isOnBroker } from "../support/queues.ts";

Deno.test("discard removes the parked messages that are chosen, and no others", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("emails"));
  await fillParked(bus, queue, numbers(10), (n) => n % 2 ? "no such user" : "mailbox is full");
  await queue.publish("waiting");
  const hopeless = (m) => m.reason === "no such user";
  assert.equal(await queue.discard({ where: hopeless, limit: 2 }), 2);
  assert.deepEqual(bodies(await queue.parked()), [0, 2, 4, 5, 6, 7, 8, 9]);
  assert.equal(await queue.discard({ where: hopeless }), 3);
  assert.equal(await queue.discard({ limit: 1 }), 1);
  assert.deepEqual(bodies(await queue.parked()), [2, 4, 6, 8]);
  assert.equal(await queue.discard(), 4);
  assert.equal(await queue.discard(), 0);
  assert.deepEqual([await queue.parked(), await queue.depth()], [[], 1]);
});

Deno.test("a throw in discard's where discards nothing that it didn't choose", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("emails"));
  await fillParked(bus, queue, numbers(5));
  const where = (m) => m.body === 2 && assert.fail("a typo");
  await assert.rejects(queue.discard({ where }), /a typo/);
  assert.deepEqual(bodies(await queue.parked()), numbers(5));
});

Deno.test("a mended message returns with its key and headers, and leaves no original", async () => {
  await using bus = await open();
  const [users, queue] = [bus.topic(unique("users")), bus.queue(unique("emails"))];
  const bystander = collect(users.listen());
  const sent = collect(
    users.consume(queue.name, { keys: "#" }).pipe(handle((m) => {
      assert.match(m.body.to, /@/);
      return m;
    }, { attempts: 1 })),
  );
  await fill(users, [{ to: "ann" }, { to: "bob" }], { key: "user.new", headers: { shop: "eu" } });
  await until(() => bus.stats().parked === 2);

  const mend = (m) => ({ to: `${m.body.to}@example.com` });
  assert.equal(await queue.unpark({ where: (m) => m.body.to === "bob", mend }), 1);
  const { body, key, headers } = await until(() => sent[0]);
  assert.deepEqual([body, key, headers.shop], [{ to: "bob@example.com" }, "user.new", "eu"]);
  assert.deepEqual(Object.keys(headers).filter((name) => name.startsWith("x-failure")), []);
  assert.deepEqual(bodies(await queue.parked()), [{ to: "ann" }]);
  await users.publish({ to: "end@example.com" });
  await until(() => bystander.at(-1)?.body.to === "end@example.com");
  assert.equal(bystander.length, 3);
});

Deno.test("a body that can't be decoded can be mended from its bytes", async () => {
  await using bus = await open(), other = await otherClient();
  const queue = bus.queue(unique("emails"), { codec: json() });
  const got = collect(queue.consume().pipe(handle((m) => m.body)));
  await bus.ready();
  // It claims a compression that the mended body doesn't have either.
  other.sendToQueue(queue.name, Buffer.from('{"n":1'), { contentEncoding: "gzip" });
  await until(() => bus.stats().parked === 1);
  assert.equal(await queue.unpark({ mend: (m) => JSON.parse(`${Buffer.from(m.bytes)}}`) }), 1);
  await until(() => got.length + bus.stats().parked === 2);
  assert.deepEqual([got, await queue.parked()], [[{ n: 1 }], []]);
});

Deno.test("a message that can't be mended stays parked as it was", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("emails"));
  await fillParked(bus, queue, numbers(3));
  await assert.rejects(queue.unpark({ mend: () => assert.fail("a typo") }), /a typo/);
  await rejects(queue.unpark({ mend: () => new Map() }), "UNENCODABLE");
  assert.deepEqual([bodies(await queue.parked()), await queue.depth()], [numbers(3), 0]);
});

for (const type of ["quorum", "classic"]) {
  Deno.test(`delete with ifEmpty keeps a ${type} queue until it is empty`, async () => {
    await using bus = await open();
    const queue = bus.queue(unique("work"), { type });
    await queue.publish("kept");
    await rejects(queue.delete({ ifEmpty: true }), "REJECTED", /work\./);
    assert.deepEqual(bodies(await takeFrom(queue, 1)), ["kept"]);
    await until(async () => (await queue.info()).consumers === 0);
    await queue.delete({ ifEmpty: true });
    for (const name of [queue.name, `${queue.name}.parked`]) {
      assert.equal(await isOnBroker("Queue", name), false);
    }
    assert.deepEqual(bus.saw("disconnected"), []);
  });

  Deno.test(`delete with ifEmpty keeps a ${type} queue whose message a worker holds`, async () => {
    await using bus = await open(), worker = await open();
    const queue = bus.queue(unique("work"), { type });
    await queue.publish("in hand");
    const held = collect(worker.queue(queue.name).consume());
    await until(() => held.length === 1);
    await rejects(queue.delete({ ifEmpty: true }), "REJECTED");
    held[0].requeue();
    (await until(() => held[1])).ack();
    assert.deepEqual(bodies(held), ["in hand", "in hand"]);
  });
}

Deno.test("delete with ifEmpty never costs a parked message", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await fillParked(bus, queue, ["bad"]);
  await queue.delete({ ifEmpty: true }).catch((error) => assert.equal(error.code, "REJECTED"));
  assert.deepEqual(bodies(await queue.parked()), ["bad"]);
});

/** A codec that holds up a look, from when it has `fetched` a message until `resume` is opened. */
function hesitant() {
  const [fetched, resume] = [gate(), gate()];
  const decode = (data) => (fetched.open(), resume.then(() => text.decode(data)));
  return { fetched, resume, codec: { ...text, decode } };
}

Deno.test("delete keeps a parked queue whose messages another bus is looking at", async () => {
  await using looker = await open(), bus = await open();
  const { fetched, resume, codec } = hesitant();
  const name = unique("work");
  await fillParked(looker, looker.queue(name), ["bad"]);
  const look = looker.queue(name, { codec }).parked();
  await fetched;
  const deleted = bus.queue(name).delete();
  await deleted.finally(resume.open);
  await look;
  assert.deepEqual(bodies(await bus.queue(name).parked()), ["bad"]);
});

Deno.test("delete with ifEmpty keeps a queue whose messages the bus is peeking at", async () => {
  await using bus = await open();
  const { fetched, resume, codec } = hesitant();
  const queue = bus.queue(unique("work"), { type: "classic", codec });
  await queue.publish("in view");
  const look = queue.peek();
  await fetched;
  const refused = rejects(queue.delete({ ifEmpty: true }), "REJECTED");
  // Requests are answered in order, so a delete that didn't wait has counted by now.
  await queue.exists();
  resume.open();
  await Promise.all([look, refused]);
  assert.deepEqual(bodies(await queue.peek()), ["in view"]);
});

Deno.test("a look at a parked queue that someone deletes meanwhile fails, and sends no more", async () => {
  await using bus = await open(), other = await otherClient();
  const { fetched, resume, codec } = hesitant();
  const name = unique("work");
  await fillParked(bus, bus.queue(name), ["bad"]);
  const look = bus.queue(name, { codec }).parked();
  await fetched;
  await other.deleteQueue(`${name}.parked`);
  let failure;
  look.catch((error) => failure = error);
  resume.open();
  assert.match((await until(() => failure)).message, /no queue/);
  assert.equal(bus.stats().unconfirmed, 0);
  assert.equal(await isOnBroker("Queue", `${name}.parked`), false);
});
