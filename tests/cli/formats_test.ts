import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { gzipSync } from "node:zlib";
import * as fc from "fast-check";
import { bytes, restoreMessage } from "@warren/rx";
import { fromRecord, toRecord } from "../../cli/record.ts";
import { escape } from "../../cli/terminal.ts";
import { open, otherClient, unique } from "../support/broker.ts";
import { fill, numbers, takeFrom } from "../support/helpers.ts";
import { command, lines, publish, shell, subscribe } from "../support/scripts.ts";

const RECORDING = new URL("../fixtures/recording.jsonl", import.meta.url);
const parts = (m) => [m.bytes, m.key, m.id, m.timestamp, m.headers, m.properties];

/** An exchange whose messages gather in a classic queue, which adds no headers. */
async function tap(bus) {
  const exchange = bus.topic(unique("tap"));
  const queue = bus.queue(unique("tap"), { codec: { ...bytes, inflate: false } });
  await exchange.bind(queue.name, { keys: "#", type: "classic" });
  return [exchange, queue];
}

Deno.test("a recording that is piped back gives the same messages", async () => {
  await using bus = await open(), other = await otherClient();
  const [[source, recorded], [target, replayed]] = [await tap(bus), await tap(bus)];
  const witness = bus.queue(unique("witness"), { codec: { ...bytes, inflate: false } });
  await source.bind(witness.name, { keys: "#", type: "classic" });
  const headers = {
    text: "é\n",
    list: [1, 1.5, true, null, { $bytes: "a table" }],
    long: { "!": "long", value: 2n ** 63n - 1n },
    time: { "!": "timestamp", value: 1e9 },
    data: Buffer.from([0, 255]),
  };
  const samples = [
    [Buffer.from(numbers(256)), { headers, priority: 3, correlationId: "c", replyTo: "r" }],
    ['{"price":1.2730,"id":12345678901234567890}', { contentType: "application/json" }],
    ['{"2": 1e3,\n "1": "\\u00e9", "1": -0}', { type: "t", appId: "python" }],
    ["\ufeff\x1b[2J\u009b\r\n", { contentType: "text/plain" }],
    ["{not json", { contentType: "application/json" }],
    [gzipSync("zipped"), { contentEncoding: "gzip" }],
    ["", {}],
  ];
  samples.forEach(([body, options], n) => {
    const identity = { messageId: `m${n}`, timestamp: n, persistent: true };
    other.publish(source.name, `key.é.${n}`, Buffer.from(body), { ...identity, ...options });
  });
  const line = `sub -q ${recorded.name} -n 7 --format json | tee >(cat >&2) | ` +
    `pub -e ${target.name} --format json`;
  const { code, err } = await shell(line).ended;
  assert.equal(code, 0, err);
  assert.match(err, /"body":\{"price":1\.2730,"id":12345678901234567890\}\}/);
  assert.deepEqual(
    (await takeFrom(replayed, 7)).map(parts),
    (await takeFrom(witness, 7)).map(parts),
  );
});

Deno.test("a stored recording opens whole", async () => {
  const records = lines(await Deno.readTextFile(RECORDING));
  const messages = records.map(fromRecord);
  assert.deepEqual(messages.map((m) => Buffer.from(m.bytes).toString("latin1")), [
    '{"price": 1.2730}',
    "hello",
    "\x00\xff",
  ]);
  assert.deepEqual(parts(messages[0]).slice(1), [
    "fx.gbp",
    "m1",
    new Date("2030-01-31T12:00:00Z"),
    { n: 1, id: 2n ** 60n, at: new Date(1e12), data: new Uint8Array([1]), odd: { $int64: "x" } },
    { contentType: "application/json", deliveryMode: 2 },
  ]);
});

Deno.test("a body that is edited in a record is sent as edited", () => {
  const record = toRecord(restoreMessage(Buffer.from('{"a": 1.50, "b": 2}')));
  assert.deepEqual(JSON.parse(record).body, { a: 1.5, b: 2 });
  assert.equal(
    `${Buffer.from(fromRecord(record.replace('"b":2', '"b":3')).bytes)}`,
    '{"a":1.50,"b":3}',
  );
});

