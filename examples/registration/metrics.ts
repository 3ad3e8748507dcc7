import type { Bus, SubscriptionHealth } from "@warren/rx";

/** The bus's figures in Prometheus's text format. Subscriptions that share a name are added up. */
export function metrics(bus: Bus): string {
  const { ok, subscriptions } = bus.health();
  const label = (name: string) => name.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n");
  const series = (metric: string, figure: (it: SubscriptionHealth) => number) =>
    [...Map.groupBy(subscriptions, (it) => it.name)].map(([name, group]) =>
      `${metric}{name="${label(name)}"} ${group.reduce((sum, it) => sum + figure(it), 0)}\n`
    ).join("");
  return `warren_ok ${Number(ok)}\nwarren_published_total ${bus.stats().published}\n` +
    series("warren_acknowledged_total", (it) => it.acknowledged) +
    series("warren_parked_total", (it) => it.parked) +
    series("warren_stalled", (it) => Number(it.state === "stalled"));
}
