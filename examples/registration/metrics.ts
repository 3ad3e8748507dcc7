import type { Bus, SubscriptionHealth } from "@warren/rx";

/** Figures in Prometheus's text format, for a bus whose subscriptions are all durable. */
export async function metrics(bus: Bus): Promise<string> {
  const { ok, subscriptions } = bus.health();
  const lines = [`warren_ok ${Number(ok)}`, `warren_published_total ${bus.stats().published}`];

  for (const [name, group] of Map.groupBy(subscriptions, (it) => it.name)) {
    const label = `{name="${name.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"}`;
    const sum = (figure: (it: SubscriptionHealth) => number) =>
      group.reduce((total, it) => total + figure(it), 0);
    lines.push(`warren_acknowledged_total${label} ${sum((it) => it.acknowledged)}`);
    lines.push(`warren_stalled${label} ${sum((it) => Number(it.state === "stalled"))}`);

    // The broker parks messages too, so only it can count them. During an outage info() would wait.
    if (!ok) continue;
    const { parked } = await bus.queue(name).info();
    lines.push(`warren_parked_messages${label} ${parked}`);
  }
  return `${lines.join("\n")}\n`;
}
