import type { Socket } from "node:net";
import { AMQPClient, type AMQPMessage } from "@cloudamqp/amqp-client";
import {
  type Body,
  type Client,
  countdown,
  oneAtATime,
  properties,
  route,
  sendAll,
  type Target,
  WINDOW,
} from "../client.ts";

export async function open(url: string, prefetch: number = WINDOW): Promise<Client> {
  const connection = new AMQPClient(url);
  await connection.connect();
  // It has no option for this.
  (connection as unknown as { socket: Socket }).socket.setNoDelay(true);
  const out = await connection.channel();
  await out.confirmSelect();

  function send(to: Target, body: Body): Promise<unknown> {
    const [exchange, key] = route(to);
    const { contentType, messageId } = properties();
    const options = { contentType, messageId, timestamp: new Date(), deliveryMode: 2 };
    return out.basicPublish(exchange, key, JSON.stringify(body), options);
  }

  async function subscribe(
    queue: string,
    receive: (body: Body, message: AMQPMessage) => void,
  ): Promise<void> {
    const channel = await connection.channel();
    await channel.prefetch(prefetch);
    await channel.basicConsume(
      queue,
      { noAck: false },
      (m) => receive(JSON.parse(m.bodyToString()!), m),
    );
  }

  const consume: Client["consume"] = (queue, receive) =>
    subscribe(queue, (body, message) => {
      receive(body);
      message.ack();
    });

  return {
    publishAll: (to, bodies) => sendAll(bodies, (body) => send(to, body)),
    publish: (queue, body) => send({ queue }, body),
    consume,
    work(queue, job) {
      const enqueue = oneAtATime();
      return subscribe(queue, (body, message) => {
        enqueue(() => job(body).then(() => message.ack()));
      });
    },
    async listen(exchange, receive) {
      const { name } = await out.queueDeclare("");
      await out.queueBind(name, exchange, "");
      await consume(name, receive);
    },
    async relay(from, to, change, count) {
      const { tick, done } = countdown(count);
      await subscribe(from, async (body, message) => {
        await send({ queue: to }, change(body));
        message.ack();
        tick();
      });
      await done;
    },
    close: () => connection.close(),
  };
}
