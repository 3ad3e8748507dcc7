// The publisher's jobs, other than triage.
import { setTimeout as sleep } from "node:timers/promises";
import { asSent, type Bus, type Message, pull, type Target } from "../mod.ts";
import { Failure, stopped } from "./exit.ts";
import { formatter } from "./formats.ts";
import { type Body, readInput } from "./input.ts";
import { stdout } from "./output.ts";
import { watchConfirms } from "./progress.ts";
import type { PublisherFlags } from "./publisher_flags.ts";
import { finishFirst } from "./run.ts";
import { note, plural, print, quote } from "./terminal.ts";
import { watchCreations } from "./topology.ts";

type Bodies = Iterable<Body> | AsyncIterable<Body>;

/** How many keys a replay remembers to have reached a queue. */
const MAX_KEYS = 10_000;

/** Runs `job`, and says what it has created on the broker and how many messages nobody received. */
export async function reporting(
  bus: Bus,
  flags: PublisherFlags,
  job: () => Promise<void>,
): Promise<void> {
  // Input may never end, so what its first message creates can't wait to be announced.
  const announce = await watchCreations(bus, flags);
  const timer = setInterval(() => bus.stats().published > 0 && announce(), 200);
  try {
    await job();
  } finally {
    clearInterval(timer);
    await announce();
  }
  const { unrouted } = bus.stats();
  if (unrouted > 0) note(`Nobody received ${plural(unrouted, "message")}: no queue was bound.`);
}

export async function send(
  bus: Bus,
  target: Target<unknown>,
  flags: PublisherFlags,
): Promise<void> {
  const { key, headers, contentType, mandatory, delay, rate, stdin, timeout } = flags;
  const options = { key, headers, contentType, mandatory, delay };
  const input = await readInput(flags);
  let messages = rate ? paced(input.messages, rate) : input.messages;
  if (flags.format === "json" && flags.exchange && mandatory) {
    messages = tryingEachKey(messages, key, (message) => target.publish(message, options));
  }

  // pull() reads only as fast as the broker confirms, so input of any length takes little memory.
  const publisher = target.publisher(options);
  pull(messages, { prefetch: 2048 }).subscribe(publisher);
  await watchConfirms(bus, publisher.done, { timeout, verb: stdin && "Sent" });

  const { published } = bus.stats();
  const summary = `Sent ${plural(published, "message")}`;
  if (input.label !== undefined && published > 0) await print(` [x] Sent ${input.label}`);
  else if (input.ended) note(`${summary}.`);
  else if (stdin === "pipe") note(`${summary}, and stopped before the end of the input.`);
  else throw new Failure(`${summary}, and stopped before the end of the input.`);
}

/** Sends one request at a time, and prints the body of each reply. */
export async function request(target: Target<unknown>, flags: PublisherFlags): Promise<void> {
  const { key, headers, contentType, timeout, rate = Infinity } = flags;
  const format = formatter({ format: "body" });
  for await (const body of paced((await readInput(flags)).messages, rate)) {
    const options = { key, headers, contentType, timeout, codec: asSent };
    await stdout.write([format(await target.request(body, options))]);
  }
}

export async function move(
  bus: Bus,
  target: Target<unknown>,
  { from, limit, key, mandatory, timeout }: PublisherFlags,
): Promise<void> {
  let total = 0;
  const onProgress = (_moved: number, all: number) => total = all;
  const options = { limit, key, mandatory, onProgress, signal: stopped };
  const moving = bus.queue(from!).moveTo(target, options);
  const watching = { timeout, verb: "Moved", total: () => total } as const;
  const count = await finishFirst(watchConfirms(bus, moving, watching));
  const summary = `Moved ${plural(count, "message")} from ${quote(from!)} to ${quote(target.name)}`;
  if (stopped.aborted && count < total) throw new Failure(`${summary}, and stopped short.`);
  note(`${summary}.`);
}

/** Lets through at most `rate` a second, and holds none back that has been read. */
async function* paced(messages: Bodies, rate: number): AsyncGenerator<Body> {
  let dueAt = 0;
  for await (const message of messages) {
    while (performance.now() < dueAt) await sleep(Math.min(dueAt - performance.now(), 1000));
    // Timers fire late, and high rates can be reached only by making a little of that up.
    dueAt = (dueAt ? Math.max(dueAt, performance.now() - 5) : performance.now()) + 1000 / rate;
    yield message;
  }
}

/**
 * Publishes the first message of each key by itself, and lets the others through. So a replay
 * stops at the first key that no queue takes, and not thousands of messages later.
 */
async function* tryingEachKey(
  messages: Bodies,
  fixed: string | undefined,
  publish: (message: Body) => Promise<unknown>,
): AsyncGenerator<Body> {
  const taken = new Set<string>();
  for await (const message of messages) {
    const key = fixed ?? (message as Message<unknown>).key;
    if (taken.has(key)) yield message;
    else await publish(message);
    if (taken.size < MAX_KEYS) taken.add(key);
  }
}
