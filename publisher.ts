// Publishes its words, a file or each line of its input, or moves messages. See --help.
import { refuseInput } from "./cli/input.ts";
import { publisherFlags } from "./cli/publisher_flags.ts";
import { run } from "./cli/run.ts";
import { move, reporting, request, send } from "./cli/send.ts";
import { checkTarget, remove } from "./cli/topology.ts";
import { purge, triage } from "./cli/triage.ts";

// run() reads the flags, connects to the broker, and closes the bus afterwards or on Ctrl-C.
await run(publisherFlags, async (bus, flags) => {
  const { action, exchange, queue } = flags;
  await refuseInput(flags);
  if (action === "delete") return await remove(bus, flags);
  if (action === "purge") return await purge(bus, flags);
  if (action === "unpark" || action === "discard") return await triage(bus, flags);

  // A work queue, or an exchange. With no flags it is the fanout exchange market_data.
  if (!flags.creates) await checkTarget(bus, flags);
  const target = queue ? bus.queue(queue.name, queue) : bus.exchange(exchange!.name, exchange);

  if (action === "request") await request(target, flags);
  else if (action === "from") await reporting(bus, flags, () => move(bus, target, flags));
  // send() gives each message to target.publisher(), and waits for the broker's confirms.
  else await reporting(bus, flags, () => send(bus, target, flags));
});
