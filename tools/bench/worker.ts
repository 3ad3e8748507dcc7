// One run of one workload by one client. Prints its figures as JSON.
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import {
  type Body,
  type Client,
  countdown,
  type Receiver,
  type RpcClient,
  sendAll,
} from "./client.ts";
import { bodies, type Figures, type Run, type Task } from "./workloads.ts";

/** Sends a request, and checks its reply. */
type Ask = (body: Body) => Promise<void>;

const run: Run = JSON.parse(Deno.args[0]);
const { url, name, count, size, subscribers = 1 } = run;

// Sampled, because the system's own peak includes that of the process which started this one.
let peak = 0;
if (run.kind !== "latency" && run.kind !== "request") {
  setInterval(() => peak = Math.max(peak, Deno.memoryUsage().rss), 100);
}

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

/** The first quarter warms up, and isn't counted. */
function percentiles(times: Float64Array): Figures {
  const sorted = times.subarray(times.length >> 2).sort();
  return { p50: sorted[sorted.length >> 1], p99: sorted[Math.floor(sorted.length * 0.99)] };
}

/** Sends one message each millisecond. */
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
  return percentiles(times);
}

/** Each worker has a connection of its own. All subscribe at once, to a queue that is full. */
async function shareJobs(first: Client): Promise<Figures> {
  const { workers, duration } = run.jobs!;
  const others = await Promise.all(Array.from({ length: workers - 1 }, open));
  const figures = await consumeAll((receive) => {
    const job = (body: Body) => sleep(duration, body).then(receive);
    return Promise.all([first, ...others].map((worker) => worker.work(name, job)));
  });
  await Promise.all(others.map((worker) => worker.close()));
  return figures;
}

/** The caller and the responder are the same library, each on a connection of its own. */
async function withRpc(work: (ask: Ask) => Promise<Figures>): Promise<Figures> {
  const { openRpc } = await import(`./clients/${run.client}.ts`);
  const [caller, responder]: RpcClient[] = [await openRpc(url), await openRpc(url)];
  await responder.serve(name, (body) => ({ ...body, n: body.n + 1 }));
  const ask: Ask = async (body) => {
    const { n } = await caller.request(name, body);
    if (n !== body.n + 1) throw new Error(`Request ${body.n} got the reply to ${n - 1}.`);
  };
  // The first request opens the channel for replies.
  await ask({ n: 0, pad: "" });
  const figures = await work(ask);
  await Promise.all([caller.close(), responder.close()]);
  return figures;
}

async function askInTurn(ask: Ask): Promise<Figures> {
  const times = new Float64Array(count);
  for (const body of bodies(count, size)) {
    const startedAt = performance.now();
    await ask(body);
    times[body.n] = performance.now() - startedAt;
  }
  return percentiles(times);
}

/** A task that reads bodies must read each one. The others are checked by the depth of a queue. */
async function doTask(): Promise<Figures> {
  const task: Task = await (await import(`./tasks/${run.client}.ts`)).prepare(run);
  const seen = new Uint8Array(count);
  const figures = await measure(count, () => task(({ n }) => seen[n] = 1));
  if (seen.includes(1) && seen.includes(0)) {
    throw new Error(`Message ${seen.indexOf(0)} is missing.`);
  }
  return figures;
}

/** Warren with a handler that returns a promise, for `keys` values of `by`. */
async function asyncHandler(): Promise<Figures> {
  const { connect, handle, json } = await import("../../mod.ts");
  await using bus = await connect(url);
  const { keys } = run;
  const options = { concurrency: 16, by: ({ body }: { body: Body }) => body.n % keys! };
  return await consumeAll((receive) =>
    bus.queue(name, { codec: json<Body>() }).consume()
      .pipe(handle((m) => Promise.resolve(m.body).then(receive), options))
      .subscribe()
  );
}

async function open(): Promise<Client> {
  return (await import(`./clients/${run.client}.ts`)).open(url, run.prefetch);
}

async function withClient(): Promise<Figures> {
  if (run.kind === "request") return withRpc(askInTurn);
  if (run.kind === "requests") {
    return withRpc((ask) => measure(count, () => sendAll(bodies(count, size), ask)));
  }
  const client = await open();
  const change = (body: Body) => ({ ...body, n: -body.n });
  const figures = await {
    consume: () => consumeAll((receive) => client.consume(name, receive)),
    publish: () => measure(count, () => client.publishAll({ queue: name }, bodies(count, size))),
    relay: () => measure(count, () => client.relay(name, `${name}.out`, change, count)),
    fanout: () => fanout(client),
    latency: () => latency(client),
    jobs: () => shareJobs(client),
  }[run.kind as "consume"]();
  await client.close();
  return figures;
}

const figures = await (run.task ? doTask : run.keys ? asyncHandler : withClient)();
console.log(
  JSON.stringify({ ...figures, memory: Math.max(peak, Deno.memoryUsage().rss) / 2 ** 20 }),
);
Deno.exit();
