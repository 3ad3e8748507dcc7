// The same tasks in amqplib. Each ends when its work is done and the connection has closed.
import { Buffer } from "node:buffer";
import { connect, type Message, type Options } from "amqplib";
import { z } from "zod";
import { type Body, countdown, properties } from "../client.ts";
import { acknowledger, PREFETCH } from "../clients/expert.ts";
import { bodies, type Run, type Task, type TaskName } from "../workloads.ts";

const parse = (message: Message): Body => JSON.parse(message.content.toString());

export async function prepare({ url, name, count, size, task }: Run): Promise<Task> {
  const connection = await connect(url, { noDelay: true });
  const out = await connection.createConfirmChannel();

  /** Consumes `count` messages. `work` calls `done` for each, in order, when it may be acknowledged. */
  async function consume(
    queue: string,
    work: (message: Message, done: (message: Message) => void) => void,
    args?: object,
  ): Promise<void> {
    const channel = await connection.createChannel();
    const [ack, left] = [acknowledger(channel), countdown(count)];
    const done = (message: Message) => (ack(message), left.tick());
    let taken = 0;
    await channel.prefetch(PREFETCH);
    await channel.consume(queue, (m) => taken++ < count && work(m!, done), { arguments: args });
    await left.done;
    ack.flush();
    await channel.close();
  }

  /** Copies each message, and acknowledges it after the confirm. */
  const copy = (from: string, exchange: string, key: string, headers: (m: Message) => object) =>
    consume(from, (m, done) => {
      const options = { ...m.properties, headers: headers(m) } as Options.Publish;
      out.publish(exchange, key, m.content, options, (error) => {
        if (error) throw error;
        done(m);
      });
    });
  const failure = (message: Message) => {
    parse(message);
    const error = new Error("The dependency is down.");
    return { "x-failure-reason": error.message, "x-failure-stack": error.stack };
  };
  const same = (message: Message) => message.properties.headers ?? {};

  return async (receive) => {
    const each = (read = parse, args?: object) =>
      consume(name, (m, done) => (receive(read(m)), done(m)), args);
    const eachAsync = () =>
      consume(name, async (m, done) => {
        receive(await parse(m));
        done(m);
      });
    const schema = z.object({ n: z.int(), pad: z.string() });
    const work: Record<TaskName, () => Promise<unknown>> = {
      handle: each,
      "handle-async": eachAsync,
      batch: each,
      "for-await": each,
      zod: () => each((m) => schema.parse(parse(m))),
      stream: () => each(parse, { "x-stream-offset": "first" }),
      async "publish-each"() {
        for (const body of bodies(count, size)) {
          const options = Object.assign(properties(), { persistent: true });
          out.sendToQueue(name, Buffer.from(JSON.stringify(body)), options);
          await out.waitForConfirms();
        }
      },
      move: () => copy(name, "", `${name}.out`, same),
      unpark: () => copy(`${name}.parked`, "", name, same),
      // To look without using up deliveries, it too must copy each message to the back.
      parked: () =>
        copy(`${name}.parked`, "", `${name}.parked`, (m) => (receive(parse(m)), same(m))),
      park: () => copy(name, "", `${name}.parked`, failure),
      // One waiting queue stands in for Warren's ladder.
      "retry-later": () => copy(name, "", `${name}.out`, (m) => (failure(m), { "x-round": 1 })),
    };
    await work[task!]();
    await connection.close();
  };
}
