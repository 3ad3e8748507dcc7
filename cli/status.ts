// What the subscriber says as it starts and ends. On `market_data` it says what the tutorials do.
import type { Bus } from "../mod.ts";
import type { SubscriberFlags } from "./subscriber_flags.ts";
import { note, plural, quote } from "./terminal.ts";
import { announceBinding } from "./topology.ts";

export function greet(bus: Bus, flags: SubscriberFlags): void {
  const { exchange, queue, bindings, tutorial, marketData } = flags;
  const { hostname, port } = bus.server;
  const host = hostname.includes(":") ? `[${hostname}]` : hostname;
  if (exchange && queue) announceBinding(flags, bindings);
  if (!tutorial) note(`Connected to ${host}:${port}. ${source(flags)}`);
  note(`Waiting for ${marketData ? "market data" : "messages"}. To exit press CTRL+C`);
}

function source({ exchange, queue, stream, exec }: SubscriberFlags): string {
  if (stream) return `Reading stream ${quote(stream.name)}, which keeps its messages.`;
  if (!queue) return `Listening to exchange ${quote(exchange!.name)}, which takes nothing away.`;
  const when = exec ? "its command succeeds" : "it is printed (--peek only looks)";
  return `Removing each message from queue ${quote(queue.name)} once ${when}.`;
}

export function sumUp(bus: Bus, { queue, tutorial }: SubscriberFlags, count: number): void {
  const { parked } = bus.stats();
  if (queue) {
    const failures = parked > 0 ? `, and parked ${parked}` : "";
    note(`Removed ${plural(count, "message")} from ${quote(queue.name)}${failures}.`);
  } else if (!tutorial) note(`Received ${plural(count, "message")}.`);
}
