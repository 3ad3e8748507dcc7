// The publisher's jobs, other than triage.
import type { Observable } from "npm:rxjs@^7.5.4";
import { asSent, type Bus, handle, type Message, pull, type Target, where } from "../mod.ts";
import { Failure, stopped } from "./exit.ts";
import { formatter } from "./formats.ts";
import { type Body, readInput } from "./input.ts";
import { writeLines } from "./output.ts";
import { watchConfirms } from "./progress.ts";
import type { PublisherFlags } from "./publisher_flags.ts";
import { finishFirst } from "./run.ts";
import { note, plural, print, quote } from "./terminal.ts";
import { watchCreations } from "./topology.ts";

/** How many lines are read ahead of the broker's confirms. */
const READ_AHEAD = 2048;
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
  // pull() reads only as fast as the broker confirms, so input of any length takes little memory.
  let messages = pull(input.messages, {
    prefetch: Math.ceil(Math.min(rate ?? Infinity, READ_AHEAD)),
  });
  if (rate) messages = messages.pipe(handle((message) => message, { rate }));
  if (flags.format === "json" && flags.exchange && mandatory) {
    messages = tryingEachKey(messages, key, (message) => target.publish(message, options));
  }
  const publisher = target.publisher(options);
  messages.subscribe(publisher);
  await watchConfirms(bus, publisher.done, { timeout, verb: stdin ? "Sent" : undefined });

  const { published } = bus.stats();
  const summary = `Sent ${plural(published, "message")}`;
  if (input.label !== undefined && published > 0) return await print(` [x] Sent ${input.label}`);
  // Ctrl-C also ends the program that writes the input, so even its end may have come too soon.
  if (stopped.aborted) throw new Failure(`${summary}, and stopped before the end of the input.`);
  note(`${summary}.`);
}

/** Sends one request at a time, and prints the body of each reply. */
export async function request(target: Target<unknown>, flags: PublisherFlags): Promise<void> {
  const { key, headers, contentType, timeout, rate } = flags;
  const options = { key, headers, contentType, timeout, codec: asSent };
  const format = formatter({ format: "body" });
  await pull((await readInput(flags)).messages, { prefetch: 1 })
    .pipe(
      handle(async (body) => writeLines([format(await target.request(body, options))]), { rate }),
    )
    .forEach(() => {});
  if (flags.stdin && stopped.aborted) throw new Failure("Stopped before the end of the input.");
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

/**
 * Publishes the first message of each key by itself, and lets the others through. So a replay
 * stops at the first key that no queue takes, and not thousands of messages later.
 */
function tryingEachKey(
  messages: Observable<Body>,
  fixed: string | undefined,
  publish: (message: Body) => Promise<unknown>,
): Observable<Body> {
  const taken = new Set<string>();
  const tryKey = (message: Body) => {
    const key = fixed ?? (message as Message<unknown>).key;
    if (taken.has(key)) return message;
    if (taken.size < MAX_KEYS) taken.add(key);
    return publish(message).then(() => undefined);
  };
  return messages.pipe(handle(tryKey), where((unsent) => unsent !== undefined));
}
