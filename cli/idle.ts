import { setTimeout as sleep } from "node:timers/promises";
import type { Bus } from "../mod.ts";
import { Failure } from "./exit.ts";

/** Resolves after `ms` with no work. With no connection, silence means nothing: it fails. */
export async function untilIdle(bus: Bus, ms: number): Promise<void> {
  for (let busyAt = performance.now(), seen = 0; performance.now() - busyAt < ms;) {
    await sleep(Math.min(ms / 4, 100));
    const { received = seen, unfinished } = bus.health().subscriptions[0] ?? {};
    if (received !== seen || unfinished) [busyAt, seen] = [performance.now(), received];
  }
  if (bus.state === "reconnecting") {
    throw new Failure("Timed out with no connection to the broker.");
  }
}

/** Waits for the bind however slow it is, but fails like `untilIdle` if the connection is lost. */
export async function untilBound(bus: Bus, ms: number): Promise<void> {
  const bound = bus.ready().then(() => true);
  while (!await Promise.race([bound, untilIdle(bus, ms)]));
}
