import { Buffer } from "node:buffer";
import { asSent, type Bus, type ParkedMessage } from "../mod.ts";
import { Failure, stopped } from "./exit.ts";
import type { Selection } from "./flags.ts";
import { readFile } from "./input.ts";
import { watchConfirms } from "./progress.ts";
import type { PublisherFlags } from "./publisher_flags.ts";
import { finishFirst } from "./run.ts";
import { note, plural, print, quote } from "./terminal.ts";

/** Whether the flags choose among the parked messages, and don't mean them all. */
export function isNarrowed({ ids, reason }: Selection): boolean {
  return ids.length > 0 || reason !== undefined;
}

export function selects({ ids, reason = "" }: Selection, message: ParkedMessage<unknown>): boolean {
  return (ids.length === 0 || ids.includes(message.id!)) && message.reason.includes(reason);
}

/** Returns or discards parked messages. Words or a file are the body to return one with. */
export async function triage(bus: Bus, flags: PublisherFlags): Promise<void> {
  const { action, selection, limit, text, file } = flags;
  const queue = bus.queue(flags.queue!.name, { codec: asSent });
  const body = file ? await readFile(file) : text === undefined ? undefined : Buffer.from(text);
  const unseen = new Set(selection.ids);
  const where = (message: ParkedMessage<unknown>) => {
    const chosen = selects(selection, message);
    if (chosen) unseen.delete(message.id!);
    return chosen;
  };
  const options = { limit, where: isNarrowed(selection) ? where : undefined, signal: stopped };
  const done = action === "discard"
    ? queue.discard(options)
    : queue.unpark({ ...options, mend: body && (() => body) });
  const count = await finishFirst(watchConfirms(bus, done, flags));

  const messages = plural(count, body ? "mended message" : "message");
  const summary = action === "discard"
    ? `Discarded ${messages} from ${queue.parkedName}`
    : `Returned ${messages} to ${queue.name}`;
  if (stopped.aborted) {
    throw new Failure(`${summary}, and was stopped. Any others are still parked.`);
  }
  note(`${summary}.`);
  if (unseen.size > 0 && count !== limit) {
    const narrowed = selection.reason === undefined ? "" : "that reason and ";
    throw new Failure(`No parked message has ${narrowed}the id ${[...unseen].join(" or ")}.`);
  }
}

export async function purge(bus: Bus, { queue }: PublisherFlags): Promise<void> {
  const count = await bus.queue(queue!.name).purge();
  await print(`Purged ${plural(count, "message")} from ${quote(queue!.name)}.`);
}
