import assert from "node:assert/strict";
import { tap } from "rxjs";
import { bytes, handle, json, mapBody } from "@warren/rx";
import { url } from "../support/broker.ts";
import { collect, numbers, takeFrom, until } from "../support/helpers.ts";
import { journeys, stage } from "../support/journeys.ts";
import { kombuTest, runKombu } from "../support/kombu.ts";
import { subscribe, succeeds } from "../support/scripts.ts";

const TEXT = "Grüße, 世界 🐇";
const EVERY_BYTE = Uint8Array.from(numbers(256));
const BIG = 2n ** 62n + 1n;
const TASK = { task: "greet", text: TEXT };

const sendTask = (queue) =>
  `send("${queue}", ${JSON.stringify(TASK)}, compression="gzip", headers={"big": ${BIG}})\n`;

/** The bodies of the next `count` messages, none of which may be parked. */
async function read(bus, queue, count) {
  const got = collect(queue.consume({ limit: count }).pipe(handle((m) => m.body)));
  await until(() => got.length + bus.stats().parked === count);
  assert.deepEqual(bus.saw("parked").map(({ reason }) => reason), []);
  return got;
}

kombuTest("kombu's gzip-compressed JSON is read, with a codec and without", async () => {
  await using scene = await stage([]);
  const { bus, from, to } = scene;
  await runKombu(url, sendTask(from) + sendTask(to));
  assert.deepEqual(await read(bus, bus.queue(from), 1), [TASK]);
  assert.deepEqual(await read(bus, bus.queue(to, { codec: json() }), 1), [TASK]);
});

kombuTest("the subscriber prints kombu's gzip-compressed JSON inflated", async () => {
  await using scene = await stage([]);
  await runKombu(url, sendTask(scene.from));
  const { out } = await succeeds(subscribe(["-q", scene.from, "-n", 1, "--format", "body"]));
  assert.deepEqual(JSON.parse(out), TASK);
});

kombuTest("kombu's JSON, text and bytes are read, compressed or not", async () => {
  await using scene = await stage([]);
  const { bus, from } = scene;
  await runKombu(
    url,
    `for compression in [None, "gzip"]:
    for body in [{"text": "${TEXT}"}, "${TEXT}", bytes(range(256))]:
        send("${from}", body, compression=compression)`,
  );
  const three = [{ text: TEXT }, TEXT, EVERY_BYTE];
  assert.deepEqual(await read(bus, bus.queue(from), 6), [...three, ...three]);
});

kombuTest("kombu's 64-bit headers are read exactly", async () => {
  await using scene = await stage([]);
  const { bus, from } = scene;
  await runKombu(url, `send("${from}", "", headers={"big": ${BIG}, "table": {"big": ${-BIG}}})`);
  const [{ headers }] = await takeFrom(bus.queue(from), 1);
  assert.deepEqual([headers.big, headers.table.big], [BIG, -BIG]);
});

kombuTest("kombu reads the bytes, text and JSON that Warren sends", async () => {
  await using scene = await stage([]);
  const { bus, to } = scene;
  await bus.queue(to).publish(EVERY_BYTE);
  await bus.queue(to, { codec: bytes }).publish(new TextEncoder().encode("plain"));
  await bus.queue(to).publish(TEXT);
  await bus.queue(to).publish(TASK);
  const shown = await runKombu(
    url,
    `for message in take("${to}", 4):
    body = message.decode()
    show(list(body) if isinstance(body, bytes) else body)`,
  );
  assert.deepEqual(shown, [[...EVERY_BYTE], [...new TextEncoder().encode("plain")], TEXT, TASK]);
});

kombuTest("kombu reads its compressed message after every way of copying it", async () => {
  await using scene = await stage([]);
  await runKombu(url, sendTask(scene.from));
  const journey = journeys["forwarded, parked, unparked, recorded and replayed"];
  const queue = await journey({ ...scene, count: 1 });
  const shown = await runKombu(
    url,
    `message, = take("${queue}", 1)
show([message.decode(), message.headers["compression"], str(message.headers["big"])])`,
  );
  assert.deepEqual(shown, [[TASK, "application/x-gzip", `${BIG}`]]);
});

const CHANGES = {
  mapBody: mapBody((task) => ({ ...task, text: "changed" })),
  "an edit": tap((m) => m.body.text = "changed"),
};

for (const [change, operator] of Object.entries(CHANGES)) {
  kombuTest(`kombu reads its compressed message after ${change} has changed it`, async () => {
    await using scene = await stage([]);
    const { bus, from, to } = scene;
    await runKombu(url, sendTask(from));
    bus.queue(from).consume().pipe(operator).subscribe(bus.fanout(to).publisher());
    await until(() => bus.stats().published + bus.stats().parked > 0);
    assert.deepEqual(bus.saw("parked"), []);
    const shown = await runKombu(
      url,
      `message, = take("${to}", 1)
show([message.decode(), [str(error[1]) for error in message.errors]])`,
    );
    assert.deepEqual(shown, [[{ ...TASK, text: "changed" }, []]]);
  });
}
