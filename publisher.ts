// Publishes its words, a file, or each line of its input. See --help.
import { pull } from "./mod.ts";
import { Failure } from "./cli/exit.ts";
import { publisherFlags } from "./cli/publisher_flags.ts";
import { readInput } from "./cli/input.ts";
import { note, plural, print } from "./cli/terminal.ts";
import { watchConfirms } from "./cli/progress.ts";
import { run } from "./cli/run.ts";

await run(publisherFlags, async (bus, flags) => {
  const { exchange, queue, key, headers, contentType, mandatory } = flags;

  if (flags.unpark) {
    const { id, limit } = flags.unpark;
    const where = (message: { id?: string }) => id === undefined || message.id === id;
    const count = await watchConfirms(bus, bus.queue(queue!.name).unpark({ limit, where }), flags);
    if (count === 0 && id !== undefined) throw new Failure(`No parked message has the id ${id}.`);
    return note(`Returned ${plural(count, "message")} to ${queue!.name}.`);
  }

  const target = queue ? bus.queue(queue.name, queue) : bus.exchange(exchange!.name, exchange);
  const input = await readInput(flags);
  const publisher = target.publisher({ key, headers, contentType, mandatory });

  // pull() reads only as fast as the broker confirms, so input of any length takes little memory.
  pull(input.messages, { prefetch: 2048 }).subscribe(publisher);
  const { published, unrouted } = await watchConfirms(bus, publisher.done, flags);

  const summary = `Sent ${plural(published, "message")}`;
  if (input.label !== undefined && published > 0) await print(` [x] Sent ${input.label}`);
  else if (input.ended) note(`${summary}.`);
  else if (flags.stdin === "pipe") note(`${summary}, and stopped before the end of the input.`);
  else throw new Failure(`${summary}, and stopped before the end of the input.`);
  if (unrouted > 0) {
    note(`Nobody received ${plural(unrouted, "message")}: no queue was bound.`);
  }
});
