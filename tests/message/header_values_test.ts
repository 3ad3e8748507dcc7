import assert from "node:assert/strict";
import { bytes, mapBody, restoreMessage } from "@warren/rx";
import { numbers, takeFrom } from "../support/helpers.ts";
import { assertCopy, boundQueue, record, replay, stage } from "../support/journeys.ts";
import { journeys } from "../support/journeys.ts";
import { lines, publish, succeeds } from "../support/scripts.ts";
import { binary, decodeProperties, field } from "../support/wire.ts";

const MICROSECONDS = 1_893_456_000_123_456n;
const BIG = 2n ** 62n + 1n;

/** A message that JavaScript's own types can't describe exactly. */
const TYPED = {
  body: "hello",
  contentType: "text/plain",
  messageId: "m1",
  correlationId: binary(numbers(16, 0xf0)),
  timestamp: MICROSECONDS,
  headers: {
    int: field.integer("I", 5),
    long: field.integer("l", 5),
    double: field.double(2),
    text: field.string("a\xffb"),
    price: field.decimal(2, -125),
  },
};

async function headersRead(headers) {
  await using scene = await stage([{ headers }]);
  const [message] = await takeFrom(scene.bus.queue(scene.from), 1);
  return message.headers;
}

Deno.test("a 64-bit header is read exactly, with either tag and at any depth", async () => {
  const { celery, table, list } = await headersRead({
    celery: field.integer("L", BIG),
    table: field.table([["a", field.integer("l", BIG)], ["b", field.integer("L", -BIG)]]),
    list: field.array([field.table([["deep", field.integer("l", BIG)]])]),
  });
  assert.deepEqual([celery, table.a, table.b, list[0].deep], [BIG, BIG, -BIG, BIG]);
});

Deno.test("a decimal header is read as its number", async () => {
  const { loss, gain } = await headersRead({
    loss: field.decimal(2, -125),
    gain: field.decimal(2, 125),
  });
  assert.deepEqual([loss, gain], [-1.25, 1.25]);
});

Deno.test("a timestamp header before 1970 is a Date, and one beyond Date its number", async () => {
  const { last, moon, micro } = await headersRead({
    last: field.integer("T", -1),
    moon: field.integer("T", -14_182_940),
    micro: field.integer("T", MICROSECONDS),
  });
  assert.deepEqual([last, moon], [new Date(-1000), new Date("1969-07-20T20:17:40Z")]);
  assert.equal(`${micro}`, `${MICROSECONDS}`);
});

Deno.test("text that isn't UTF-8 keeps its bytes when it is copied by hand", async () => {
  await using scene = await stage([TYPED]);
  const { bus, wire, from, to } = scene;
  const [{ headers: { text }, properties: { correlationId } }] = await takeFrom(bus.queue(from), 1);
  await bus.fanout(to).publish("answer", { correlationId, headers: { text } });
  const [answer] = await wire.take(to, 1);
  assert.deepEqual([answer.correlationId, answer.headers.text], [
    TYPED.correlationId,
    TYPED.headers.text,
  ]);
  assert.equal(text, "a\udcffb");
});

Deno.test("the tag L is forwarded and replayed as the broker delivers it", async () => {
  const sent = { headers: { celery: field.integer("L", BIG) } };
  for (const journey of ["forwarded", "recorded and replayed"]) {
    await using scene = await stage([sent]);
    const [copy] = await scene.wire.take(await journeys[journey](scene), 1);
    // RabbitMQ 3.13 rewrites the tag even on a classic queue.
    await scene.wire.publish(scene.to, "", [sent]);
    const [direct] = await scene.wire.take(scene.to, 1);
    assert.equal(copy.headers.celery, direct.headers.celery);
  }
});

Deno.test("a forward that sets one header leaves the others byte for byte", async () => {
  await using scene = await stage([TYPED]);
  const { bus, wire, from, to } = scene;
  bus.queue(from).consume().subscribe(bus.fanout(to).publisher({ headers: { int: "five" } }));
  const [copy] = await wire.take(to, 1);
  assertCopy(copy, { ...TYPED, headers: { ...TYPED.headers, int: field.string("five") } });
});

