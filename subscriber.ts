// Prints the messages of an exchange, a queue or a stream, or runs a command for each. See --help.
import { asSent, type Bus, type Message, type MessageSource } from "./mod.ts";
import { actions } from "./cli/look.ts";
import { receiverFor } from "./cli/receive.ts";
import { run } from "./cli/run.ts";
import { type SubscriberFlags, subscriberFlags } from "./cli/subscriber_flags.ts";

// run() reads the flags, connects to the broker, and closes the bus afterwards or on Ctrl-C.
await run(subscriberFlags, async (bus, flags) => {
  if (flags.action) return await actions[flags.action](bus, flags);

  const receiver = await receiverFor(bus, flags);
  // A message is acknowledged once its line is written, or its command has succeeded.
  const done = subscribe(bus, flags).pipe(receiver.work).forEach(() => {});
  await receiver.waitFor(done);
});

function subscribe(
  bus: Bus,
  { exchange, queue, stream, bindings, limit, prefetch }: SubscriberFlags,
): MessageSource<Message<Uint8Array>> {
  // This codec can't fail, so no message is parked or skipped for its body.
  const codec = asSent;
  const options = { ...bindings, limit, prefetch };
  if (stream) return bus.stream(stream.name, { codec }).read({ ...options, ...stream });
  // A work queue, whose messages are shared with its other consumers.
  if (!exchange) return bus.queue(queue!.name, { ...queue, codec }).consume(options);

  const source = bus.exchange(exchange.name, { ...exchange, codec });
  // A durable subscription, whose queue keeps the messages while nobody runs.
  if (queue) return source.consume(queue.name, { ...queue, ...options });
  // A copy of whatever is published from now on.
  return source.listen(options);
}
