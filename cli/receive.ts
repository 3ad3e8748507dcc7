// What the subscriber does with its messages, and what it says meanwhile.
import type { OperatorFunction } from "npm:rxjs@^7.5.4";
import { type Bus, handle, handleBatch, type Message } from "../mod.ts";
import { worker } from "./exec.ts";
import { Failure } from "./exit.ts";
import { formatter } from "./formats.ts";
import { untilBound, untilIdle } from "./idle.ts";
import { writeLines } from "./output.ts";
import { greet, sumUp } from "./status.ts";
import type { SubscriberFlags } from "./subscriber_flags.ts";
import { plural, quote } from "./terminal.ts";
import { mustExist, watchCreations } from "./topology.ts";

export interface Output {
  /** Prints each message, or runs the command for it. */
  work: OperatorFunction<Message<Uint8Array>, void>;
  /** Waits for the subscription to end or fall idle, and reports on it. */
  waitFor(done: Promise<void>): Promise<void>;
}

/** Lines that are waiting share a write, up to this many. */
const LINES_PER_WRITE = 256;

export async function receiverFor(bus: Bus, flags: SubscriberFlags): Promise<Output> {
  const { queue, stream, exec, idleTimeout } = flags;
  if (stream) await mustExist(bus, "stream", stream.name);
  const format = formatter(flags);
  let [count, writeFailed] = [0, false];
  const print = async (messages: Message<Uint8Array>[]) => {
    await writeLines(messages.map(format)).catch((error) => {
      writeFailed = true;
      throw error;
    });
    count += messages.length;
  };
  const execute = exec && await worker(exec);
  const announce = await watchCreations(bus, flags);
  return {
    work: execute
      ? handle((message, context) => execute(message, context).then(() => void count++))
      : handleBatch(print, { size: LINES_PER_WRITE, within: 0, attempts: 1, timeout: Infinity }),
    async waitFor(done) {
      await Promise.race([done, untilBound(bus, idleTimeout)]).finally(announce);
      greet(bus, flags);
      await Promise.race([done, untilIdle(bus, idleTimeout)]);
      await bus.close();
      if (queue && writeFailed) {
        throw new Failure(
          `The reader went away. Removed ${plural(count, "message")} from ${quote(queue.name)}, ` +
            "and it may not have read them all. The rest are still there.",
        );
      }
      sumUp(bus, flags, count);
    },
  };
}
