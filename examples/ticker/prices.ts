import { z } from "zod";
import { type Bus, json } from "@warren/rx";

// The bounds are what a card can show. `listen()` skips a message that is outside them.
const Rate = z.number().min(0.00001).max(1_000_000);

export const Price = z.object({ pair: z.string().trim().min(1).max(32), bid: Rate, ask: Rate })
  .refine(({ bid, ask }) => bid <= ask, "The bid is above the ask");
export type Price = z.infer<typeof Price>;

export function pricesOn(bus: Bus) {
  return bus.fanout("prices", { codec: json(Price) });
}
