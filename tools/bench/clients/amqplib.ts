import { Buffer } from "node:buffer";
import { type Channel, connect, type Message } from "amqplib";
import {
  type Body,
  type Client,
  countdown,
  oneAtATime,
  properties,
  route,
  type Target,
  WINDOW,
} from "../client.ts";

/** How the client acknowledges, and how many publishes it has under way. */
interface Style {
  acknowledger(channel: Channel): ((message: Message) => void) & { flush?(): void };
  unconfirmed: number;
}

const PLAIN: Style = { acknowledger: (channel) => (m) => channel.ack(m), unconfirmed: WINDOW };

export async function open(
  url: string,
  prefetch: number = WINDOW,
  { acknowledger, unconfirmed }: Style = PLAIN,
): Promise<Client> {
  const connection = await connect(url, { noDelay: true });
  const out = await connection.createConfirmChannel();
  const channels: { close(): Promise<void> }[] = [out];

  function send(to: Target, body: Body, confirmed: () => void): void {
    const [exchange, key] = route(to);
    const options = Object.assign(properties(), { persistent: true });
    out.publish(exchange, key, Buffer.from(JSON.stringify(body)), options, (error) => {
      if (error) throw error;
      confirmed();
    });
  }

  async function subscribe(
    queue: string,
    receive: (body: Body, message: Message, ack: (message: Message) => void) => void,
  ): Promise<void> {
    const channel = await connection.createChannel();
    const ack = acknowledger(channel);
    channels.push({ close: () => (ack.flush?.(), channel.close()) });
    await channel.prefetch(prefetch);
    await channel.consume(queue, (m) => receive(JSON.parse(m!.content.toString()), m!, ack));
  }

  const consume: Client["consume"] = (queue, receive) =>
    subscribe(queue, (body, message, ack) => {
      receive(body);
      ack(message);
    });

  return {
    publishAll(to, bodies) {
      const iterator = bodies[Symbol.iterator]();
      const { tick, done } = countdown(unconfirmed);
      const next = () => {
        const step = iterator.next();
        if (step.done) tick();
        else send(to, step.value, next);
      };
      for (let i = 0; i < unconfirmed; i++) next();
      return done;
    },
    publish: (queue, body) => new Promise<void>((resolve) => send({ queue }, body, resolve)),
    consume,
    work(queue, job) {
      const enqueue = oneAtATime();
      return subscribe(queue, (body, message, ack) => {
        enqueue(() => job(body).then(() => ack(message)));
      });
    },
    async listen(exchange, receive) {
      const { queue } = await out.assertQueue("", { exclusive: true, durable: false });
      await out.bindQueue(queue, exchange, "");
      await consume(queue, receive);
    },
    async relay(from, to, change, count) {
      const { tick, done } = countdown(count);
      await subscribe(from, (body, message, ack) =>
        send({ queue: to }, change(body), () => {
          ack(message);
          tick();
        }));
      await done;
    },
    async close() {
      for (const channel of channels) await channel.close();
      await connection.close();
    },
  };
}
