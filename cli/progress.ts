import type { Bus } from "../mod.ts";
import { Failure } from "./exit.ts";
import { plural, status } from "./terminal.ts";

interface Watching {
  /** How long to wait for a confirm. */
  timeout: number;
  /** Set if there are many messages, so that a failure must tell how many were sent. */
  verb?: "Sent" | "Moved";
  /** How many there are in all, once that is known. */
  total?(): number;
}

/** Waits for a publisher, showing its progress, and gives up when the confirms stop coming. */
export async function watchConfirms<T>(
  bus: Bus,
  done: Promise<T>,
  { timeout, verb, total }: Watching,
): Promise<T> {
  const stuck = Promise.withResolvers<never>();
  let [before, progressAt] = [bus.stats(), performance.now()];
  const timer = setInterval(() => {
    const now = bus.stats();
    const { published, unconfirmed } = now;
    const count = total?.() ? `${published} of ${total()}` : plural(published, "message");
    if (verb) status(`${verb} ${count}…`);
    // Copies of parked messages don't count as published, so they show only by leaving the buffer.
    if (published > before.published || unconfirmed < before.unconfirmed || unconfirmed === 0) {
      progressAt = performance.now();
    } else if (performance.now() - progressAt >= timeout) {
      const message = `No confirm came for ${timeout / 1000} s, while ${bus.state}. ` +
        `${plural(unconfirmed, "message")} may or may not have arrived.`;
      stuck.reject(new Failure(message));
    }
    before = now;
  }, 100);
  try {
    return await Promise.race([done, stuck.promise]);
  } catch (error) {
    if (!verb) throw error;
    const sent = `${verb} ${plural(bus.stats().published, "message")}.`;
    throw new Failure(`${(error as Error).message} ${sent}`, { cause: error });
  } finally {
    clearInterval(timer);
  }
}
