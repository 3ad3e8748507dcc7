import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { deflateSync, gzipSync } from "node:zlib";
import * as fc from "fast-check";
import { firstValueFrom } from "rxjs";
import * as v from "valibot";
import { z } from "zod";
import { bytes, json, text } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { all, bodies, fill, rejects } from "../support/helpers.ts";

/** Has another client send each [content, properties], and returns what a subscriber got. */
async function received(sent, count, codec) {
  await using bus = await open(), other = await otherClient();
  const exchange = bus.fanout(unique("bodies"), { codec });
  const got = all(exchange.listen({ limit: count }));
  await bus.ready();
  for (const [content, properties] of sent) {
    other.publish(exchange.name, "", Buffer.from(content), properties);
  }
  return { got: bodies(await got), skipped: bus.saw("skipped").map((event) => event.message) };
}

const JSON_TYPE = { contentType: "application/json" };

Deno.test("bodies decode as other clients really send them", async () => {
  const cases = [
    ["héllo", {}, "héllo"],
    ["", {}, ""],
    ["", { contentType: "text/plain" }, ""],
    ["", { contentType: "application/octet-stream" }, new Uint8Array()],
    ['{"a":1}', {}, '{"a":1}'],
    [[0xff, 0], {}, new Uint8Array([0xff, 0])],
    ["abc", { contentType: "image/png" }, new Uint8Array([97, 98, 99])],
    ['{"a":1}', { contentType: "Application/JSON" }, { a: 1 }],
    ['{"a":1}\r\n', { contentType: " application/json ; charset=UTF-8" }, { a: 1 }],
    ['{"a":1}', { contentType: "application/cloudevents+json" }, { a: 1 }],
    ['\uFEFF{"a":1}', JSON_TYPE, { a: 1 }],
    ["\uFEFFhi", { contentType: "TEXT/PLAIN" }, "hi"],
    [[0x63, 0xe9], { contentType: 'text/plain; Charset="ISO-8859-1"' }, "cé"],
    [[0x63, 0xe9], { contentType: "text/plain", contentEncoding: "ISO-8859-1" }, "cé"],
    [[0xff, 0xfe, 0x68, 0], { contentType: "text/plain;charset=utf-16" }, "h"],
    [[0xfe, 0xff, 0, 0x68], { contentType: "text/plain;charset=UTF-16" }, "h"],
    [Buffer.from("[1]", "utf16le"), { contentType: "application/json;charset=utf-16le" }, [1]],
    ["[1]", { ...JSON_TYPE, contentEncoding: "utf-8" }, [1]],
    ['{"id":9007199254740993,"f":1e21}', JSON_TYPE, { id: 9007199254740993n, f: 1e21 }],
    ['[-18446744073709551615,"9007199254740993"]', JSON_TYPE, [1n - 2n ** 64n, "9007199254740993"]],
    [gzipSync('{"a":1}'), { ...JSON_TYPE, contentEncoding: "GZIP" }, { a: 1 }],
    [gzipSync("hi"), { contentType: "text/plain", contentEncoding: "gzip:UTF-8" }, "hi"],
    [deflateSync("hi"), { contentEncoding: "deflate" }, "hi"],
  ];
  assert.deepEqual(await received(cases, cases.length), {
    got: cases.map(([, , body]) => body),
    skipped: [],
  });
});

Deno.test("a broken body is reported, and doesn't end the stream", async () => {
  const broken = [
    ["{", JSON_TYPE, /JSON/],
    ["", JSON_TYPE, /JSON/],
    [[0xff], { contentType: "text/plain" }, /not valid/],
    ["x", { contentType: "text/plain; charset=klingon" }, /klingon/],
    ["not gzip", { contentEncoding: "gzip" }, /header/],
    [gzipSync(Buffer.alloc(80 << 20)), { contentEncoding: "gzip" }, /more than 64 MiB/],
    ["[".repeat(100_000) + "]".repeat(100_000), JSON_TYPE, /more than 512 levels/],
    ["9".repeat(1_000_000), JSON_TYPE, /number/],
  ];
  const { got, skipped } = await received([...broken, ["fine", {}]], 1);
  assert.deepEqual(got, ["fine"]);
  assert.equal(skipped.length, broken.length);
  broken.forEach(([, , pattern], i) => assert.match(skipped[i], pattern));
});

Deno.test("a codec decides, whatever the content type says", async () => {
  assert.deepEqual((await received([["[1]", {}]], 1, json())).got, [[1]]);
  assert.deepEqual((await received([["[1]", JSON_TYPE]], 1, text)).got, ["[1]"]);
  assert.deepEqual((await received([["1", JSON_TYPE]], 1, bytes)).got, [new Uint8Array([49])]);
  const csv = { contentType: "text/csv", decode: (data) => text.decode(data).split(",") };
  assert.deepEqual((await received([["a,b", {}]], 1, csv)).got, [["a", "b"]]);
});

