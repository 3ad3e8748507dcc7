import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import { otherClient, unique } from "./broker.ts";
import { fill, until } from "./helpers.ts";
import { fillForeign } from "./queues.ts";

/** Options for a bus whose handlers never finish, so that closing it is quick. */
export const HASTY = { drainTimeout: 300 };

/** Work that never ends. */
export const forever = () => new Promise(() => {});

export function fail(reason) {
  throw new Error(reason);
}

/** A new queue that holds `values`. It is classic, which is the quickest to create. */
export async function queueOf(bus, values, settings = { type: "classic" }) {
  const queue = bus.queue(unique("work"), settings);
  await fill(queue, values);
  return queue;
}

/** Someone else's quorum queue, which deletes a message after 20 requeues on every version. */
export async function plainQueueOf(bus, values, url) {
  await using other = await otherClient(url);
  const name = unique("plain");
  const args = { "x-queue-type": "quorum", "x-delivery-limit": 20 };
  await fillForeign(other, name, values, { arguments: args });
  return bus.queue(name);
}

/**
 * Subscribes, and keeps the `values`, the `error` and whether the stream has `ended`. After merge(),
 * Warren refuses an observer that has `complete`, so that can be left out.
 */
export function observe(source, { complete = true } = {}) {
  const run = { values: [], error: undefined, ended: false };
  const subscription = source.subscribe({
    next: (value) => run.values.push(value),
    error: (error) => Object.assign(run, { error, ended: true }),
    ...complete && { complete: () => run.ended = true },
  });
  return Object.assign(run, { [Symbol.dispose]: () => subscription.unsubscribe() });
}

/** Takes the bodies that wait in a queue, with a plain amqplib channel. */
export async function drain(channel, queue) {
  const taken = [];
  for (let message; (message = await channel.get(queue, { noAck: true }));) {
    const text = message.content.toString();
    taken.push(message.properties.contentType?.includes("json") ? JSON.parse(text) : text);
  }
  return taken;
}

/**
 * Empties a queue and its parked queue into `{ queued, parked }`, once nothing consumes it. The
 * broker takes deliveries back a moment after their channel has closed, so this goes on until the
 * remains are `enough`, or it is clear that they never will be.
 */
export async function remains(queue, enough, url) {
  await using other = await otherClient(url);
  const found = { queued: [], parked: [] };
  const look = async () => {
    found.queued.push(...await drain(other, queue.name));
    found.parked.push(...await drainParked(queue.name, url));
    return enough(found);
  };
  await until(look, 5000).catch((error) => assert.match(error.message, /^Timed out/));
  return found;
}

/** It has a connection of its own, because asking for a missing queue closes the channel. */
export async function drainParked(queue, url) {
  await using other = await otherClient(url);
  return await drain(other, `${queue}.parked`).catch((error) => {
    if (error.code !== 404) throw error;
    return [];
  });
}

/** Closes the bus, and checks exactly which bodies are still queued and which are parked. */
export async function assertLeft(bus, queue, { queued = [], parked = [] }) {
  await bus.close();
  const inOrder = (found) => ({ queued: found.queued.toSorted(), parked: found.parked.toSorted() });
  const expected = inOrder({ queued, parked });
  const found = await remains(queue, (found) => isDeepStrictEqual(inOrder(found), expected));
  assert.deepEqual(inOrder(found), expected);
}

/** Closes the bus, and checks that each of `bodies` is still queued or is parked. */
export async function assertKept(bus, queue, bodies) {
  await bus.close();
  const lost = ({ queued, parked }) =>
    bodies.filter((body) => !queued.includes(body) && !parked.includes(body));
  const found = await remains(queue, (found) => lost(found).length === 0);
  assert.deepEqual({ lost: lost(found) }, { lost: [] });
  return found;
}

/** Waits until the bus has parked or acknowledged a delivery. */
export function decided(bus) {
  return until(() => bus.stats().parked + bus.stats().acknowledged > 0);
}
