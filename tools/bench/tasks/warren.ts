// Warren's other interfaces. Each task ends when its work is done and the bus has closed.
import { z } from "zod";
import { type Bus, connect, handle, handleBatch, json, type Queue } from "../../../mod.ts";
import type { Body } from "../client.ts";
import { bodies, type Run, type Task, type TaskName } from "../workloads.ts";

type Work = (queue: Queue<Body>, bus: Bus, run: Run, receive: (body: Body) => void) => unknown;

const ignore = (): void => {};
const fail = (): never => {
  throw new Error("The dependency is down.");
};

const WORK: Record<TaskName, Work> = {
  handle: (queue, _, { count }, receive) =>
    queue.consume({ limit: count }).pipe(handle((m) => receive(m.body))).forEach(ignore),
  "handle-async": (queue, _, { count }, receive) =>
    queue.consume({ limit: count })
      .pipe(handle(async (m) => receive(await m.body))).forEach(ignore),
  batch: (queue, _, { count }, receive) =>
    queue.consume({ limit: count })
      .pipe(handleBatch((batch) => batch.forEach((m) => receive(m.body)))).forEach(ignore),
  async "for-await"(queue, _, { count }, receive) {
    for await (const m of queue.consume({ limit: count })) {
      receive(m.body);
      m.ack();
    }
  },
  zod: (_, bus, { name, count }, receive) =>
    bus.queue(name, { codec: json(z.object({ n: z.int(), pad: z.string() })) })
      .consume({ limit: count }).pipe(handle((m) => receive(m.body))).forEach(ignore),
  stream: (_, bus, { name, count }, receive) =>
    bus.stream(name, { codec: json<Body>() }).read({ from: "first", limit: count })
      .forEach((m) => receive(m.body)),
  async "publish-each"(queue, _, { count, size }) {
    for (const body of bodies(count, size)) await queue.publish(body);
  },
  move: (queue, bus) => queue.moveTo(bus.queue(`${queue.name}.out`)),
  unpark: (queue) => queue.unpark(),
  parked: async (queue, _bus, _run, receive) =>
    (await queue.parked()).forEach((m) => receive(m.body as Body)),
  park: (queue, _, { count }) =>
    queue.consume({ limit: count }).pipe(handle(fail, { attempts: 1 })).forEach(ignore),
  "retry-later": (queue, _, { count }) =>
    queue.consume({ limit: count }).pipe(handle(fail, { retryLater: [64_000] })).forEach(ignore),
};

export async function prepare(run: Run): Promise<Task> {
  const bus = await connect(run.url);
  bus.events.subscribe();
  const queue = bus.queue(run.name, { codec: json<Body>() });
  return async (receive) => {
    await WORK[run.task!](queue, bus, run, receive);
    await bus.close();
  };
}
