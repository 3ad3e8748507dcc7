import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { restoreMessage } from "@warren/rx";
import { fromRecord, toRecord } from "../../cli/record.ts";

const BODY = Buffer.from("body");
const hex = (text) => Buffer.from(text.replaceAll(" ", ""), "hex");

/** A message whose one header, `h`, is a type's tag and these bytes. */
function withHeader(tag, bytes, value) {
  const table = Buffer.concat([Buffer.from(`\x01h${tag}`), hex(bytes)]);
  const wire = Buffer.concat([hex("2000 000000"), Buffer.of(table.length), table]);
  const message = restoreMessage(BODY, { headers: { h: value }, wire });
  assert.deepEqual(Buffer.from(message.wire), wire);
  return message;
}

Deno.test("a record has a wire field only when its other fields aren't exact", () => {
  const cases = [
    ["b", "05", 5, false],
    ["S", "00000001 ff", "\udcff", false],
    ["T", "ffffffffffffffff", new Date(-1000), false],
    ["T", "ffffffe000000000", new Date(-(2 ** 37) * 1000), false],
    ["I", "00000005", 5, true],
    ["L", "7fffffffffffffff", 2n ** 63n - 1n, true],
    ["d", "4000000000000000", 2, true],
    ["d", "8000000000000000", -0, true],
    ["d", "7ff8000000000000", NaN, true],
    ["f", "ff800000", -Infinity, true],
    ["D", "02 ffffff83", -1.25, true],
    ["T", "00060a24181e4000", 1.7e15, true],
  ];
  for (const [tag, bytes, value, needed] of cases) {
    const message = withHeader(tag, bytes, value);
    const record = toRecord(message);
    assert.equal("wire" in JSON.parse(record), needed, record);
    assert.deepEqual(fromRecord(record).wire, message.wire, record);
  }
});

Deno.test("a timestamp in microseconds or before 1970 survives a record", () => {
  for (const [time, timestamp] of [["00060a24181e4000"], ["ffffffffffffffff", new Date(-1000)]]) {
    const wire = hex(`0040 ${time}`);
    const record = toRecord(restoreMessage(BODY, { timestamp, wire }));
    assert.deepEqual(Buffer.from(fromRecord(record).wire), wire);
  }
});

Deno.test("a header that is edited in a record is sent as edited, whatever wire says", () => {
  const record = JSON.parse(toRecord(withHeader("I", "00000005", 5)));
  for (const headers of [{ h: 6 }, { h: 5, added: "x" }, {}]) {
    assert.deepEqual(fromRecord(JSON.stringify({ ...record, headers })).headers, headers);
  }
  assert.throws(() => fromRecord(JSON.stringify({ ...record, wire: "IAA=" })), /"wire" is damaged/);
});

Deno.test("a property's length is counted in the bytes that it stands for", () => {
  const record = (correlationId) => JSON.stringify({ body: "", properties: { correlationId } });
  const raw = "\udcff".repeat(255);
  assert.equal(fromRecord(record(raw)).properties.correlationId, raw);
  assert.throws(() => fromRecord(record(`${raw}a`)), /at most 255 bytes/);
  assert.throws(() => fromRecord(record("\u{1f4a9}".repeat(64))), /at most 255 bytes/);
});

Deno.test("the decimals and lost times of version 0.1's recordings replay", () => {
  const headers = {
    price: { "!": "decimal", value: { places: 2, digits: 4294967171 } },
    at: { $timestamp: null },
  };
  const message = fromRecord(JSON.stringify({ headers, encoding: "text", body: "" }));
  assert.deepEqual(message.headers, { price: -1.25, at: null });
});
