import { replyText } from "../amqp/refusals.ts";
import { quote } from "../support/errors.ts";
import type { Report } from "../support/events.ts";

/** What has become of a subscription's messages. */
export interface Counts {
  /** Messages that subscriptions took. */
  received: number;
  /** Deliveries acknowledged as done. */
  acknowledged: number;
  /** Deliveries that an operator or `requeue()` put back, or that `retryLater` postponed. */
  requeued: number;
  /** Deliveries parked, or given to a dead-letter exchange. */
  parked: number;
  /** Messages that `listen` or `read` couldn't decode. */
  skipped: number;
}

export function noCounts(): Counts {
  return { received: 0, acknowledged: 0, requeued: 0, parked: 0, skipped: 0 };
}

/** Counts one subscription's messages, and reports its events. */
export class SubscriptionReporter {
  #counts = noCounts();
  /** When the subscription was last known to have missed nothing. A `gap` starts here. */
  #upToDateAt = new Date();

  /** `name` is that of its queue, or of the exchange if the queue is temporary. */
  constructor(readonly name: string, readonly exchange: string, readonly report: Report) {}

  get counts(): Readonly<Counts> {
    return this.#counts;
  }

  count(what: keyof Counts): void {
    this.#counts[what]++;
  }

  noteUpToDate(at: Date): void {
    this.#upToDateAt = at;
  }

  reportGap(cause: string): void {
    const { exchange } = this;
    const [from, to] = [this.#upToDateAt, new Date()];
    this.#upToDateAt = to;
    const message = `Messages sent to ${quote(exchange)} from ${from.toISOString()} to ` +
      `${to.toISOString()} may have been missed: ${cause}.`;
    this.report({ type: "gap", exchange, from, to, message });
  }

  reportStall(cause: string): void {
    this.report({ type: "stalled", queue: this.name, message: `On ${quote(this.name)}, ${cause}` });
  }

  reportInterruption(error: unknown): void {
    const message = `The subscription to ${quote(this.name)} was interrupted, and will resume: ` +
      replyText(error);
    this.report({ type: "interrupted", source: this.name, error, message });
  }
}
