import { z } from "zod";
import { type Bus, json } from "@warren/rx";

export const Price = z.object({ pair: z.string(), bid: z.number(), ask: z.number() });
export type Price = z.infer<typeof Price>;

export function pricesOn(bus: Bus) {
  return bus.fanout("prices", { codec: json(Price) });
}
