// The ways in which Warren copies another client's message, and what each may change in it.
import assert from "node:assert/strict";
import { bytes, handle } from "@warren/rx";
import { open, otherClient, unique } from "./broker.ts";
import { all, until } from "./helpers.ts";
import { publish, subscribe, succeeds } from "./scripts.ts";
import { field, withoutCapitalL } from "./wire.ts";
import { wireClient } from "./wire_client.ts";

export const KEY = "order.paid";

/** Reads any body, whatever the properties claim about it. */
const opaque = { ...bytes, inflate: false };

/** A fanout exchange and a queue of one name. Only a classic queue hands on the tag `L`. */
export async function boundQueue(other, prefix, args = {}) {
  const name = unique(prefix);
  await other.assertExchange(name, "fanout");
  await other.assertQueue(name, { arguments: { "x-queue-type": "classic", ...args } });
  await other.bindQueue(name, name, "");
  return name;
}

/** Has another client send `messages` to the queue `from`. Copies are meant for `to`. */
export async function stage(messages, fromArguments = {}) {
  const stack = new AsyncDisposableStack();
  const [bus, other, wire] = (await Promise.all([open(), otherClient(), wireClient()]))
    .map((client) => stack.use(client));
  const from = await boundQueue(other, "from", fromArguments);
  const to = await boundQueue(other, "to");
  await wire.publish(from, KEY, messages);
  const count = messages.length;
  return { bus, other, wire, from, to, count, [Symbol.asyncDispose]: () => stack.disposeAsync() };
}

export const record = async (queue, count) =>
  (await succeeds(subscribe(["-q", queue, "-n", count, "--format", "json"]))).out;

export const replay = (exchange, records) =>
  succeeds(publish(["-e", exchange, "--format", "json"], records));

async function relay({ bus, from, to, count }, ...operators) {
  const publisher = bus.fanout(to).publisher();
  bus.queue(from, { codec: opaque }).consume({ limit: count }).pipe(...operators)
    .subscribe(publisher);
  assert.equal((await publisher.done).published, count);
  return to;
}

async function park({ bus, from, count }) {
  const fail = () => Promise.reject(new Error("out of stock"));
  const deliveries = bus.queue(from, { codec: opaque }).consume({ limit: count });
  await all(deliveries.pipe(handle(fail, { attempts: 1, concurrency: 50 })));
  await until(() => bus.stats().parked === count && bus.stats().subscriptions === 0);
  return `${from}.parked`;
}

function failOnce(message, { attempt }) {
  if (attempt === 1) throw new Error("not yet");
  return message;
}

/** Each takes a stage's messages one way, and gives the name of the queue where they end. */
export const journeys = {
  forwarded: (scene) => relay(scene),
  "retried and forwarded": (scene) =>
    relay(scene, handle(failOnce, { backoff: () => 0, concurrency: 50 })),
  parked: park,
  async unparked(scene) {
    await park(scene);
    assert.equal(await scene.bus.queue(scene.from, { codec: opaque }).unpark(), scene.count);
    return scene.from;
  },
  async "recorded and replayed"({ from, to, count }) {
    await replay(to, await record(from, count));
    return to;
  },
  async "forwarded, parked, unparked, recorded and replayed"(scene) {
    const from = await relay(scene);
    await journeys.unparked({ ...scene, from });
    const to = await boundQueue(scene.other, "last");
    return await journeys["recorded and replayed"]({ ...scene, from, to });
  },
};

/** Headers in which the broker counts deliveries, and Warren notes a failure and an origin. */
const NOTES = /^x-((delivery|acquired)-count|failure-.*|original-(exchange|routing-key))$/;

function comparable(headers = {}) {
  const entries = Object.entries(headers).filter(([name]) => !NOTES.test(name));
  return Object.fromEntries(entries.map(([name, value]) => [name, withoutCapitalL(value)]));
}

/** Checks that `copy` is `sent`, byte for byte, but for the changes that the docs list. */
export function assertCopy(copy, sent) {
  const { expiration, userId, headers: { CC, ...headers } = {}, ...rest } = sent;
  assert.deepEqual({ ...copy, headers: comparable(copy.headers) }, {
    ...copy.messageId !== undefined && { messageId: copy.messageId },
    ...copy.timestamp !== undefined && { timestamp: copy.timestamp },
    ...rest,
    deliveryMode: 2,
    headers: comparable({
      ...headers,
      ...CC && { "x-original-cc": CC },
      ...expiration && { "x-original-expiration": field.string(expiration) },
      ...userId && { "x-original-user-id": field.string(userId) },
    }),
  });
}
