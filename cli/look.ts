// What the subscriber can do in place of subscribing. Looking takes nothing and creates nothing.
import { asSent, type Bus } from "../mod.ts";
import { parkedFormatter, peekFormatter } from "./formats.ts";
import { writeLines } from "./output.ts";
import type { SubscriberFlags } from "./subscriber_flags.ts";
import { note, plural, print, quote } from "./terminal.ts";
import { remove, unbind } from "./topology.ts";
import { isNarrowed, selects } from "./triage.ts";

type Action = (bus: Bus, flags: SubscriberFlags) => Promise<void>;

export const actions: Record<NonNullable<SubscriberFlags["action"]>, Action> = {
  peek,
  info,
  parked: listParked,
  delete: remove,
  unbind: (bus, flags) => unbind(bus, flags, flags.bindings),
};

async function peek(bus: Bus, flags: SubscriberFlags): Promise<void> {
  const queue = bus.queue(flags.queue!.name, { codec: asSent });
  const messages = await queue.peek({ limit: flags.limit, force: flags.force });
  await writeLines(messages.map(peekFormatter(flags)));
  note(`Showed ${plural(messages.length, "message")} of ${quote(queue.name)}, and took none.`);
}

async function info(bus: Bus, { queue, format }: SubscriberFlags): Promise<void> {
  const counts = await bus.queue(queue!.name).info();
  if (format === "json") return await print(JSON.stringify(counts));
  const { messages, consumers, parked } = counts;
  const all = `${messages} waiting, ${plural(consumers, "consumer")}, ${parked} parked`;
  await print(`${queue!.name}: ${all}`);
  note("Unacknowledged messages, which consumers are holding, can't be counted and are left out.");
}

async function listParked(bus: Bus, flags: SubscriberFlags): Promise<void> {
  const { queue, selection, limit } = flags;
  const all = await bus.queue(queue!.name, { codec: asSent })
    .parked({ limit: isNarrowed(selection) ? undefined : limit });
  const chosen = all.filter((message) => selects(selection, message)).slice(0, limit);
  await writeLines(chosen.map(parkedFormatter(flags)));
  if (all.length === 0) note(`Nothing is parked for ${queue!.name}.`);
  else if (chosen.length === 0) note(`None of ${plural(all.length, "parked message")} matches.`);
}
