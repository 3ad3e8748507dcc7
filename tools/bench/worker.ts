// One run of one workload by one client. Prints its figures as JSON.
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { type Body, type Client, countdown, type Receiver } from "./client.ts";
import { bodies, type Figures, type Run } from "./workloads.ts";

const run: Run = JSON.parse(Deno.args[0]);
const { url, name, count, size, subscribers = 1 } = run;

// Sampled, because the system's own peak includes that of the process which started this one.
let peak = 0;
if (run.kind !== "latency") setInterval(() => peak = Math.max(peak, Deno.memoryUsage().rss), 100);

/** Resolves when each of `count` numbers has arrived, so a lost message hangs the run. */
function tally(): { receive: Receiver; done: Promise<void> } {
  const seen = new Uint8Array(count);
  const { tick, done } = countdown(count);
  return { receive: ({ n }) => void (seen[n]++ === 0 && tick()), done };
}

async function measure(messages: number, work: () => Promise<unknown>): Promise<Figures> {
  const [startedAt, cpuBefore] = [performance.now(), process.cpuUsage()];
  await work();
  const seconds = (performance.now() - startedAt) / 1000;
  const { user, system } = process.cpuUsage(cpuBefore);
  return { seconds, rate: messages / seconds, cpu: (user + system) / messages };
}

function consumeAll(subscribe: (receive: Receiver) => unknown): Promise<Figures> {
  const { receive, done } = tally();
  return measure(count, () => Promise.all([subscribe(receive), done]));
}

async function fanout(client: Client): Promise<Figures> {
  const tallies = Array.from({ length: subscribers }, tally);
  for (const { receive } of tallies) await client.listen(name, receive);
  return await measure(count * subscribers, () =>
    Promise.all([
      client.publishAll({ exchange: name }, bodies(count, size)),
      ...tallies.map(({ done }) => done),
    ]));
}

/** Sends one message each millisecond. The first quarter warms up, and isn't counted. */
async function latency(client: Client): Promise<Figures> {
  const times = new Float64Array(count);
  const { receive, done } = tally();
  await client.consume(name, (body) => {
    times[body.n] = performance.now() - times[body.n];
    receive(body);
  });
  const startedAt = performance.now();
  const confirms = [];
  for (const body of bodies(count, size)) {
    while (performance.now() - startedAt < body.n) await sleep(1);
    times[body.n] = performance.now();
    confirms.push(client.publish(name, body));
  }
  await Promise.all([done, ...confirms]);
  const sorted = times.subarray(count / 4).sort();
  return { p50: sorted[sorted.length >> 1], p99: sorted[Math.floor(sorted.length * 0.99)] };
}

/** What no client could beat: no acknowledgements and no decoding. */
async function ceiling(): Promise<Figures> {
  const connection = await (await import("amqplib")).connect(url, { noDelay: true });
  const channel = await connection.createChannel();
  const { tick, done } = countdown(count);
  const figures = await measure(
    count,
    () => Promise.all([channel.consume(name, tick, { noAck: true }), done]),
  );
  await connection.close();
  return figures;
}

/** Warren with a handler that returns a promise, for `keys` values of `by` if there are any. */
async function asyncHandler(): Promise<Figures> {
  const { connect, handle, json } = await import("../../mod.ts");
  await using bus = await connect(url);
  const { keys } = run;
  const options = keys ? { concurrency: 16, by: ({ body }: { body: Body }) => body.n % keys } : {};
  return await consumeAll((receive) =>
    bus.queue(name, { codec: json<Body>() }).consume()
      .pipe(handle((m) => Promise.resolve(m.body).then(receive), options))
      .subscribe()
  );
}

async function withClient(): Promise<Figures> {
  const client: Client = await (await import(`./clients/${run.client}.ts`)).open(url);
  const change = (body: Body) => ({ ...body, n: -body.n });
  const figures = await {
    consume: () => consumeAll((receive) => client.consume(name, receive)),
    publish: () => measure(count, () => client.publishAll({ queue: name }, bodies(count, size))),
    relay: () => measure(count, () => client.relay(name, `${name}.out`, change, count)),
    fanout: () => fanout(client),
    latency: () => latency(client),
  }[run.kind]();
  await client.close();
  return figures;
}

const figures = await ({ ceiling, warren_async: asyncHandler }[run.client] ?? withClient)();
console.log(
  JSON.stringify({ ...figures, memory: Math.max(peak, Deno.memoryUsage().rss) / 2 ** 20 }),
);
Deno.exit();
