// Prints the messages of an exchange, a queue or a stream, or runs a command for each. See --help.
import type { Observable } from "npm:rxjs@7";
import { handle, type Message } from "./mod.ts";
import { worker } from "./cli/exec.ts";
import { asSent, formatter } from "./cli/formats.ts";
import { untilBound, untilIdle } from "./cli/idle.ts";
import { info, listParked, peek } from "./cli/look.ts";
import { stdout } from "./cli/output.ts";
import { Pipe } from "./cli/pipe.ts";
import { run } from "./cli/run.ts";
import { greet, sumUp } from "./cli/status.ts";
import { subscriberFlags } from "./cli/subscriber_flags.ts";
import { kindOf } from "./cli/terminal.ts";
import { mustExist, remove, unbind, watchCreations } from "./cli/topology.ts";

await run(subscriberFlags, async (bus, flags) => {
  const { action, exchange, queue, stream, bindings, limit, prefetch, idleTimeout, exec } = flags;
  if (action === "unbind") return await unbind(bus, flags, bindings);
  if (action) return await { peek, info, parked: listParked, delete: remove }[action](bus, flags);
  if (stream) await mustExist(bus, "stream", stream.name);

  // A message is acknowledged once its command has succeeded or its line is written, so a slow
  // reader slows the subscription. Lines that are handled at once share a write.
  const pipe = queue && !exec && kindOf(1) === "pipe" ? new Pipe(bus, queue.name) : undefined;
  const format = formatter(flags);
  const print = (message: Message<Uint8Array>) =>
    pipe ? pipe.write(message, format(message)) : stdout.write(format(message));
  const work = exec ? await worker(exec) : print;
  const pace = exec ? {} : { concurrency: prefetch ?? 256, attempts: 1, timeout: Infinity };

  const announce = await watchCreations(bus, flags);
  const options = { ...bindings, limit, prefetch, signal: pipe?.signal };
  const from = exchange && bus.exchange(exchange.name, { ...exchange, codec: asSent });
  const messages: Observable<Message<Uint8Array>> = stream
    ? bus.stream(stream.name, { codec: asSent }).read({ ...options, from: stream.from })
    : !from
    ? bus.queue(queue!.name, { ...queue, codec: asSent }).consume(options)
    : queue
    ? from.consume(queue.name, { ...queue, ...options })
    : from.listen(options);
  let count = 0;
  const done = messages
    .pipe(handle((message, context) => work(message, context).then(() => void count++), pace))
    .forEach(() => {});

  await Promise.race([done, untilBound(bus, idleTimeout)]).finally(announce);
  greet(bus, flags);
  await Promise.race([done, untilIdle(bus, idleTimeout)]);
  await pipe?.check();
  await bus.close();
  sumUp(bus, flags, count);
});
