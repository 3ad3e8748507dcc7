import { deliveryCount, type RawMessage } from "../message/raw.ts";

/** From this many earlier deliveries on, a message may be what keeps crashing its consumers. */
const SUSPECT_DELIVERIES = 5;

/**
 * A crash counts a delivery against every message in the process, so one bad message could take all
 * its neighbours to the queue's delivery limit. Messages that have come back often are therefore
 * let in one at a time, and each success raises by one the number that may run together. A message
 * that has used a quarter of the delivery limit always runs alone.
 */
export class PoisonGuard {
  #succeeded = 0;

  /** `deliveryLimit` is the queue's, or Infinity if it has none. */
  constructor(readonly deliveryLimit: number = Infinity) {}

  /** How often this queue has delivered the message before. */
  deliveriesOf(raw: RawMessage): number {
    const count = deliveryCount(raw);
    // This queue would have removed a message past its limit, so that is another queue's count,
    // which a dead letter brings along.
    return count > this.deliveryLimit ? 0 : count;
  }

  /** How many messages may be in the process while this one is. */
  maxInProcessWith(raw: RawMessage): number {
    const count = this.deliveriesOf(raw);
    if (count < Math.max(1, Math.min(SUSPECT_DELIVERIES, this.deliveryLimit - 2))) return Infinity;
    return count >= this.deliveryLimit / 4 ? 1 : 1 + this.#succeeded;
  }

  /** To be called for each message that is finished while suspects are being let in. */
  succeeded(): void {
    this.#succeeded++;
  }
}
