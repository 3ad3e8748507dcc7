import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { handle } from "@warren/rx";
import { open, otherClient, unique } from "../../support/broker.ts";
import { all, bodies, depthBecomes, fill, numbers, sorted } from "../../support/helpers.ts";
import { rejects, takeFrom, until } from "../../support/helpers.ts";
import { privateBroker } from "../../support/private_broker.ts";
import { startProxy } from "../../support/proxy.ts";
import { drain, fillForeign, fillParked, QUORUM } from "../../support/queues.ts";
import { olderThan } from "../../support/version.ts";

// Each pattern is a prefix, so it matches a queue's parked queue too.
const broker = await privateBroker({
  policies: [
    { name: "limit5", pattern: "^limit5", definition: { "delivery-limit": 5 } },
    { name: "limit1", pattern: "^limit1", definition: { "delivery-limit": 1 } },
    { name: "limit0", pattern: "^limit0", definition: { "delivery-limit": 0 } },
    { name: "short", pattern: "^short", definition: { "max-length": 10 } },
  ],
  users: [{ name: "reader", configure: "^$", write: "^$" }],
  vhosts: [{
    name: "replicated",
    default_queue_type: "quorum",
    metadata: { description: "", tags: [], default_queue_type: "quorum" },
  }],
});
// The broker otherwise waits three minutes before it tries a missing dead-letter target again.
await broker.ctl(
  "eval",
  "application:set_env(rabbit, dead_letter_worker_publisher_confirm_timeout, 300).",
);

const connect = (options) => open(options, broker.url);

/** Declares a queue and its parked queue as Warren 0.1.0 does. */
async function declareAsReleased(other, name) {
  await other.assertQueue(`${name}.parked`, {
    arguments: { "x-queue-type": "quorum", "x-delivery-limit": 2 ** 31 - 1 },
  });
  await other.assertQueue(name, {
    arguments: {
      "x-queue-type": "quorum",
      "x-delivery-limit": 1000,
      "x-dead-letter-strategy": "at-least-once",
      "x-overflow": "reject-publish",
      "x-dead-letter-exchange": "",
      "x-dead-letter-routing-key": `${name}.parked`,
    },
  });
}

/** Tries to park 18 messages, in two lots that the queue itself has room for, and then leaves. */
async function overfillParked(name) {
  const bus = await connect({ drainTimeout: 500 });
  try {
    const queue = bus.queue(name);
    await fillParked(bus, queue, numbers(9));
    await fill(queue, numbers(9, 9));
    const before = bus.seen.length;
    queue.consume({ prefetch: 1 }).pipe(handle((m) => m.park("no"))).subscribe();
    const refusal = ({ type }) => type === "stalled" || type === "warning";
    await until(() => bus.stats().parked === 18 || bus.seen.slice(before).some(refusal));
  } finally {
    // The copy that the parked queue refuses may be unconfirmed still.
    await bus.close().catch((error) => assert.equal(error.code, "UNCONFIRMED"));
  }
  return bus.stats().parked;
}

