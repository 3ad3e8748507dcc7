// Just enough of an AMQP client to send and read exact property bytes, which amqplib can't.
import { once } from "node:events";
import net from "node:net";
import { url } from "./broker.ts";
import { until } from "./helpers.ts";
import { binary, decodeProperties, encodeProperties, integer, reader, toBytes } from "./wire.ts";
import { longString, shortString } from "./wire.ts";

const [METHOD, HEADER, BODY] = [1, 2, 3];
const [CONNECTION, CHANNEL, BASIC, CONFIRM] = [10, 20, 60, 85];
const FRAME_MAX = 131_072;
const RESERVED = integer(2, 0);

async function* framesOf(socket) {
  let pending = "";
  for await (const chunk of socket) {
    pending += binary(chunk);
    while (pending.length >= 7) {
      const end = 7 + reader(pending.slice(3, 7)).number(4);
      if (pending.length <= end) break;
      yield pending.slice(7, end);
      pending = pending.slice(end + 1);
    }
  }
  throw new Error("The broker closed the connection");
}

/** Logs in as guest. Messages are `{ body, ...properties }`, in the terms of wire.ts. */
export async function wireClient(to = url) {
  const { hostname, port } = new URL(to);
  const socket = net.connect({ host: hostname, port: Number(port), noDelay: true });
  await once(socket, "connect");
  const frames = framesOf(socket);
  const read = async () => reader((await frames.next()).value);
  const write = (type, channel, payload) =>
    socket.write(toBytes(integer(1, type) + integer(2, channel) + longString(payload) + "\xce"));
  const send = (classId, methodId, ...fields) => {
    const payload = [integer(2, classId), integer(2, methodId), ...fields].join("");
    write(METHOD, classId === CONNECTION ? 0 : 1, payload);
  };
  const answer = async () => {
    const input = await read();
    const method = `${input.number(2)}.${input.number(2)}`;
    if (method !== "10.50" && method !== "20.40") return { method, input };
    throw new Error(`The broker refused with ${input.number(2)} ${input.string(1)}`);
  };
  const call = (...method) => (send(...method), answer());

  socket.write("AMQP\0\0\x09\x01");
  await answer();
  const login = [shortString("PLAIN"), longString("\0guest\0guest"), shortString("en_US")];
  await call(CONNECTION, 11, longString(""), ...login); // start-ok
  send(CONNECTION, 31, integer(2, 1), integer(4, FRAME_MAX), integer(2, 0)); // tune-ok
  await call(CONNECTION, 40, shortString("/"), RESERVED); // open
  await call(CHANNEL, 10, shortString("")); // open
  await call(CONFIRM, 10, "\0"); // select

  let published = 0;
  const get = async (queue) => {
    const { method } = await call(BASIC, 70, RESERVED, shortString(queue), "\x01");
    if (method !== "60.71") return undefined;
    const header = await read();
    header.take(4);
    const size = header.number(8);
    let body = "";
    while (body.length < size) body += (await read()).take(size);
    return { body, ...decodeProperties(header.take(FRAME_MAX)) };
  };
  return {
    /** Publishes the messages, each of one frame at most, and waits for their confirms. */
    async publish(exchange, key, messages) {
      let pending = [];
      for (const { body = "", ...properties } of messages) {
        send(BASIC, 40, RESERVED, shortString(exchange), shortString(key), "\0");
        const head = integer(2, BASIC) + RESERVED + integer(8, body.length);
        write(HEADER, 1, head + encodeProperties(properties));
        if (body) write(BODY, 1, body);
        pending.push(++published);
      }
      while (pending.length > 0) {
        const { method, input } = await answer();
        if (method !== "60.80") throw new Error("The broker didn't accept a message");
        const [tag, multiple] = [input.number(8), input.number(1)];
        pending = pending.filter((other) => multiple ? other > tag : other !== tag);
      }
    },
    /** Takes `count` messages out of a queue, and waits for those that aren't there yet. */
    async take(queue, count) {
      const messages = [];
      while (messages.length < count) messages.push(await until(() => get(queue)));
      return messages;
    },
    async [Symbol.asyncDispose]() {
      await call(CONNECTION, 50, integer(2, 200), shortString(""), integer(4, 0)).catch(() => {});
      socket.destroy();
    },
  };
}
