/** How many publishes or requests are under way at once, and a peer's prefetch if none is swept. */
export const WINDOW = 256;

export interface Body {
  n: number;
  pad: string;
}

export type Receiver = (body: Body) => void;

/** A work queue, or a fanout exchange. Both exist before a client is started. */
export type Target = { queue: string } | { exchange: string };

/** The work that every client does: JSON, persistent, with an id, confirmed and acknowledged. */
export interface Client {
  /** Resolves when all are confirmed, with at most `WINDOW` unconfirmed at a time. */
  publishAll(to: Target, bodies: Iterable<Body>): Promise<unknown>;
  publish(queue: string, body: Body): Promise<unknown>;
  consume(queue: string, receive: Receiver): Promise<unknown>;
  /** Does one job at a time, and acknowledges each when it is done. */
  work(queue: string, job: (body: Body) => Promise<void>): Promise<unknown>;
  /** Subscribes with a temporary queue of its own. */
  listen(exchange: string, receive: Receiver): Promise<unknown>;
  /** Passes on `count` messages, acknowledging each once its changed copy is confirmed. */
  relay(from: string, to: string, change: (body: Body) => Body, count: number): Promise<unknown>;
  close(): Promise<unknown>;
}

/** Either end of request and reply, in JSON, with direct reply-to. */
export interface RpcClient {
  /** Answers and acknowledges each request. Resolves when it is consuming. */
  serve(queue: string, answer: (body: Body) => Body): Promise<unknown>;
  request(queue: string, body: Body): Promise<Body>;
  close(): Promise<unknown>;
}

export function route(to: Target): [exchange: string, key: string] {
  return "queue" in to ? ["", to.queue] : [to.exchange, ""];
}

const prefix = `${crypto.randomUUID().slice(-21)}-`;
let count = 0;

/** The properties that Warren sets, made as cheaply as it makes them. */
export function properties(): { contentType: string; messageId: string; timestamp: number } {
  const timestamp = Math.floor(Date.now() / 1000);
  return { contentType: "application/json", messageId: prefix + (++count).toString(36), timestamp };
}

/** Keeps `WINDOW` sends going, for clients whose publish gives a promise. */
export function sendAll(
  bodies: Iterable<Body>,
  send: (body: Body) => Promise<unknown>,
): Promise<unknown> {
  const iterator = bodies[Symbol.iterator]();
  return Promise.all(Array.from({ length: WINDOW }, async () => {
    for (let step; !(step = iterator.next()).done;) await send(step.value);
  }));
}

/** Runs tasks one after another, for clients that call their handler as messages come. */
export function oneAtATime(): (task: () => Promise<unknown>) => void {
  let last: Promise<unknown> = Promise.resolve();
  return (task) => void (last = last.then(task));
}

/** A promise that resolves at the `count`th call of `tick`. */
export function countdown(count: number): { tick(): void; done: Promise<void> } {
  const { promise: done, resolve } = Promise.withResolvers<void>();
  return { tick: () => void (--count === 0 && resolve()), done };
}
