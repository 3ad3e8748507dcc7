import { connect as connectAmqplib } from "amqplib";
import { connect } from "@warren/rx";
import { startBroker } from "../../tools/broker/mod.ts";

/** The broker of `deno task test`. A test file that is run by itself starts its own. */
export const url = Deno.env.get("WARREN_TEST_URL") ?? (await startBroker()).url;
export const port = Number(new URL(url).port);

/** A name that no other test uses. */
export function unique(name) {
  return `${name}.${crypto.randomUUID().slice(0, 8)}`;
}

/** A bus that keeps its events in `bus.seen`; `bus.saw(type)` gives those of one type. */
export async function open(options = {}, to = url) {
  const bus = await connect(to, options);
  const seen = [];
  bus.events.subscribe((event) => seen.push(event));
  return Object.assign(bus, { seen, saw: (type) => seen.filter((event) => event.type === type) });
}

/** A plain amqplib confirm channel, to play another client. */
export async function otherClient(to = url) {
  const connection = (await connectAmqplib(to, { noDelay: true })).on("error", () => {});
  const channel = (await connection.createConfirmChannel()).on("error", () => {});
  return Object.assign(channel, { [Symbol.asyncDispose]: () => connection.close() });
}