Deno.test("any body and any headers survive a record", () => {
  const { table } = fc.letrec((tie) => ({
    table: fc.dictionary(
      fc.oneof(fc.string(), fc.constantFrom("$int64", "$table", "!")),
      tie("value"),
      { maxKeys: 3, noNullPrototype: true },
    ),
    value: fc.oneof(
      { maxDepth: 2 },
      fc.string({ unit: "grapheme" }),
      fc.integer(),
      fc.bigInt({ min: -(2n ** 63n), max: 2n ** 63n - 1n }),
      fc.uint8Array(),
      fc.nat().map((seconds) => new Date(seconds * 1000)),
      fc.array(tie("value"), { maxLength: 2 }),
      tie("table"),
    ),
  }));
  const spaced = fc.jsonValue().map((value) => JSON.stringify(value, null, 1));
  const texts = fc.oneof(fc.json(), spaced, fc.string({ unit: "binary" }));
  const body = fc.oneof(fc.uint8Array(), texts.map((text) => new TextEncoder().encode(text)));
  return fc.assert(
    fc.property(
      body,
      table,
      fc.constantFrom("application/json", undefined),
      (body, headers, contentType) => {
        const message = restoreMessage(body, { headers, properties: { contentType } });
        assert.deepEqual(parts(fromRecord(escape(toRecord(message)))), parts(message));
      },
    ),
    { seed: 1, numRuns: 500 },
  );
});

Deno.test("a bad record is reported with its line number, and how many were sent", async () => {
  const { code, err } = await publish(
    ["-q", unique("jobs"), "--format", "json"],
    '{"body":1}\n\n{"body":2}\n{"body":\n{"body":3}\n',
  );
  assert.equal(code, 1);
  assert.match(err, /\n \[!\] Cannot send line 4: it isn't JSON.*Sent 2 messages\.\n$/);
  const causes = {
    "[1]": /an object/,
    '{"key":"k"}': /no "body"/,
    '{"body":1,"heders":{}}': /no field "heders"/,
    [`{"body":1,"key":"${"é".repeat(128)}"}`]: /"key" must be a string of at most 255 bytes/,
    '{"body":1,"properties":{"priority":256}}': /"properties.priority" must be from 0 to 255/,
    '{"body":1,"timestamp":"1"}': /isn't a time/,
    '{"body":"*","encoding":"base64"}': /base64/,
    '{"body":1,"encoding":"hex"}': /json, text or base64/,
  };
  for (const [line, cause] of Object.entries(causes)) assert.throws(() => fromRecord(line), cause);
});

Deno.test("pretty gives one harmless line for each message, and summarises binary", async () => {
  await using bus = await open();
  const [exchange, queue] = await tap(bus);
  const forged = "a\n [x] Received b\r\x1b[2J\u009b\u2028\u202e%s";
  await fill(exchange, [forged, new Uint8Array([0x89, 0x50, 0]), { a: 1 }], { key: "k\x07" });
  assert.deepEqual(lines((await subscribe(["-q", queue.name, "-n", 3])).out), [
    " [x] Received k\\u0007: a\\n [x] Received b\\r\\u001b[2J\\u009b\\u2028\\u202e%s",
    " [x] Received k\\u0007: <3 bytes, application/octet-stream: 895000>",
    ' [x] Received k\\u0007: {"a":1}',
  ]);
});

Deno.test({
  name: "colour and progress appear only on a terminal, and colour respects NO_COLOR",
  ignore: Deno.build.os !== "linux",
}, async () => {
  const queue = unique("jobs");
  const deno = (name, ...args) => `$DENO ${command(name, ["-q", queue, ...args]).join(" ")}`;
  const onTerminal = (line) => shell(`script -qec '${line}' /dev/null`).ended;
  const sent = await onTerminal(`(printf "1\\n2\\n3\\n\\033c\\n"; sleep 2) | ${deno("publisher")}`);
  assert.match(sent.out, /Sent \d messages?….*Sent 4 messages\./s);
  const take = deno("subscriber", "-n", 1);
  assert.ok((await onTerminal(`env -u NO_COLOR ${take}`)).out.includes("\x1b[36m"));
  assert.ok(!(await onTerminal(take)).out.includes("\x1b"));
  assert.ok(!(await shell(`env -u NO_COLOR ${take}`).ended).out.includes("\x1b"));
  assert.match((await onTerminal(`${take} --format body`)).out, /\\u001bc/);
});
