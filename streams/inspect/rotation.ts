// Puts fetched messages back without requeueing them, which a quorum queue would count as a delivery.
// Each is copied to the back of its queue, and acknowledged once the copy is confirmed. When the whole
// queue has been through that, its order is as it was.
import { exists, notFound } from "../amqp/topology.ts";
import { rotatedCopy, sendCopy } from "../publish/copy.ts";
import type { Outbox } from "../publish/outbox.ts";
import { toQueue } from "../publish/outgoing.ts";
import { hasCode } from "../support/errors.ts";
import type { QueueReader } from "./reader.ts";

export class Rotation {
  #hasBegun = false;
  /** Whether a copy could overtake messages that are yet to be fetched, by its priority. */
  #copiesMayOvertake: boolean;

  constructor(readonly outbox: Outbox, readonly reader: QueueReader) {
    // From RabbitMQ 4.3 a message with no priority counts as 4, so lower ones may be behind it.
    this.#copiesMayOvertake = reader.connection.isAtLeast(4, 3);
  }

  /** Once it has begun, only a whole turn restores the order. */
  get hasBegun(): boolean {
    return this.#hasBegun;
  }

  /** Rotates what has been fetched so far, unless that has to wait until all has been fetched. */
  async advance(): Promise<void> {
    this.#copiesMayOvertake ||= this.reader.hasSeenPriority;
    if (!this.#copiesMayOvertake) await this.rotateFetched();
  }

  /**
   * A message whose copy a full queue refuses stays unacknowledged. It is tried again at the next
   * call, or else requeued.
   */
  async rotateFetched(): Promise<void> {
    const { reader, reader: { queue: { name }, unacked, signal } } = this;
    // A scan creates nothing, so a copy for a queue that has been deleted must fail.
    const to = toQueue(name, `rotate ${name}`, async (session) => {
      if (!await exists(session, "Queue", name)) throw notFound("Queue", name, "It was deleted.");
    });
    signal.throwIfAborted();
    this.#hasBegun ||= unacked.size > 0;
    for (const raw of unacked) {
      const options = { signal, hold: reader.newHold() };
      reader.removeAfter(raw, sendCopy(this.outbox, to, rotatedCopy(name, raw), options));
    }
    const error = (await reader.untilRemoved()).find((error) => !hasCode(error, "REJECTED"));
    reader.flush();
    if (error) throw error;
  }
}
