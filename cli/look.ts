// The subscriber's ways of looking at a queue, which take nothing and create nothing.
import type { Bus } from "../mod.ts";
import { asSent, formatter, parkedFormatter } from "./formats.ts";
import { stdout } from "./output.ts";
import type { SubscriberFlags } from "./subscriber_flags.ts";
import { note, plural, print, quote } from "./terminal.ts";
import { selects } from "./triage.ts";

export async function peek(bus: Bus, flags: SubscriberFlags): Promise<void> {
  const queue = bus.queue(flags.queue!.name, { codec: asSent });
  const messages = await queue.peek({ limit: flags.limit });
  await Promise.all(messages.map(formatter(flags, " [>]")).map((line) => stdout.write(line)));
  note(`Showed ${plural(messages.length, "message")} of ${quote(queue.name)}, and took none.`);
}

export async function info(bus: Bus, { queue, format }: SubscriberFlags): Promise<void> {
  const counts = await bus.queue(queue!.name).info();
  if (format === "json") return await print(JSON.stringify(counts));
  const { messages, consumers, parked } = counts;
  const all = `${messages} waiting, ${plural(consumers, "consumer")}, ${parked} parked`;
  await print(`${queue!.name}: ${all}`);
}

export async function listParked(bus: Bus, flags: SubscriberFlags): Promise<void> {
  const { queue, selection, limit } = flags;
  const narrowed = selection.ids.length > 0 || selection.reason !== undefined;
  const all = await bus.queue(queue!.name, { codec: asSent })
    .parked({ limit: narrowed ? undefined : limit });
  const chosen = all.filter((message) => selects(selection, message)).slice(0, limit);
  await Promise.all(chosen.map(parkedFormatter(flags)).map((line) => stdout.write(line)));
  if (all.length === 0) note(`Nothing is parked for ${queue!.name}.`);
  else if (chosen.length === 0) note(`None of ${plural(all.length, "parked message")} matches.`);
}
