import assert from "node:assert/strict";
import * as fc from "fast-check";
import { assertCopy, journeys, KEY, stage } from "../support/journeys.ts";
import { numbers } from "../support/helpers.ts";
import { binary, field } from "../support/wire.ts";

const MICROSECONDS = 1_893_456_000_123_456n;
const BIG = 2n ** 62n + 1n;

const CASES = {
  "a correlation id of 16 raw bytes": { correlationId: binary(numbers(16, 0xf0)) },
  "a correlation id of 86 bytes that aren't UTF-8": { correlationId: "\xff".repeat(86) },
  "the byte ff in a string header": { headers: { text: field.string("a\xffb") } },
  "headers of int32 5, int64 5 and double 2.0": {
    headers: { int: field.integer("I", 5), long: field.integer("l", 5), double: field.double(2) },
  },
  "64-bit headers with the tag L, and nested ones": {
    headers: {
      celery: field.integer("L", BIG),
      table: field.table([["z", field.integer("l", BIG)], ["a", field.integer("L", -BIG)]]),
      list: field.array([field.integer("l", BIG)]),
    },
  },
  "a timestamp header of -1": { headers: { at: field.integer("T", -1) } },
  "a timestamp header of 1969": { headers: { at: field.integer("T", -14_182_940) } },
  "a timestamp header in microseconds": { headers: { at: field.integer("T", MICROSECONDS) } },
  "a timestamp property in microseconds": { timestamp: MICROSECONDS },
  "a decimal header of -1.25": { headers: { price: field.decimal(2, -125) } },
  "an expiration, a user id and CC": {
    expiration: "600000",
    userId: "guest",
    headers: { CC: field.array([field.string("audit")]) },
  },
};

const anyBytes = (maxLength) => fc.uint8Array({ maxLength, size: "max" }).map(binary);
const anyText = fc.oneof(
  fc.string(),
  fc.string({ unit: "binary" }).map(binary),
  anyBytes(16),
  anyBytes(255),
  // A byte order mark, U+FFFD itself, an encoded surrogate, an overlong NUL and a cut sequence.
  fc.constantFrom("\xef\xbb\xbfa", "\xef\xbf\xbd", "\xed\xb2\x80", "\xc0\x80", "\xf0\x9f\x90"),
);
// These names mean something to JavaScript, to amqplib or to the format of records.
const SPECIAL = ["", "0", "7", "__proto__", "constructor", "toJSON", "!", "value", "$int64"];
const anyName = fc.oneof(anyText, fc.constantFrom(...SPECIAL, "$table", "$timestamp", "$bytes"));
const anyInteger = fc.oneof(
  fc.bigInt(-130n, 260n),
  fc.bigInt(0n, 2n ** 32n),
  fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n),
);
// The broker closes a connection that sends NaN or an infinity.
const FINITE = { noNaN: true, noDefaultInfinity: true };

const { anyValue } = fc.letrec((tie) => ({
  anyValue: fc.oneof(
    { maxDepth: 3 },
    fc.tuple(fc.constantFrom(..."bBsuIilLT"), anyInteger).map((it) => field.integer(...it)),
    fc.constantFrom(field.void, field.integer("t", 0), field.integer("t", 1)),
    fc.oneof(fc.float(FINITE), fc.integer()).map(field.float),
    fc.oneof(fc.double(FINITE), fc.integer(), fc.constant(-0)).map(field.double),
    fc.tuple(fc.nat(255), fc.integer()).map((it) => field.decimal(...it)),
    anyText.map(field.string),
    anyText.map(field.bytes),
    fc.array(tie("anyValue"), { maxLength: 4 }).map(field.array),
    fc.array(fc.tuple(anyName, tie("anyValue")), { maxLength: 4 }).map(field.table),
  ),
}));

const anyProperties = fc.record({
  contentType: fc.oneof(anyText, fc.constantFrom("application/json", "text/plain")),
  contentEncoding: fc.oneof(anyText, fc.constantFrom("gzip", "binary", "utf-8")),
  headers: fc.array(fc.tuple(anyName, anyValue), { maxLength: 8 }).map(Object.fromEntries),
  deliveryMode: fc.constantFrom(1, 2),
  priority: fc.nat(255),
  correlationId: anyText,
  replyTo: anyText,
  expiration: fc.integer({ min: 600_000 }).map(String),
  messageId: anyText,
  timestamp: anyInteger.map((seconds) => BigInt.asUintN(64, seconds)),
  type: anyText,
  userId: fc.constant("guest"),
  appId: anyText,
  clusterId: anyText,
}, { requiredKeys: [] });

/** Takes the messages along a journey. Bodies are numbered, since priorities change the order. */
async function travel(journey, messages) {
  const sent = messages.map(({ body = "", ...rest }, n) => ({ ...rest, body: `${n} ${body}` }));
  await using scene = await stage(sent);
  const copies = await scene.wire.take(await journeys[journey](scene), sent.length);
  copies.sort((a, b) => parseInt(a.body) - parseInt(b.body));
  return { sent, copies, from: scene.from };
}

for (const journey of Object.keys(journeys)) {
  Deno.test(`what other clients really send is unchanged when it is ${journey}`, async (t) => {
    const { sent, copies } = await travel(journey, Object.values(CASES));
    for (const [n, name] of Object.keys(CASES).entries()) {
      await t.step(name, () => assertCopy(copies[n], sent[n]));
    }
  });
}

// A journey takes all its samples at once, because each run of a script costs a process.
for (const [n, journey] of Object.keys(journeys).entries()) {
  Deno.test(`any properties and headers are unchanged when they are ${journey}`, async () => {
    const anyMessage = fc.tuple(anyProperties, anyBytes(40))
      .map(([properties, body]) => ({ ...properties, body }));
    const samples = await fc.sample(anyMessage, { seed: 20_300_131 + n, numRuns: 150 });
    const { sent, copies } = await travel(journey, samples);
    sent.forEach((message, n) => assertCopy(copies[n], message));
  });
}

for (const journey of ["parked", "unparked"]) {
  Deno.test(`a message that is ${journey} says where it was published`, async () => {
    const { copies: [{ headers }], from } = await travel(journey, [{}]);
    assert.equal(headers["x-original-exchange"], field.string(from));
    assert.equal(headers["x-original-routing-key"], field.string(KEY));
  });
}
