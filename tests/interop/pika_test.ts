import assert from "node:assert/strict";
import { handle } from "@warren/rx";
import { open, unique, url } from "../support/broker.ts";
import { all, bodies, numbers, takeFrom, until } from "../support/helpers.ts";
import { pikaTest, runPika, startPika } from "../support/pika.ts";
import { fillParked } from "../support/queues.ts";

/** The tutorial's subscriber, once it is bound. It shows `count` bodies as text. */
async function pikaSubscriber(exchange, count) {
  const pika = startPika(
    url,
    `channel.exchange_declare("${exchange}", "fanout")
queue = channel.queue_declare("", exclusive=True).method.queue
channel.queue_bind(queue, "${exchange}")
show("waiting")
for _, _, body in take(queue, ${count}):
    show(body.decode())`,
  );
  await Promise.race([until(() => pika.out || pika.err), pika.shown()]);
  return pika;
}

/** The tutorial's publisher. */
function pikaPublish(exchange, text) {
  return runPika(
    url,
    `channel.exchange_declare("${exchange}", "fanout")
channel.basic_publish("${exchange}", "", "${text}")`,
  );
}

pikaTest(
  "when Warren makes a non-durable fanout first, pika's tutorial scripts join in",
  async () => {
    await using bus = await open();
    const market = bus.fanout(unique("market_data"), { durable: false });
    const heard = all(market.listen({ limit: 2 }));
    await bus.ready();
    await using subscriber = await pikaSubscriber(market.name, 2);
    await pikaPublish(market.name, "EUR/USD: 1.0855");
    await market.publish("GBP/USD: 1.2730");
    const quotes = ["EUR/USD: 1.0855", "GBP/USD: 1.2730"];
    assert.deepEqual(bodies(await heard), quotes);
    assert.deepEqual(await subscriber.shown(), ["waiting", ...quotes]);
  },
);

for (const [asked, options] of [["the same", { durable: false }], ["a durable one", {}]]) {
  pikaTest(
    `when pika makes a non-durable fanout first, Warren asks for ${asked} and joins in`,
    async () => {
      const name = unique("market_data");
      await using subscriber = await pikaSubscriber(name, 2);
      await using bus = await open();
      const market = bus.fanout(name, options);
      const heard = all(market.listen({ limit: 2 }));
      await market.publish("GBP/USD: 1.2730");
      await pikaPublish(name, "EUR/USD: 1.0855");
      const quotes = ["GBP/USD: 1.2730", "EUR/USD: 1.0855"];
      assert.deepEqual(bodies(await heard), quotes);
      assert.deepEqual(await subscriber.shown(), ["waiting", ...quotes]);
      assert.deepEqual(bus.seen, []);
    },
  );
}

const PLAIN_QUORUM = 'durable=True, arguments={"x-queue-type": "quorum"}';

// What a tutorial program declares, and the settings that let Warren start before it.
const QUEUES = [
  ["the tutorials' quorum queue", PLAIN_QUORUM, { plain: true }],
  ["a non-durable classic queue", "durable=False", { durable: false }],
  ["a durable classic queue", "durable=True", { type: "classic" }],
];

for (const [kind, declared, settings] of QUEUES) {
  pikaTest(`${kind} is adopted, both ways, and pika can still declare it`, async () => {
    const name = unique("hello");
    const declare = `channel.queue_declare("${name}", ${declared})`;
    await runPika(url, `${declare}\nchannel.basic_publish("", "${name}", "Hello World!")`);
    await using bus = await open();
    const queue = bus.queue(name);
    assert.deepEqual(bodies(await takeFrom(queue, 1)), ["Hello World!"]);
    await until(() => bus.stats().subscriptions === 0);
    await queue.publish("Hello, Python!");
    const reply = `${declare}\nfor _, _, body in take("${name}", 1): show(body.decode())`;
    assert.deepEqual(await runPika(url, reply), ["Hello, Python!"]);
    assert.deepEqual([await queue.depth(), bus.seen], [0, []]);
  });

  pikaTest(`when Warren makes ${kind} first, pika can declare it, both ways`, async () => {
    await using bus = await open();
    const [sent, consumed] = ["hello", "task_queue"].map((it) => bus.queue(unique(it), settings));
    await sent.publish("Hello, Python!");
    const got = takeFrom(consumed, 1);
    await bus.ready();
    const shown = await runPika(
      url,
      `channel.queue_declare("${sent.name}", ${declared})
channel.queue_declare("${consumed.name}", ${declared})
for _, _, body in take("${sent.name}", 1): show(body.decode())
channel.basic_publish("", "${consumed.name}", "Hello, Deno!")`,
    );
    assert.deepEqual([shown, bodies(await got)], [["Hello, Python!"], ["Hello, Deno!"]]);
  });
}

pikaTest("a plain queue's failures are parked, and pika can still declare it", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("task_queue"), { plain: true });
  await fillParked(bus, queue, ["bad"]);
  assert.equal(await queue.unpark(), 1);
  const worker = `channel.queue_declare("${queue.name}", ${PLAIN_QUORUM})
for _, _, body in take("${queue.name}", 1): show(body.decode())`;
  assert.deepEqual(await runPika(url, worker), ["bad"]);
});

