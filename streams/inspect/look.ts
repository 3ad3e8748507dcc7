// One pass over the messages that a queue has at the start, to show, move or discard them.
//
// A quorum queue counts each requeue as a delivery, and removes a message at its delivery limit. So
// where a requeue could lose a message, the queue is rotated instead: each message is copied to the
// back, and acknowledged once the copy is confirmed. A full turn leaves the order as it was.
// A parked queue is always rotated, since a policy may have given it a limit that no client can see.
import type { Session } from "../amqp/connection.ts";
import { countsOf } from "../amqp/counts.ts";
import { ownerOfParked, parkedSpec, type QueueSpec } from "../amqp/declarations.ts";
import { explain, replyText } from "../amqp/refusals.ts";
import { type Declared, dropLimitOf, exists, mayBeQuorum, notFound } from "../amqp/topology.ts";
import type { BusContext } from "../consume/context.ts";
import { MAX_WINDOW_BYTES } from "../consume/sizing.ts";
import { Hold, PrefetchWindow } from "../flow/window.ts";
import { deliveryCount, type RawMessage } from "../message/raw.ts";
import { rotatedCopy, sendCopy } from "../publish/copy.ts";
import { toQueue } from "../publish/outgoing.ts";
import { hasCode, quote, WarrenError } from "../support/errors.ts";
import { takeTurn } from "./lock.ts";
import { QueueReader } from "./reader.ts";

const MAX_BATCH = 2048;

/** Runs `work` on a look at a queue, and then puts back what it has left. The queue must exist. */
export function lookAt<T>(
  bus: BusContext,
  spec: QueueSpec,
  work: (look: Look) => Promise<T>,
): Promise<T> {
  return takeTurn(bus, spec.name, async () => {
    const look = await bus.consuming.run((session) => startLook(bus, session, spec));
    try {
      return await work(look).finally(() => look.finish());
    } catch (error) {
      // Anything else comes from the caller's own code, such as `where`.
      if (!look.lostChannel) throw error;
      const action = `read queue ${quote(spec.name)}`;
      const cause = explain(look.reader.signal.reason ?? error, action);
      if (cause instanceof WarrenError) throw cause;
      throw new WarrenError("UNREACHABLE", `Cannot ${action}: ${replyText(cause)}.`, cause);
    }
  });
}

async function startLook(bus: BusContext, session: Session, spec: QueueSpec): Promise<Look> {
  const { name } = spec;
  const counts = await countsOf(session, name);
  if (!counts) throw notFound("Queue", name);
  const owner = ownerOfParked(name);
  const parked = owner && parkedSpec(owner);
  const queue = await bus.topology.inspectQueue(session, parked || spec);
  if (queue.settings?.["x-queue-type"] === "stream") {
    const advice = "it is a stream. Use bus.stream(name).read({ from })";
    throw new WarrenError("REJECTED", `Cannot look at queue ${quote(name)}: ${advice}.`);
  }
  const reader = new QueueReader(session.connection, await session.connection.channel(), queue);
  return new Look(bus, reader, counts.messageCount, !!parked && mayBeQuorum(queue));
}

export class Look {
  readonly queue: Declared;
  /** Whether the channel was lost before the look had ended. */
  lostChannel = false;
  #fetched = 0;
  #largestBody = 1;
  #removals: Promise<RawMessage>[] = [];
  #hasRotated = false;
  /** A quorum queue serves messages by priority, so a copy could overtake those not yet fetched. */
  #sawPriority = false;
  #window = new PrefetchWindow(MAX_BATCH);

  /**
   * `depth` is how many messages `next` and `nextBatch` will fetch in all. It starts as the broker's
   * count, and is corrected if the queue runs out or the count was made up.
   */
  constructor(
    readonly bus: BusContext,
    readonly reader: QueueReader,
    public depth: number,
    public rotates: boolean,
  ) {
    this.queue = reader.queue;
  }

  /** A consumer that leaves would delete an auto-delete queue, and an inactive one would get nothing. */
  get canConsume(): boolean {
    const { settings } = this.queue;
    return !!settings && !settings.auto_delete && !settings["x-single-active-consumer"];
  }

