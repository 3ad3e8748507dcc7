// Prints the messages of an exchange or a queue. See --help.
import type { Observable } from "rxjs";
import { handle, type Message } from "./mod.ts";
import { asSent, formatter, parkedFormatter } from "./cli/formats.ts";
import { stdout } from "./cli/output.ts";
import { untilBound, untilIdle } from "./cli/idle.ts";
import { run } from "./cli/run.ts";
import { subscriberFlags } from "./cli/subscriber_flags.ts";
import { note } from "./cli/terminal.ts";

await run(subscriberFlags, async (bus, flags) => {
  const { exchange, queue, bindings, limit, prefetch, idleTimeout } = flags;

  if (flags.parked) {
    const parked = await bus.queue(queue!.name, { codec: asSent }).parked({ limit });
    await Promise.all(parked.map(parkedFormatter(flags.format)).map((line) => stdout.write(line)));
    if (parked.length === 0) note(`Nothing is parked for ${queue!.name}.`);
    return;
  }

  const options = { ...bindings, limit, prefetch };
  const from = exchange && bus.exchange(exchange.name, { ...exchange, codec: asSent });
  const messages: Observable<Message<Uint8Array>> = !from
    ? bus.queue(queue!.name, { ...queue, codec: asSent }).consume(options)
    : queue
    ? from.consume(queue.name, { ...queue, ...options })
    : from.listen(options);

  // A message is acknowledged once its line is written, so a slow reader slows the subscription.
  const format = formatter(flags.format, flags.marketData);
  const done = messages
    .pipe(handle((message) => stdout.write(format(message)), { concurrency: prefetch }))
    .forEach(() => {});

  await Promise.race([done, untilBound(bus, idleTimeout)]);
  note(`Waiting for ${flags.marketData ? "market data" : "messages"}. To exit press CTRL+C`);
  await Promise.race([done, untilIdle(bus, idleTimeout)]);
});
