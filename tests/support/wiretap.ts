import { Buffer } from "node:buffer";
import { once } from "node:events";
import net from "node:net";

const METHODS = {
  "10.11": "connection.start-ok",
  "10.31": "connection.tune-ok",
  "10.70": "connection.update-secret",
  "50.10": "queue.declare",
  "50.20": "queue.bind",
  "50.40": "queue.delete",
  "60.10": "basic.qos",
  "60.20": "basic.consume",
  "60.60": "basic.deliver",
  "60.71": "basic.get-ok",
  "60.80": "basic.ack",
  "60.90": "basic.reject",
  "60.120": "basic.nack",
};

/** Gives a listener for a socket's data, which calls `found` with each method frame. */
function methodReader(skip, found) {
  let unread = Buffer.alloc(0);
  return (chunk) => {
    unread = Buffer.concat([unread, chunk]);
    while (unread.length >= skip + 7) {
      const frame = unread.subarray(skip);
      const end = 7 + frame.readUInt32BE(3);
      if (frame.length <= end) return;
      if (frame[0] === 1) {
        const id = `${frame.readUInt16BE(7)}.${frame.readUInt16BE(9)}`;
        found({ method: METHODS[id] ?? id, fields: frame.subarray(11, end) });
      }
      [unread, skip] = [frame.subarray(end + 1), 0];
    }
  };
}

/**
 * A loopback relay in front of a broker's port, which changes nothing and notes each method that
 * clients have `sent` and `received`, as `{ method, fields, dial }`. `dials` counts connections.
 */
export async function startWiretap(brokerPort) {
  const sockets = new Set();
  const server = net.createServer({ noDelay: true }, (client) => {
    const dial = tap.dials++;
    const broker = net.connect({ host: "127.0.0.1", port: brokerPort, noDelay: true });
    const relay = (from, to, skip, frames) => {
      sockets.add(from);
      from.on("error", () => {}).on("close", () => to.end());
      from.on("data", methodReader(skip, (frame) => frames.push({ ...frame, dial })));
      from.on("data", (chunk) => to.writable && to.write(chunk));
    };
    // A client begins with the protocol's header, of eight bytes.
    relay(client, broker, 8, tap.sent);
    relay(broker, client, 0, tap.received);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const host = `127.0.0.1:${server.address().port}`;
  const tap = {
    host,
    url: `amqp://${host}`,
    dials: 0,
    sent: [],
    received: [],
    sentOf: (method) => tap.sent.filter((frame) => frame.method === method),
    /** How many messages the broker has handed over. */
    get deliveries() {
      return tap.received.filter(({ method }) => /deliver|get-ok/.test(method)).length;
    },
    async [Symbol.asyncDispose]() {
      for (const socket of sockets) socket.destroy();
      await new Promise((resolve) => server.close(resolve));
    },
  };
  return tap;
}
