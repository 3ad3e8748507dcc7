import type { Bus } from "../mod.ts";
import { Failure } from "./exit.ts";
import type { PublisherFlags } from "./publisher_flags.ts";
import { plural, status } from "./terminal.ts";

/** Waits for a publisher, showing its progress, and gives up when the confirms stop coming. */
export async function watchConfirms<T>(
  bus: Bus,
  done: Promise<T>,
  { stdin, timeout }: PublisherFlags,
): Promise<T> {
  const piped = stdin !== undefined;
  const stuck = Promise.withResolvers<never>();
  let [confirmed, progressAt] = [0, Date.now()];
  const timer = setInterval(() => {
    const { published, unconfirmed } = bus.stats();
    if (piped) status(`Sent ${plural(published, "message")}…`);
    if (published > confirmed || unconfirmed === 0) {
      [confirmed, progressAt] = [published, Date.now()];
    } else if (Date.now() - progressAt >= timeout) {
      const message = `No confirm came for ${timeout / 1000} s, while ${bus.state}. ` +
        `${plural(unconfirmed, "message")} may or may not have arrived.`;
      stuck.reject(new Failure(message));
    }
  }, 100);
  try {
    return await Promise.race([done, stuck.promise]);
  } catch (error) {
    if (!piped) throw error;
    const sent = `Sent ${plural(bus.stats().published, "message")}.`;
    throw new Failure(`${(error as Error).message} ${sent}`, { cause: error });
  } finally {
    clearInterval(timer);
  }
}
