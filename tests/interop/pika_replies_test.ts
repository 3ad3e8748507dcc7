import assert from "node:assert/strict";
import { json } from "@warren/rx";
import { open, unique, url } from "../support/broker.ts";
import { all, bodies, gate, sorted, until } from "../support/helpers.ts";
import { serve } from "../support/patterns.ts";
import { pikaTest, runPika, startPika } from "../support/pika.ts";

const REPLY_QUEUES = {
  "an exclusive reply queue": `channel.queue_declare("", exclusive=True).method.queue`,
  "direct reply-to": `"amq.rabbitmq.reply-to"`,
};

/** A caller as the tutorial has it: `ask(n)` sends a request, and `replies` gathers the answers. */
function caller(queue, replyQueue) {
  return `reply_to = ${replyQueue}
replies = []
channel.basic_consume(reply_to, lambda _, __, *reply: replies.append(reply), auto_ack=True)
def ask(n, correlation_id):
    properties = pika.BasicProperties(reply_to=reply_to, correlation_id=correlation_id)
    channel.basic_publish("", "${queue}", str(n), properties)
def await_replies(count):
    for _ in range(300):
        if len(replies) < count:
            connection.process_data_events(time_limit=0.1)
`;
}

for (const [kind, replyQueue] of Object.entries(REPLY_QUEUES)) {
  pikaTest(`a pika caller with ${kind} gets Warren's replies`, async () => {
    await using bus = await open();
    const squares = bus.queue(unique("rpc_queue"));
    await serve(bus, squares.consume(), (m) => Number(m.body) ** 2);
    const shown = await runPika(
      url,
      `${caller(squares.name, replyQueue)}
ask(3, "first")
ask(4, b"\\xff\\x00raw")
ask(5, None)
await_replies(3)
for properties, body in replies:
    show([repr(properties.correlation_id), int(body)])`,
    );
    assert.deepEqual(shown, [["'first'", 9], ["b'\\xff\\x00raw'", 16], ["None", 25]]);
    await until(() => bus.stats().acknowledged === 3);
    assert.deepEqual(bus.seen, []);
  });

  pikaTest(`a pika caller with ${kind} that has left doesn't hold up the next`, async () => {
    await using bus = await open();
    const squares = bus.queue(unique("rpc_queue"));
    const left = gate();
    await serve(bus, squares.consume({ prefetch: 1 }), (m) => left.then(() => m.body ** 2));
    await runPika(url, `${caller(squares.name, replyQueue)}\nask(3, "impatient")`);
    left.open();
    const shown = await runPika(
      url,
      `${caller(squares.name, replyQueue)}
ask(4, "patient")
await_replies(1)
show([[properties.correlation_id, int(body)] for properties, body in replies])`,
    );
    assert.deepEqual(shown, [[["patient", 16]]]);
    await until(() => bus.stats().acknowledged === 2);
    assert.deepEqual(await squares.parked(), []);
  });
}

/** The tutorial's server, once `setUp` has made its `queue`. It multiplies `count` numbers. */
async function pikaServer(setUp, count, factor) {
  const pika = startPika(
    url,
    `${setUp}
show("waiting")
for _, request, body in take(queue, ${count}):
    properties = pika.BasicProperties(correlation_id=request.correlation_id)
    channel.basic_publish("", request.reply_to, str(int(body) * ${factor}), properties)`,
  );
  await Promise.race([until(() => pika.out || pika.err), pika.shown()]);
  return pika;
}

pikaTest("Warren's requests get the replies of the tutorial's pika server", async () => {
  const name = unique("rpc_queue");
  await using server = await pikaServer(
    `queue = "${name}"
channel.queue_declare(queue, durable=True, arguments={"x-queue-type": "quorum"})`,
    3,
    2,
  );
  await using bus = await open();
  const doubles = bus.queue(name);
  assert.equal((await doubles.request(1)).body, "2");
  const replies = await Promise.all([2, 3].map((n) => doubles.request(n, { codec: json() })));
  assert.deepEqual(bodies(replies), [4, 6]);
  await server.shown();
});

pikaTest("requestAll gathers the replies of several pika servers", async () => {
  const name = unique("suppliers");
  const setUp = `channel.exchange_declare("${name}", "fanout")
queue = channel.queue_declare("", exclusive=True).method.queue
channel.queue_bind(queue, "${name}")`;
  await using first = await pikaServer(setUp, 1, 2);
  await using second = await pikaServer(setUp, 1, 3);
  await using bus = await open();
  const offers = await all(bus.fanout(name).requestAll(10, { within: 1500, codec: json() }));
  assert.deepEqual(sorted(bodies(offers)), [20, 30]);
  await Promise.all([first.shown(), second.shown()]);
});
