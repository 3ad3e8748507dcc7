import { Buffer } from "node:buffer";
import { handle } from "@warren/rx";
import { otherClient } from "./broker.ts";
import { all, fill, until } from "./helpers.ts";

export const QUORUM = { arguments: { "x-queue-type": "quorum" } };

/** Publishes `values` and parks each, in order, for the reason that `why` gives. */
export async function fillParked(bus, queue, values, why = (body) => `no ${body}`) {
  const before = bus.stats();
  await fill(queue, values);
  await all(queue.consume({ limit: values.length }).pipe(handle((m) => m.park(why(m.body)))));
  await until(() => bus.stats().parked === before.parked + values.length);
  await until(() => bus.stats().subscriptions === before.subscriptions);
}

/** Has another client declare a queue and send it `values` as JSON. */
export async function fillForeign(other, name, values, options) {
  await other.assertQueue(name, options);
  for (const value of values) {
    const content = Buffer.from(JSON.stringify(value));
    other.sendToQueue(name, content, { contentType: "application/json", persistent: true });
  }
  await other.waitForConfirms();
}

/** Has another client empty a queue, and gives the JSON bodies that were waiting in it. */
export async function drain(other, name) {
  const values = [];
  for (let message; (message = await other.get(name));) {
    values.push(JSON.parse(message.content.toString()));
    other.ack(message);
  }
  return values;
}

/** Whether another client finds this `kind`, "Queue" or "Exchange", on the broker. */
export async function isOnBroker(kind, name, url) {
  await using other = await otherClient(url);
  return await other[`check${kind}`](name)
    .then(() => true, (error) => error.code === 404 ? false : Promise.reject(error));
}