  /** Fetches the next message with basic.get. */
  async next(): Promise<RawMessage | undefined> {
    // A depth of 0 may be made up, so the first message is always asked for.
    if (this.#fetched >= Math.max(1, this.depth)) return undefined;
    const raw = await this.reader.get();
    this.#sawPriority ||= !!raw?.properties.priority;
    if (this.#fetched++ === 0 && raw) this.depth = 1 + raw.fields.messageCount!;
    if (!raw) this.depth = this.#fetched;
    return raw;
  }

  /** Fetches up to `most` more messages. The batches start small, in case the bodies are large. */
  async nextBatch(most = Infinity): Promise<RawMessage[]> {
    const size = Math.min(most, Math.max(this.rotates ? 16 : 1, 16 * this.#fetched), MAX_BATCH);
    const fitting = Math.min(size, Math.ceil(MAX_WINDOW_BYTES / this.#largestBody));
    if (!this.canConsume || this.depth === 0) return [await this.next() ?? []].flat();
    const count = Math.min(fitting, this.depth - this.#fetched);
    return count > 0 ? await this.consume(count) : [];
  }

  /** Fetches up to `count` messages with one consumer. */
  async consume(count: number): Promise<RawMessage[]> {
    const batch = await this.reader.consume(count);
    this.#fetched += batch.length;
    if (batch.length < count) this.depth = this.#fetched;
    else if (this.depth < this.#fetched) {
      // The depth was made up. The queue is answering now.
      const rest = await countsOf(this.reader.connection.shared, this.queue.name);
      this.depth = this.#fetched + (rest?.messageCount ?? 0);
    }
    for (const { content, properties } of batch) {
      this.#sawPriority ||= !!properties.priority;
      this.#largestBody = Math.max(this.#largestBody, content.length);
    }
    return batch;
  }

  /** The hold to publish one copy under. The outbox refuses a whole batch of bytes from one sender. */
  newHold(): Hold {
    return new Hold(this.#window);
  }

  /** Has a message leave the queue once `copied`, the confirm of its copy, is fulfilled. */
  removeAfter(raw: RawMessage, copied: Promise<unknown>): void {
    const removal = copied.then(() => raw);
    removal.catch(() => {});
    this.#removals.push(removal);
  }

  /** Waits for the confirms that `removeAfter` was given, and throws if one failed. */
  async acknowledgeRemoved(): Promise<void> {
    const [error] = await this.#remove();
    this.reader.flush();
    if (error) throw error;
  }

  /** Carries out the batch's removals, and throws if one failed. It then rotates what was passed over. */
  async endBatch(): Promise<void> {
    if (!this.rotates) return await this.acknowledgeRemoved();
    const [error] = await this.#remove();
    if (error) throw error;
    if (!this.#sawPriority) await this.#rotateUnacked();
  }

  /** Puts back what is left, and closes the channel. */
  async finish(): Promise<void> {
    try {
      await this.#remove();
      this.rotates ||= [...this.reader.unacked].some((raw) => this.#wouldBeDropped(raw));
      if (!this.rotates || (!this.#hasRotated && this.reader.unacked.size === 0)) return;
      // A length limit counts only messages that are ready, so fetching first makes room for copies.
      while ((await this.nextBatch()).length > 0) {
        if (!this.#sawPriority) await this.#rotateUnacked();
      }
      await this.#rotateUnacked();
    } finally {
      this.lostChannel = this.reader.signal.aborted || !this.reader.connection.open;
      await this.reader.close().catch(() => {});
    }
  }

  async #remove(): Promise<unknown[]> {
    const results = await Promise.allSettled(this.#removals.splice(0));
    this.reader.remove(results.flatMap((it) => it.status === "fulfilled" ? [it.value] : []));
    return results.flatMap((it) => it.status === "rejected" ? [it.reason] : []);
  }

  /**
   * A message whose copy a full queue refuses stays unacknowledged. It is tried again after the next
   * batch, or else requeued.
   */
  async #rotateUnacked(): Promise<void> {
    const { name } = this.queue;
    // A look creates nothing, so a copy for a queue that has been deleted must fail.
    const to = toQueue(name, `rotate ${name}`, async (session) => {
      if (!await exists(session, "Queue", name)) throw notFound("Queue", name, "It was deleted.");
    });
    const { unacked, signal } = this.reader;
    signal.throwIfAborted();
    this.#hasRotated ||= unacked.size > 0;
    for (const raw of unacked) {
      const options = { signal, hold: this.newHold() };
      this.removeAfter(raw, sendCopy(this.bus.outbox, to, rotatedCopy(name, raw), options));
    }
    const error = (await this.#remove()).find((error) => !hasCode(error, "REJECTED"));
    this.reader.flush();
    if (error) throw error;
  }

  /** Whether a requeue would take the message past the delivery limit, with no queue to go to. */
  #wouldBeDropped(raw: RawMessage): boolean {
    const { connection } = this.reader;
    const [count, limit] = [deliveryCount(raw), dropLimitOf(this.queue, connection)];
    // A higher count came with a dead letter from another queue. Only RabbitMQ 4.3 goes by that.
    return count === limit || (count > limit && connection.isAtLeast(4, 3));
  }
}
