// Publishes its words, a file or each line of its input, or moves messages. See --help.
import { refuseInput } from "./cli/input.ts";
import { publisherFlags } from "./cli/publisher_flags.ts";
import { run } from "./cli/run.ts";
import { move, request, send } from "./cli/send.ts";
import { note, plural } from "./cli/terminal.ts";
import { mustExist, remove, watchCreations } from "./cli/topology.ts";
import { triage } from "./cli/triage.ts";

await run(publisherFlags, async (bus, flags) => {
  const { action, exchange, queue } = flags;
  await refuseInput(flags);
  if (action === "delete") return await remove(bus, flags);
  if (action === "unpark" || action === "discard") return await triage(bus, flags);

  if (exchange && !flags.createsExchange) {
    await mustExist(bus, "exchange", exchange.name, "For a queue type -q, or create it with -t.");
  }
  const target = queue ? bus.queue(queue.name, queue) : bus.exchange(exchange!.name, exchange);
  if (action === "request") return await request(target, flags);

  // Input may never end, so what its first message creates can't wait to be announced.
  const announce = await watchCreations(bus, flags);
  const timer = setInterval(() => bus.stats().published > 0 && announce(), 200);
  try {
    await (action === "from" ? move : send)(bus, target, flags);
  } finally {
    clearInterval(timer);
    await announce();
  }
  const { unrouted } = bus.stats();
  if (unrouted > 0) note(`Nobody received ${plural(unrouted, "message")}: no queue was bound.`);
});
