import { Buffer } from "node:buffer";
import { asSent, type Bus, type ParkedMessage } from "../mod.ts";
import { Failure } from "./exit.ts";
import type { Selection } from "./flags.ts";
import { readFile } from "./input.ts";
import { watchConfirms } from "./progress.ts";
import type { PublisherFlags } from "./publisher_flags.ts";
import { note, plural } from "./terminal.ts";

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
  const done = action === "discard"
    ? queue.discard({ limit, where })
    : queue.unpark({ limit, where, mend: body && (() => body) });
  const count = await watchConfirms(bus, done, flags);

  const messages = plural(count, body ? "mended message" : "message");
  if (action === "discard") note(`Discarded ${messages} from ${queue.parkedName}.`);
  else note(`Returned ${messages} to ${queue.name}.`);
  if (unseen.size > 0 && count !== limit) {
    const narrowed = selection.reason === undefined ? "" : "that reason and ";
    throw new Failure(`No parked message has ${narrowed}the id ${[...unseen].join(" or ")}.`);
  }
}
