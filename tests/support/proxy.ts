import { Buffer } from "node:buffer";
import { once } from "node:events";
import net from "node:net";

/** The class and method ids that begin an AMQP method frame's payload. */
const METHODS = {
  "connection.start-ok": [10, 11],
  "connection.open": [10, 40],
  "connection.close": [10, 50],
  "channel.open": [20, 10],
  "channel.close": [20, 40],
  "exchange.declare": [40, 10],
  "queue.declare": [50, 10],
  "queue.bind": [50, 20],
  "basic.qos": [60, 10],
  "basic.consume": [60, 20],
  "basic.cancel": [60, 30],
  "basic.publish": [60, 40],
  "basic.ack": [60, 80],
  "confirm.select": [85, 10],
};

/** Which of a bus's two connections. */
export type Role = "consuming" | "publishing";

/** A loopback TCP proxy in front of a broker's port, which cuts, freezes and delays. */
export interface FaultProxy extends AsyncDisposable {
  readonly url: string;
  readonly connections: number;
  /** Breaks every connection, or those of one role. */
  cut(role?: Role): void;
  /** Breaks the connection that next sends this method, before the broker gets it. */
  cutAt(method: keyof typeof METHODS): Promise<void>;
  /** Breaks every connection and turns new ones away, until `restore`. */
  down(): void;
  /** Passes nothing, on every connection (new ones too) or on those of one role. */
  freeze(role?: Role): void;
  delay(ms: number): void;
  /** Replaces words that the broker sends with others of the same length. */
  reword(from: string, to: string): void;
  restore(): void;
}

interface Link {
  sockets: net.Socket[];
  role?: string;
  end(): void;
}

export async function startProxy(brokerPort: number): Promise<FaultProxy> {
  const links = new Set<Link>();
  let refusing = false;
  let frozen: (link: Link) => boolean = () => false;
  let delay = 0;
  let rewording: [string, string] | undefined;
  let trap: { bytes: Buffer; resolve(): void } | undefined;

  const server = net.createServer({ noDelay: true }, (client) => {
    if (refusing) return client.destroy();
    const broker = net.connect({ host: "127.0.0.1", port: brokerPort, noDelay: true });
    const end = () => {
      links.delete(link);
      client.destroy();
      broker.destroy();
    };
    const link: Link = { sockets: [client, broker], end };
    links.add(link);
    const relay = (from: net.Socket, to: net.Socket) => {
      from.on("error", () => {}).on("close", () => to.destroyed ? end() : later(() => to.end(end)));
      from.on("data", (chunk: Buffer) => {
        if (from === client) {
          link.role ??= /\((consuming|publishing)\)/.exec(chunk.toString("latin1"))?.[1];
          if (trap && chunk.includes(trap.bytes)) {
            trap.resolve();
            trap = undefined;
            return end();
          }
        } else if (rewording) {
          chunk = Buffer.from(chunk.toString("latin1").replaceAll(...rewording), "latin1");
        }
        later(() => to.destroyed || to.write(chunk));
      });
    };
    // Delays never overtake one another, even when the delay is changed.
    let queue: Promise<unknown> = Promise.resolve();
    let queued = 0;
    const later = (action: () => unknown) => {
      if (delay === 0 && queued === 0) return action();
      const due = new Promise((resolve) => setTimeout(resolve, delay));
      queued++;
      queue = queue.then(() => due).then(action).finally(() => queued--);
    };
    relay(client, broker);
    relay(broker, client);
    if (frozen(link)) link.sockets.forEach((socket) => socket.pause());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  const applyFreeze = () => {
    for (const link of links) {
      link.sockets.forEach((socket) => frozen(link) ? socket.pause() : socket.resume());
    }
  };
  const proxy: FaultProxy = {
    url: `amqp://127.0.0.1:${(server.address() as net.AddressInfo).port}`,
    get connections() {
      return links.size;
    },
    cut(role) {
      for (const link of links) if (!role || link.role === role) link.end();
    },
    cutAt(method) {
      const [classId, methodId] = METHODS[method];
      const { promise, resolve } = Promise.withResolvers<void>();
      trap = { bytes: Buffer.from([0, classId, 0, methodId]), resolve };
      return promise;
    },
    down() {
      refusing = true;
      proxy.cut();
    },
    freeze(role) {
      frozen = (link) => !role || link.role === role;
      applyFreeze();
    },
    delay(ms) {
      delay = ms;
    },
    reword(from, to) {
      rewording = [from, to];
    },
    restore() {
      refusing = false;
      delay = 0;
      frozen = () => false;
      applyFreeze();
    },
    async [Symbol.asyncDispose]() {
      proxy.down();
      await new Promise((resolve) => server.close(resolve));
    },
  };
  return proxy;
}
