import { once } from "node:events";
import { Connection, type Consumer, type ConsumerProps } from "rabbitmq-client";
import {
  type Body,
  type Client,
  countdown,
  properties,
  route,
  type RpcClient,
  sendAll,
  type Target,
  WINDOW,
} from "../client.ts";

async function connect(url: string): Promise<Connection> {
  const connection = new Connection({ url: url.replace("//", "//guest:guest@"), noDelay: true });
  await connection.onConnect();
  return connection;
}

function consumerOptions(queue: string, prefetchCount: number): ConsumerProps {
  return { queue, queueOptions: { passive: true }, qos: { prefetchCount } };
}

export async function open(url: string, prefetch: number = WINDOW): Promise<Client> {
  const connection = await connect(url);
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
  function consume(
    queue: string,
    receive: (body: Body) => void | Promise<void>,
    concurrency?: number,
  ): Promise<unknown> {
    const options = { ...consumerOptions(queue, prefetch), concurrency };
    const consumer = connection.createConsumer(options, (message) => receive(message.body));
    consumers.push(consumer);
    return once(consumer, "ready");
  }

  return {
    publishAll: (to, bodies) => sendAll(bodies, (body) => send(to, body)),
    publish: (queue, body) => send({ queue }, body),
    consume,
    work: (queue, job) => consume(queue, job, 1),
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

export async function openRpc(url: string): Promise<RpcClient> {
  const connection = await connect(url);
  // With `confirm` it waits for a reply only after the confirm, and would miss one that came first.
  const caller = connection.createRPCClient();
  let responder: Consumer | undefined;
  return {
    serve(queue, answer) {
      responder = connection.createConsumer(
        consumerOptions(queue, WINDOW),
        (message, reply) => reply(answer(message.body), properties()),
      );
      return once(responder, "ready");
    },
    async request(routingKey, body) {
      return (await caller.send(Object.assign(properties(), { routingKey }), body)).body;
    },
    async close() {
      await responder?.close();
      await caller.close();
      await connection.close();
    },
  };
}
