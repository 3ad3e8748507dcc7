import type { Bus } from "../mod.ts";
import { Failure } from "./exit.ts";
import { stdout } from "./output.ts";

/** Resolves after `ms` with nothing to write. With no connection, silence means nothing: it fails. */
export async function untilIdle(bus: Bus, ms: number): Promise<void> {
  await stdout.idle(ms);
  if (bus.state === "reconnecting") {
    throw new Failure("Timed out with no connection to the broker.");
  }
}

/** Waits for the bind however slow it is, but fails like `untilIdle` if the connection is lost. */
export async function untilBound(bus: Bus, ms: number): Promise<void> {
  const bound = bus.ready().then(() => true);
  while (!await Promise.race([bound, untilIdle(bus, ms)]));
}
