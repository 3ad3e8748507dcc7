import assert from "node:assert/strict";
import { once } from "node:events";
import { gzipSync } from "node:zlib";
import { tap } from "rxjs";
import { bytes, handle, handleBatch, json, mapBody } from "@warren/rx";
import { open, otherClient, unique } from "../support/broker.ts";
import { all, bodies, collect, depthBecomes, fill, gate } from "../support/helpers.ts";
import { numbers, takeFrom, until } from "../support/helpers.ts";
import { stage } from "../support/journeys.ts";
import { binary } from "../support/wire.ts";

const AT_ONCE = { backoff: () => 0 };

async function parkedBodies(bus, queue, count) {
  await until(() => bus.stats().parked === count);
  return bodies(await queue.parked());
}

Deno.test("a body that is transferred to a Worker takes no other with it, and parks whole", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("images"), { codec: bytes, type: "classic" });
  const images = numbers(20).map((n) => new Uint8Array(100).fill(n));
  await fill(queue, images);
  const script = new URL("../programs/receiving_worker.ts", import.meta.url);
  const worker = new Worker(script, { type: "module" });
  using _worker = { [Symbol.dispose]: () => worker.terminate() };
  const answer = once(worker, "message");

  const [inFlight, seen] = [gate(), []];
  let started = 0;
  queue.consume({ prefetch: 20 }).pipe(handle(async ({ body }) => {
    const n = started++;
    if (started === 20) inFlight.open();
    await inFlight;
    if (n === 10) worker.postMessage(body.buffer, [body.buffer]);
    await answer;
    seen[n] = body.length > 0 ? body.slice() : "gone";
    throw new Error("cannot resize");
  }, { attempts: 1, concurrency: 20 })).subscribe();

  const parked = await parkedBodies(bus, queue, 20);
  assert.deepEqual(seen, images.with(10, "gone"));
  assert.deepEqual(parked.sort((a, b) => a[0] - b[0]), images);
  assert.equal((await answer)[0].data, 100);
});

Deno.test("a listener may transfer every body, and a retry gets it back", async () => {
  await using bus = await open();
  const feed = bus.fanout(unique("images"), { codec: bytes });
  const images = numbers(20).map((n) => new Uint8Array(100).fill(n));
  const got = all(
    feed.listen({ limit: 20 }).pipe(handle(({ body }, { attempt }) => {
      const moved = structuredClone(body, { transfer: [body.buffer] });
      if (attempt === 1) throw new Error("try again");
      return moved;
    }, { attempts: 2, ...AT_ONCE })),
  );
  await fill(feed, images);
  assert.deepEqual(await got, images);
});

const PAYMENT = { id: 1, card: "4111", buyer: { name: "Ann", pin: "1234" } };
const REDACTED = { id: 1, buyer: { name: "Ann" } };

function redact(message) {
  delete message.body.card;
  delete message.body.buyer.pin;
  return message;
}

const RELAYS = {
  "a handler that returns it": (source, to) =>
    source.pipe(handle(redact)).subscribe(to.publisher()),
  "a handler that publishes it": (source, to) =>
    source.pipe(handle((m) => to.publish(redact(m)))).subscribe(),
  "tap": (source, to) => source.pipe(tap(redact)).subscribe(to.publisher()),
  "mapBody": (source, to) =>
    source.pipe(mapBody((body) => redact({ body }).body)).subscribe(to.publisher()),
};

for (const [editor, relay] of Object.entries(RELAYS)) {
  Deno.test(`a body that is edited in ${editor} goes out as edited`, async () => {
    await using bus = await open();
    for (const options of [{}, { codec: json() }]) {
      const payments = bus.fanout(unique("payments"), options);
      const audit = bus.fanout(unique("audit"), options);
      const heard = all(audit.listen({ limit: 2 }));
      relay(payments.consume(unique("redact")), audit);
      relay(payments.listen(), audit);
      await payments.publish(PAYMENT);
      assert.deepEqual(bodies(await heard), [REDACTED, REDACTED]);
    }
  });
}

Deno.test("a compressed body that is edited goes out readable, and an untouched one as it came", async () => {
  const body = binary(gzipSync(JSON.stringify(PAYMENT, null, 2)));
  const sent = { body, contentType: "application/json", contentEncoding: "gzip" };
  await using scene = await stage([{ ...sent, type: "read" }, { ...sent, type: "edit" }]);
  const { bus, wire, from, to } = scene;
  bus.queue(from).consume()
    .pipe(handle((m) => m.body.buyer.pin && m.properties.type === "edit" ? redact(m) : m))
    .subscribe(bus.fanout(to).publisher());
  const [untouched] = await wire.take(to, 1);
  assert.deepEqual([untouched.body, untouched.contentEncoding], [body, "gzip"]);
  assert.deepEqual(bodies(await takeFrom(bus.queue(to), 1)), [REDACTED]);
});