for (const [type, key] of [["direct", "error"], ["topic", "kern.critical"]]) {
  for (const first of ["Warren", "pika"]) {
    pikaTest(`when ${first} makes the tutorial's ${type} exchange first, both use it`, async () => {
      await using bus = await open();
      const name = unique(`${type}_logs`);
      const declare = `channel.exchange_declare("${name}", "${type}")`;
      if (first === "pika") await runPika(url, declare);
      const logs = bus.exchange(name, first === "Warren" ? { type, durable: false } : {});
      const heard = all(logs.listen({ keys: key, limit: 2 }));
      await bus.ready();
      await using pika = startPika(
        url,
        `${declare}
queue = channel.queue_declare("", exclusive=True).method.queue
channel.queue_bind(queue, "${name}", "${key}")
channel.basic_publish("${name}", "${key}", "from Python")
for method, _, body in take(queue, 2): show([method.routing_key, body.decode()])`,
      );
      await Promise.race([until(() => pika.out || pika.err), pika.shown()]);
      await logs.publish("unheard", { key: "info" });
      await logs.publish("from Deno", { key });
      const expected = [[key, "from Python"], [key, "from Deno"]];
      assert.deepEqual(await pika.shown(), expected);
      assert.deepEqual((await heard).map((m) => [m.key, m.body]), expected);
    });
  }
}

const TEXT = "Grüße, 世界 🐇";
const EVERY_BYTE = Uint8Array.from(numbers(256));

pikaTest("pika's text with no content type, JSON and binary arrive intact", async () => {
  const name = unique("bodies");
  await runPika(
    url,
    `channel.queue_declare("${name}", durable=True)
def send(body, **properties):
    channel.basic_publish("", "${name}", body, pika.BasicProperties(**properties))
send("${TEXT}", headers={"from": "python", "tries": 2, "big": 2**62 + 1})
send("1.2730")
send(json.dumps({"text": "${TEXT}", "id": 2**63 - 1, "rate": 1.5}), content_type="application/json")
send(bytes(range(256)))
send(b"plain", content_type="application/octet-stream")`,
  );
  await using bus = await open();
  const got = await takeFrom(bus.queue(name), 5);
  assert.deepEqual(bodies(got), [
    TEXT,
    "1.2730",
    { text: TEXT, id: 2n ** 63n - 1n, rate: 1.5 },
    EVERY_BYTE,
    new TextEncoder().encode("plain"),
  ]);
  const { from, tries, big } = got[0].headers;
  assert.deepEqual([from, tries, big], ["python", 2, 2n ** 62n + 1n]);
});

pikaTest("Warren's text, JSON and binary reach pika intact, with no envelope", async () => {
  await using bus = await open();
  const queue = bus.queue(unique("bodies"));
  const { id } = await queue.publish(TEXT, { headers: { from: "deno", big: 2n ** 62n + 1n } });
  await queue.publish({ text: TEXT, id: 2n ** 63n - 1n });
  await queue.publish(EVERY_BYTE);
  const shown = await runPika(
    url,
    `(_, a, text), (_, b, data), (_, c, binary) = take("${queue.name}", 3)
show([a.content_type, text.decode(), a.message_id, a.delivery_mode])
show([a.headers["from"], str(int(a.headers["big"]))])
show([b.content_type, json.loads(data)["text"], str(json.loads(data)["id"])])
show([c.content_type, list(binary)])`,
  );
  assert.deepEqual(shown, [
    ["text/plain", TEXT, id, 2],
    ["deno", `${2n ** 62n + 1n}`],
    ["application/json", TEXT, `${2n ** 63n - 1n}`],
    ["application/octet-stream", [...EVERY_BYTE]],
  ]);
});

pikaTest("what Warren relays from pika to pika keeps its bytes and its header types", async () => {
  await using bus = await open();
  const [from, to] = [bus.queue(unique("from")), bus.queue(unique("to"))];
  const sample = `import datetime, decimal
body = b'{ "rate": 1.2730 }'
headers = {"at": datetime.datetime(2030, 1, 1), "price": decimal.Decimal("1.25"), "raw": b"\\xff",
           "big": 2**62 + 1, "nested": {"list": [1, "a", None, True]}}`;
  await runPika(
    url,
    `${sample}
channel.queue_declare("${from.name}", durable=True)
channel.basic_publish("", "${from.name}", body, pika.BasicProperties("application/json", headers=headers))`,
  );
  await all(from.consume({ limit: 1 }).pipe(handle((m) => to.publish(m))));
  const [sent, relayed] = await runPika(
    url,
    `${sample}
(_, properties, copy), = take("${to.name}", 1)
def describe(body, table):
    show([body.decode(), *[str(table[name])[:19] for name in headers]])
describe(body, headers)
describe(copy, properties.headers)`,
  );
  assert.deepEqual(relayed, sent);
});
