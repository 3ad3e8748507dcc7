import { once } from "node:events";
import { Connection, type Consumer } from "rabbitmq-client";
import {
  type Body,
  type Client,
  countdown,
  properties,
  route,
  sendAll,
  type Target,
  WINDOW,
} from "../client.ts";

export async function open(url: string): Promise<Client> {
  const connection = new Connection({ url: url.replace("//", "//guest:guest@"), noDelay: true });
  await connection.onConnect();
  const publisher = connection.createPublisher({ confirm: true });
  const consumers: Consumer[] = [];

  function send(to: Target, body: Body): Promise<unknown> {
    const [exchange, routingKey] = route(to);
    return publisher.send(
      Object.assign(properties(), { exchange, routingKey, durable: true }),
      body,
    );
  }

  /** It acknowledges when `receive` has returned or resolved. */
  function consume(queue: string, receive: (body: Body) => void | Promise<void>): Promise<unknown> {
    const options = { queue, queueOptions: { passive: true }, qos: { prefetchCount: WINDOW } };
    const consumer = connection.createConsumer(options, (message) => receive(message.body));
    consumers.push(consumer);
    return once(consumer, "ready");
  }

  return {
    publishAll: (to, bodies) => sendAll(bodies, (body) => send(to, body)),
    publish: (queue, body) => send({ queue }, body),
    consume,
    async listen(exchange, receive) {
      const { queue } = await connection.queueDeclare({ exclusive: true });
      await connection.queueBind({ queue, exchange });
      await consume(queue, receive);
    },
    async relay(from, to, change, count) {
      const { tick, done } = countdown(count);
      await consume(from, (body) => send({ queue: to }, change(body)).then(tick));
      await done;
    },
    async close() {
      for (const consumer of consumers) await consumer.close();
      await publisher.close();
      await connection.close();
    },
  };
}