Deno.test("bytes that are edited in place go out as edited", async () => {
  await using bus = await open();
  const [from, to] = [bus.queue(unique("from")), bus.queue(unique("to"))];
  await from.publish(Uint8Array.of(1, 2, 3));
  from.consume().pipe(tap((m) => m.body.reverse())).subscribe(to.publisher());
  assert.deepEqual(bodies(await takeFrom(to, 1)), [Uint8Array.of(3, 2, 1)]);
});

const EDITS = {
  JSON: [[1, 2, 3], (body) => body.splice(1, 1)],
  bytes: [Uint8Array.of(1, 2, 3), (body) => body.fill(0)],
};

for (const [kind, [original, edit]] of Object.entries(EDITS)) {
  Deno.test(`a handler that edits ${kind} and throws is retried, and parked, with the original`, async () => {
    await using bus = await open();
    const queue = bus.queue(unique("work"));
    await queue.publish(original);
    const seen = [];
    queue.consume().pipe(handle(({ body }) => {
      seen.push(body.slice());
      edit(body);
      throw new Error("failed");
    }, AT_ONCE)).subscribe();
    assert.deepEqual(await parkedBodies(bus, queue, 1), [original]);
    assert.deepEqual(seen, [original, original, original]);
  });

  Deno.test(`an edit to ${kind} while looking at parked messages is not unparked`, async () => {
    await using bus = await open();
    const queue = bus.queue(unique("work"));
    await queue.publish(original);
    queue.consume({ limit: 1 }).subscribe((m) => m.park("failed"));
    edit((await parkedBodies(bus, queue, 1))[0]);
    assert.equal(await queue.unpark({ where: (m) => Boolean(edit(m.body)) }), 1);
    assert.deepEqual(bodies(await takeFrom(queue, 1)), [original]);
  });
}

Deno.test("the edit of a failed attempt is not forwarded by the next", async () => {
  await using bus = await open();
  const [from, to] = [bus.queue(unique("from")), bus.queue(unique("to"))];
  const { id } = await from.publish([1, 2, 3]);
  from.consume().pipe(handle((m, { attempt }) => {
    if (attempt > 1) return m;
    m.body.splice(1, 1);
    throw new Error("failed");
  }, AT_ONCE)).subscribe(to.publisher());
  const [copy] = await takeFrom(to, 1);
  assert.deepEqual([copy.body, copy.id], [[1, 2, 3], id]);
});

Deno.test("a retry after mapBody gets the body as mapBody made it", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("work"));
  await queue.publish({ items: [1, 2, 3] });
  const seen = [];
  queue.consume().pipe(
    mapBody((order) => order.items),
    handle(({ body }) => {
      seen.push(body.slice());
      body.splice(1, 1);
      throw new Error("failed");
    }, { attempts: 2, ...AT_ONCE }),
  ).subscribe();
  assert.deepEqual(await parkedBodies(bus, queue, 1), [{ items: [1, 2, 3] }]);
  assert.deepEqual(seen, [[1, 2, 3], [1, 2, 3]]);
});

Deno.test("the halves of a failed batch get the bodies as they came", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("rows"));
  await fill(queue, numbers(4).map((n) => ({ n, visits: 0 })));
  const written = collect(
    queue.consume({ prefetch: 8 }).pipe(handleBatch((batch) => {
      for (const { body } of batch) body.visits++;
      if (batch.some(({ body }) => body.n === 2)) throw new Error("bad row");
      return bodies(batch);
    }, { size: 4, ...AT_ONCE })),
  );
  assert.deepEqual(await parkedBodies(bus, queue, 1), [{ n: 2, visits: 0 }]);
  await until(() => written.flat().length === 3);
  assert.deepEqual(written.flat().map(({ visits }) => visits), [1, 1, 1]);
});

Deno.test("writing to a message's bytes, headers or properties changes neither retry nor parked copy", async () => {
  await using bus = await open();
  await using other = await otherClient();
  const queue = bus.queue(unique("work"));
  await queue.publish("hello", { type: "greeting", headers: { to: "Ann", tags: ["a"] } });
  const seen = [];
  queue.consume().pipe(handle((m) => {
    seen.push([binary(m.bytes), m.properties.type, m.headers.to, m.headers.tags[0]]);
    m.bytes.fill(0);
    Reflect.set(m.properties, "type", "changed");
    Reflect.set(m.headers, "to", "changed");
    Reflect.set(m.headers.tags, 0, "changed");
    throw new Error("failed");
  }, { attempts: 2, ...AT_ONCE })).subscribe();
  await until(() => bus.stats().parked === 1);
  await depthBecomes(bus.queue(`${queue.name}.parked`), 1);
  const { content, properties: { type, headers } } = await other.get(`${queue.name}.parked`);
  seen.push([binary(content), type, headers.to, headers.tags[0]]);
  assert.deepEqual(seen, Array(3).fill(["hello", "greeting", "Ann", "a"]));
});
