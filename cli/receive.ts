// What the subscriber does with its messages, and what it says meanwhile.
import type { OperatorFunction } from "npm:rxjs@^7.5.4";
import { type Bus, handle, handleBatch, type Message } from "../mod.ts";
import { worker } from "./exec.ts";
import { formatter } from "./formats.ts";
import { untilBound, untilIdle } from "./idle.ts";
import { stdout } from "./output.ts";
import { Pipe } from "./pipe.ts";
import { greet, sumUp } from "./status.ts";
import type { SubscriberFlags } from "./subscriber_flags.ts";
import { kindOf } from "./terminal.ts";
import { mustExist, watchCreations } from "./topology.ts";

export interface Receiver {
  /** Prints each message, or runs the command for it. */
  work: OperatorFunction<Message<Uint8Array>, void>;
  /** Aborts when the subscription must stop, because the output's reader has gone. */
  signal: AbortSignal | undefined;
  /** Waits for the subscription to end or fall idle, and reports on it. */
  waitFor(done: Promise<void>): Promise<void>;
}

/** Lines that are waiting share a write, up to this many. */
const LINES_PER_WRITE = 256;

export async function receiverFor(bus: Bus, flags: SubscriberFlags): Promise<Receiver> {
  const { queue, stream, exec, idleTimeout, limit = Infinity } = flags;
  if (stream) await mustExist(bus, "stream", stream.name);
  const intoPipe = !exec && kindOf(1) === "pipe";
  if (intoPipe) {
    const depth = queue ? await bus.queue(queue.name).depth().catch(() => 0) : 0;
    stdout.startSlowly(Math.min(limit, depth));
  }
  const pipe = queue && intoPipe ? new Pipe(bus, queue.name) : undefined;
  const format = formatter(flags);
  let count = 0;
  const print = async (messages: Message<Uint8Array>[]) => {
    const lines = messages.map(format);
    await (pipe ? pipe.write(messages, lines) : stdout.write(lines));
    count += messages.length;
  };
  const execute = exec && await worker(exec);
  const announce = await watchCreations(bus, flags);
  return {
    work: execute
      ? handle((message, context) => execute(message, context).then(() => void count++))
      : handleBatch(print, { size: LINES_PER_WRITE, within: 0, attempts: 1, timeout: Infinity }),
    signal: pipe?.signal,
    async waitFor(done) {
      await Promise.race([done, untilBound(bus, idleTimeout)]).finally(announce);
      greet(bus, flags);
      await Promise.race([done, untilIdle(bus, idleTimeout)]);
      await pipe?.check();
      await bus.close();
      sumUp(bus, flags, count);
    },
  };
}