Deno.test("with no codec, a body arrives as it was sent, with no envelope", async () => {
  await using bus = await open();
  const exchange = bus.fanout(unique("bodies"));
  const sent = ["1", 1, null, false, { id: 2n ** 63n }, new Uint8Array([104, 105])];
  const got = all(exchange.listen({ limit: sent.length }));
  await fill(exchange, sent);
  assert.deepEqual(bodies(await got), sent);
  assert.equal(text.decode((await got)[4].bytes), '{"id":9223372036854775808}');
});

Deno.test("a body that would turn into something else is refused", async () => {
  await using bus = await open();
  const exchange = bus.fanout(unique("bodies"));
  const cycle = {};
  cycle.self = cycle;
  for (
    const body of [
      undefined,
      Promise.resolve(1),
      new Map([[1, 2]]),
      { tags: new Set([1]) },
      [undefined],
      { price: NaN },
      { data: Buffer.from("x") },
      { when: new Date(NaN) },
      new ArrayBuffer(1),
      new Error("x"),
      () => 1,
      "\ud800",
      cycle,
    ]
  ) await rejects(exchange.publish(body), "UNENCODABLE");
  assert.equal(bus.stats().published, 0);
});

Deno.test("a schema is checked both ways, and may transform", async () => {
  await using bus = await open();
  for (
    const schema of [
      z.object({ at: z.iso.datetime().transform((text) => new Date(text)) }),
      v.object({ at: v.pipe(v.string(), v.transform((text) => new Date(text))) }),
    ]
  ) {
    const name = unique("checked");
    const checked = bus.fanout(name, { codec: json(schema) });
    const got = firstValueFrom(checked.listen());
    await rejects(checked.publish({ at: 5 }), "UNENCODABLE", /body\.at: /);
    await bus.fanout(name).publish({ at: 6 });
    await checked.publish({ at: new Date(0) });
    assert.deepEqual((await got).body, { at: new Date(0) });
    assert.match(bus.saw("skipped").at(-1).message, /body\.at: /);
  }
});

Deno.test("headers and properties keep their types, and a message prints tidily", async () => {
  await using bus = await open();
  const exchange = bus.topic(unique("typed"));
  const headers = {
    text: "é",
    count: 3,
    ratio: 0.5,
    long: 2n ** 63n - 2n,
    none: null,
    at: new Date(86_400_000),
    raw: new Uint8Array([0, 255]),
    nested: { list: [1, "two", { "!": "bang" }] },
  };
  const next = firstValueFrom(exchange.listen());
  const options = { key: "k", id: "1", timestamp: new Date(5000), correlationId: "c", ttl: 60_000 };
  await exchange.publish("hi", { ...options, headers });
  const message = await next;
  assert.deepEqual(message.headers, headers);
  assert.deepEqual([message.id, message.key, message.timestamp], ["1", "k", new Date(5000)]);
  assert.deepEqual(message.properties, {
    contentType: "text/plain",
    correlationId: "c",
    deliveryMode: 2,
    expiration: "60000",
  });
  assert.match(Deno.inspect(message), /^Message \{\s+exchange: .*key: .k.,\s+body: .hi./s);
});

Deno.test("a buffer that is reused after publish() doesn't change the message", async () => {
  await using bus = await open();
  const exchange = bus.fanout(unique("reused"));
  const got = firstValueFrom(exchange.listen());
  const buffer = new Uint8Array([1]);
  exchange.publish(buffer);
  buffer[0] = 2;
  assert.deepEqual((await got).body, new Uint8Array([1]));
});

Deno.test("any JSON value, with integers of any size, survives the codec", () => {
  const codec = json();
  const large = fc.bigInt({ min: 2n ** 53n, max: 2n ** 200n }).chain((n) => fc.constantFrom(n, -n));
  const leaf = fc.oneof(large, fc.maxSafeInteger(), fc.string({ unit: "binary" }), fc.boolean());
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      leaf,
      fc.array(tie("value"), { maxLength: 3 }),
      fc.dictionary(fc.string(), tie("value"), { maxKeys: 3, noNullPrototype: true }),
    ),
  }));
  const survives = (body) => assert.deepEqual(codec.decode(codec.encode(body)), body);
  return fc.assert(fc.property(value, survives), { seed: 1, numRuns: 300 });
});

Deno.test("a value that JSON can't carry is refused with the name of its field", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("orders"));
  await rejects(
    queue.publish({ order: { total: NaN } }),
    "UNENCODABLE",
    /body\.order\.total: .*NaN/,
  );
  await rejects(queue.publish([1, { tags: new Set() }]), "UNENCODABLE", /body\.1\.tags: .*Set/);
});