Deno.test("mapBody leaves the headers and the correlation id byte for byte", async () => {
  await using scene = await stage([TYPED]);
  const { bus, wire, from, to } = scene;
  bus.queue(from).consume().pipe(mapBody((body) => body.toUpperCase()))
    .subscribe(bus.fanout(to).publisher());
  const [{ body, headers, correlationId }] = await wire.take(to, 1);
  assert.deepEqual([body, headers, correlationId], ["HELLO", TYPED.headers, TYPED.correlationId]);
});

Deno.test("a message that is stored with its wire is restored byte for byte", async () => {
  await using scene = await stage([TYPED]);
  const { bus, wire, from, to } = scene;
  const [message] = await takeFrom(bus.queue(from, { codec: bytes }), 1);
  assert.deepEqual({ body: "hello", ...decodeProperties(binary(message.wire)) }, TYPED);
  const { id, timestamp, headers, properties } = message;
  const parts = { id, timestamp, headers, properties, wire: message.wire };
  await bus.fanout(to).publish(restoreMessage(message.bytes, parts));
  assertCopy((await wire.take(to, 1))[0], TYPED);
});

Deno.test("edits to a record are replayed, and the rest of it byte for byte", async () => {
  await using scene = await stage([TYPED]);
  const edited = JSON.parse(await record(scene.from, 1));
  edited.id = "m2";
  edited.headers.int = "five";
  delete edited.headers.long;
  edited.properties.type = "edited";
  await replay(scene.to, JSON.stringify(edited));
  const { long: _, ...kept } = TYPED.headers;
  assertCopy((await scene.wire.take(scene.to, 1))[0], {
    ...TYPED,
    messageId: "m2",
    type: "edited",
    headers: { ...kept, int: field.string("five") },
  });
});

Deno.test("a record has no null for a timestamp, and no U+FFFD for a byte", async () => {
  const times = [-1n, MICROSECONDS].map((at) => ({ headers: { at: field.integer("T", at) } }));
  await using scene = await stage([...times, TYPED]);
  const recording = await record(scene.from, 3);
  assert.doesNotMatch(recording, /null|\ufffd/);
  assert.equal(lines(recording).map((line) => JSON.parse(line)).length, 3);
});

Deno.test("BCC in a record routes nothing, and is replayed as x-original-bcc", async () => {
  await using scene = await stage([]);
  const { other, wire, from, to } = scene;
  const line = JSON.stringify({ body: "hello", headers: { BCC: [from] } });
  await succeeds(publish(["-q", to, "--format", "json"], line));
  const [{ headers }] = await wire.take(to, 1);
  assert.equal(headers["x-original-bcc"], field.array([field.string(from)]));
  assert.equal((await other.checkQueue(from)).messageCount, 0);
});

/** A message that expired in the queue `origin`, and waits in `from`. `history` is its x-death. */
async function deadLettered(args) {
  const scene = await stage([]);
  const { other, wire, from } = scene;
  const expiring = { "x-message-ttl": 0, "x-dead-letter-exchange": from, ...args };
  const origin = await boundQueue(other, "orders", expiring);
  const witness = await boundQueue(other, "witness");
  await other.bindQueue(witness, from, "");
  await wire.publish(origin, "order.paid", [{ body: "hello" }]);
  const [{ headers }] = await wire.take(witness, 1);
  assert.ok(headers["x-death"].includes(origin));
  return { ...scene, count: 1, origin, history: headers["x-death"] };
}

/** The history may move to an `x-original-*` header, where the broker doesn't act on it. */
const historyOf = ({ headers = {} }) => headers["x-original-death"] ?? headers["x-death"];

for (const journey of ["forwarded", "parked", "unparked", "recorded and replayed"]) {
  Deno.test(`a dead-lettered message keeps its history when it is ${journey}`, async () => {
    await using scene = await deadLettered();
    const [copy] = await scene.wire.take(await journeys[journey](scene), 1);
    assert.equal(historyOf(copy), scene.history);
  });
}

for (
  const [kind, args] of [["its own", {}], ["another", { "x-dead-letter-routing-key": "dead" }]]
) {
  Deno.test(`a message dead-lettered with ${kind} key keeps its origin in a recording`, async () => {
    await using scene = await deadLettered(args);
    const { bus, from, to, origin } = scene;
    await succeeds(publish(["-q", to, "--format", "json"], await record(from, 1)));
    const [{ exchange, key }] = await takeFrom(bus.queue(to), 1);
    assert.deepEqual([exchange, key], [origin, "order.paid"]);
  });
}