/** The arguments of the `rabbitmqctl set_policy` in a sentence, split as a shell would. */
function commandIn(sentence) {
  const word = /(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"`\\])+/g;
  const quoting = /'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)/g;
  const unquote = (_, single, double, escaped) =>
    single ?? double?.replace(/\\(["\\$`])/g, "$1") ?? escaped;
  const words = sentence.slice(sentence.indexOf("rabbitmqctl")).match(word).slice(1)
    .map((it) => it.replace(/[.,;]$/, "").replace(quoting, unquote));
  // The command ends with the policy's definition, or with the options that follow it.
  let end = words.findIndex((it) => it.startsWith("{")) + 1;
  while (words[end]?.startsWith("-")) end += words[end].includes("=") ? 1 : 2;
  return words.slice(0, end);
}

for (const limit of [5, 1, 0]) {
  Deno.test(`under a delivery limit of ${limit}, looking at parked messages costs none`, async () => {
    await using bus = await connect();
    const queue = bus.queue(unique(`limit${limit}`));
    await fillParked(bus, queue, numbers(4));
    for (const look of numbers(8, 1)) {
      assert.deepEqual(bodies(await queue.parked()), numbers(4), `look ${look}`);
      assert.deepEqual(bodies(await queue.parked({ limit: 2 })), numbers(2), `look ${look}`);
    }
    assert.equal(await queue.unpark(), 4);
    assert.deepEqual(bodies(await takeFrom(queue, 4)), numbers(4));
  });
}

Deno.test("under a delivery limit, short looks at a deep parked queue cost no message", async () => {
  await using bus = await connect();
  const queue = bus.queue(unique("limit1"));
  await fillParked(bus, queue, numbers(1100));
  for (const look of numbers(5, 1)) {
    assert.deepEqual(bodies(await queue.parked({ limit: 10 })), numbers(10), `look ${look}`);
  }
  assert.deepEqual(bodies(await queue.parked()), numbers(1100));
});

for (
  const [policy, depth, limit] of [["limit1", 1100, 10], ["limit0", 1100, 1], ["limit0", 5, 1]]
) {
  Deno.test(`arrivals don't hide what a look at ${limit} of ${depth} drops under ${policy}`, async () => {
    await using bus = await connect(), other = await otherClient(broker.url);
    const queue = bus.queue(unique(policy));
    await fillParked(bus, queue, numbers(depth));
    await queue.parked({ limit });
    const late = () => other.sendToQueue(`${queue.name}.parked`, Buffer.from("late"));
    const parking = setInterval(late, 50);
    await queue.parked({ limit }).finally(() => clearInterval(parking));
    const early = bodies(await queue.parked()).filter((body) => typeof body === "number");
    assert.deepEqual(early, numbers(depth));
  });
}

Deno.test("under a delivery limit, a look that loses its connection costs no message", async () => {
  await using proxy = await startProxy(Number(new URL(broker.url).port));
  await using bus = await connect(), cutOff = await open({}, proxy.url);
  const queue = bus.queue(unique("limit1"));
  await fillParked(bus, queue, numbers(20));
  await queue.parked();
  const where = (m) => void (m.body === 9 && proxy.cut());
  await rejects(cutOff.queue(queue.name).discard({ where }), "UNREACHABLE");
  assert.deepEqual(bodies(await queue.parked()), numbers(20));
});

Deno.test("a user who couldn't put parked messages back may not look at them", async () => {
  await using bus = await connect();
  await using reader = await connect({ username: "reader", password: "secret" });
  const queue = bus.queue(unique("limit1"));
  await fillParked(bus, queue, numbers(4));
  for (const look of ["parked", "unpark", "parked"]) {
    await rejects(reader.queue(queue.name)[look](), "FORBIDDEN", /Cannot look.*amq\.default/);
  }
  assert.deepEqual(bodies(await queue.parked()), numbers(4));
});

Deno.test("during an alarm, a look at parked messages is refused, and discarding works", async () => {
  await using bus = await connect();
  const queue = bus.queue(unique("limit1"));
  await fillParked(bus, queue, numbers(4));
  await broker.ctl("set_vm_memory_high_watermark", "absolute", "1MB");
  try {
    await rejects(queue.parked(), "REJECTED", /Cannot look.*alarm/);
    assert.equal(await queue.discard({ limit: 1 }), 1);
  } finally {
    await broker.ctl("set_vm_memory_high_watermark", "0.6");
  }
  await until(() => bus.state === "connected");
  assert.deepEqual(bodies(await queue.parked()), numbers(3, 1));
});

Deno.test("under a delivery limit, the messages that unpark passes over stay parked", async () => {
  await using bus = await connect();
  const queue = bus.queue(unique("limit5"));
  await fillParked(bus, queue, numbers(10));
  for (const n of numbers(8, 2)) {
    assert.equal(await queue.unpark({ where: (m) => m.body === n }), 1, `message ${n}`);
  }
  assert.deepEqual(bodies(await queue.parked()), [0, 1]);
});

Deno.test("under a delivery limit, looking at a parked queue of version 0.1.0 costs nothing", async () => {
  await using bus = await connect(), other = await otherClient(broker.url);
  const queue = bus.queue(unique("limit5"));
  await declareAsReleased(other, queue.name);
  await fillParked(bus, queue, numbers(4));
  for (const look of numbers(8, 1)) {
    assert.deepEqual(bodies(await queue.parked()), numbers(4), `look ${look}`);
  }
});

Deno.test("under a policy's delivery limit, peeking parks at worst, and loses nothing", async () => {
  await using bus = await connect();
  const queue = bus.queue(unique("limit5"));
  await fill(queue, numbers(6));
  for (const look of numbers(6, 1)) {
    assert.deepEqual(bodies(await queue.peek({ limit: 3 })), numbers(3), `look ${look}`);
  }
  await depthBecomes(bus.queue(`${queue.name}.parked`), 3);
  assert.deepEqual(bodies(await queue.parked()), numbers(3));
  assert.deepEqual(bodies(await takeFrom(queue, 3)), numbers(3, 3));
});

Deno.test("a full parked queue refuses, and the message stays in its own queue", async () => {
  await using bus = await connect(), other = await otherClient(broker.url);
  const queue = bus.queue(unique("short"));
  const reported = await overfillParked(queue.name);
  assert.deepEqual(bodies(await queue.parked()), numbers(reported));
  assert.ok(reported < 18, "the policy had no effect");
  await depthBecomes(queue, 18 - reported);
  assert.deepEqual(sorted(await drain(other, queue.name)), numbers(18 - reported, reported));
});

Deno.test("for a parked queue of version 0.1.0, Warren gives a command that makes it safe", async () => {
  await using bus = await connect(), other = await otherClient(broker.url);
  const queue = bus.queue(unique("short"));
  await declareAsReleased(other, queue.name);
  await fillParked(bus, queue, ["first"]);
  const { message } = await until(() => bus.saw("warning")[0]);
  assert.match(message, /rabbitmqctl .*set_policy/);
  await broker.ctl(...commandIn(message));
  await other.purgeQueue(`${queue.name}.parked`);

  const reported = await overfillParked(queue.name);
  assert.deepEqual(await drain(other, `${queue.name}.parked`), numbers(reported));
  await depthBecomes(queue, 18 - reported);
});

Deno.test("a parked queue that is safe already causes no warning", async () => {
  await using first = await connect(), second = await connect();
  const name = unique("short");
  for (const bus of [first, second]) {
    await fillParked(bus, bus.queue(name), ["bad"]);
    await bus.queue(name).parked();
    assert.deepEqual(bus.saw("warning"), []);
  }
});

Deno.test("what the broker dead-letters after the parked queue was deleted is listed", async () => {
  await using bus = await connect(), other = await otherClient(broker.url);
  const queue = bus.queue(unique("work"));
  await queue.publish("refused");
  await other.deleteQueue(`${queue.name}.parked`);
  other.reject(await other.get(queue.name), false);
  const parked = await until(async () => (await queue.parked())[0]);
  assert.deepEqual([parked.body, parked.reason], ["refused", "rejected"]);
});

Deno.test("a subscription brings back the deleted parked queue of Warren's own queue", async () => {
  await using earlier = await connect(), other = await otherClient(broker.url);
  const name = unique("work");
  await fill(earlier.queue(name), ["refused", "fine"]);
  await other.deleteQueue(`${name}.parked`);
  other.reject(await other.get(name), false);
  await using bus = await connect();
  assert.deepEqual(bodies(await takeFrom(bus.queue(name), 1)), ["fine"]);
  await depthBecomes(bus.queue(`${name}.parked`), 1);
});

const replicated = `${broker.url}/replicated`;
const noDefaultType = { ignore: olderThan("3.11") };

Deno.test("a classic queue is classic where the default is quorum", noDefaultType, async () => {
  await using bus = await open({}, replicated), other = await otherClient(replicated);
  const control = unique("control");
  await fillForeign(other, control, []);
  await other.assertQueue(control, QUORUM);

  for (const options of [{ type: "classic" }, { durable: false }]) {
    const queue = bus.queue(unique("work"), options);
    await queue.publish("kept");
    const { durable = true } = options;
    await other.assertQueue(queue.name, { durable, arguments: { "x-queue-type": "classic" } });
    assert.deepEqual(bodies(await takeFrom(queue, 1)), ["kept"]);
  }
});

Deno.test("a queue that is quorum by default isn't taken for classic", noDefaultType, async () => {
  await using bus = await open({}, replicated), other = await otherClient(replicated);
  const name = unique("theirs");
  await fillForeign(other, name, [1]);
  const asClassic = bus.queue(name, { type: "classic" });
  await assert.rejects(all(asClassic.consume({ limit: 1 })), { code: "MISMATCH" });
  await assert.rejects(bus.queue(name).peek(), { code: "REJECTED" });
});
