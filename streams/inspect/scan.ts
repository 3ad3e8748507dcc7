// One pass over the messages that a queue has at the start, to show, move or discard them.
//
// What a scan leaves is requeued at its end. But a quorum queue counts each requeue as a delivery, and
// removes a message at its delivery limit. So where that could lose a message, the queue is rotated
// instead. A parked queue always is, since a policy may have given it a limit that no client can see.
import type { Session } from "../amqp/connection.ts";
import { countsOf } from "../amqp/counts.ts";
import { ownerOfParked, parkedSpec, type QueueSpec } from "../amqp/declarations.ts";
import { explain, replyText } from "../amqp/refusals.ts";
import { type Declared, dropLimitOf, mayBeQuorum, notFound } from "../amqp/topology.ts";
import type { BusContext } from "../consume/context.ts";
import { MAX_WINDOW_BYTES } from "../consume/sizing.ts";
import { deliveryCount, type RawMessage } from "../message/raw.ts";
import { quote, WarrenError } from "../support/errors.ts";
import { exclusively } from "./lock.ts";
import { QueueReader } from "./reader.ts";
import { Rotation } from "./rotation.ts";

const MAX_BATCH = 2048;

/** Runs `work` on a scan of a queue, and then puts back what it has left. The queue must exist. */
export function scanQueue<T>(
  bus: BusContext,
  spec: QueueSpec,
  work: (scan: QueueScan) => Promise<T>,
): Promise<T> {
  return exclusively(bus, spec.name, async () => {
    const scan = await bus.consuming.run((session) => startScan(bus, session, spec));
    try {
      return await work(scan).finally(() => scan.finish());
    } catch (error) {
      // Anything else comes from the caller's own code, such as `where`.
      if (!scan.lostChannel) throw error;
      const action = `read queue ${quote(spec.name)}`;
      const cause = explain(scan.reader.signal.reason ?? error, action);
      if (cause instanceof WarrenError) throw cause;
      throw new WarrenError("UNREACHABLE", `Cannot ${action}: ${replyText(cause)}.`, cause);
    }
  });
}

async function startScan(bus: BusContext, session: Session, spec: QueueSpec): Promise<QueueScan> {
  const { name } = spec;
  const counts = await countsOf(session, name);
  if (!counts) throw notFound("Queue", name);
  const owner = ownerOfParked(name);
  const queue = await bus.topology.inspectQueue(session, owner ? parkedSpec(owner) : spec);
  if (queue.settings?.["x-queue-type"] === "stream") {
    const advice = "it is a stream. Use bus.stream(name).read({ from })";
    throw new WarrenError("REJECTED", `Cannot look at queue ${quote(name)}: ${advice}.`);
  }
  const reader = new QueueReader(session.connection, await session.connection.channel(), queue);
  return new QueueScan(bus, reader, counts.messageCount, !!owner && mayBeQuorum(queue));
}

export class QueueScan {
  readonly queue: Declared;
  /** Whether the channel was lost before the scan had ended. */
  lostChannel = false;
  #fetched = 0;
  #largestBody = 1;
  #rotation: Rotation;

  /**
   * `depth` is how many messages `next` and `nextBatch` will fetch in all. It starts as the broker's
   * count, and is corrected if the queue runs out or the count was made up.
   */
  constructor(
    readonly bus: BusContext,
    readonly reader: QueueReader,
    public depth: number,
    readonly alwaysRotates: boolean,
  ) {
    this.queue = reader.queue;
    this.#rotation = new Rotation(bus.outbox, reader);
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
    if (this.#fetched++ === 0 && raw) this.depth = 1 + raw.fields.messageCount!;
    if (!raw) this.depth = this.#fetched;
    return raw;
  }

  /** Fetches up to `most` more messages. The batches start small, in case the bodies are large. */
  async nextBatch(most = Infinity): Promise<RawMessage[]> {
    const size = Math.min(
      most,
      Math.max(this.alwaysRotates ? 16 : 1, 16 * this.#fetched),
      MAX_BATCH,
    );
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
    for (const { content } of batch) {
      this.#largestBody = Math.max(this.#largestBody, content.length);
    }
    return batch;
  }

  /** Acknowledges the messages whose copies are confirmed, and throws if a copy failed. */
  async acknowledgeRemoved(): Promise<void> {
    const [error] = await this.reader.untilRemoved();
    this.reader.flush();
    if (error) throw error;
  }

  /** Carries out the batch's removals, and throws if one failed. It then rotates what was passed over. */
  async endBatch(): Promise<void> {
    if (!this.alwaysRotates) return await this.acknowledgeRemoved();
    const [error] = await this.reader.untilRemoved();
    if (error) throw error;
    // With nothing passed over, one frame acknowledges the batch, even if the rotation has to wait.
    if (this.reader.unacked.size === 0) this.reader.flush();
    await this.#rotation.advance();
  }

  /** Puts back what is left, and closes the channel. */
  async finish(): Promise<void> {
    const { reader } = this;
    try {
      await reader.untilRemoved();
      const cannotRequeue = [...reader.unacked].some((raw) => this.#requeueIsUnsafe(raw));
      if (cannotRequeue || this.#rotation.hasBegun) await this.#rotateTheRest();
    } finally {
      this.lostChannel = reader.signal.aborted || !reader.connection.open;
      await reader.close().catch(() => {});
    }
  }

  async #rotateTheRest(): Promise<void> {
    // A length limit counts only messages that are ready, so fetching first makes room for copies.
    while ((await this.nextBatch()).length > 0) await this.#rotation.advance();
    await this.#rotation.rotateFetched();
  }

  /** Whether a requeue could take the message past the delivery limit, with no queue to go to. */
  #requeueIsUnsafe(raw: RawMessage): boolean {
    const { connection } = this.reader;
    const [count, limit] = [deliveryCount(raw), dropLimitOf(this.queue, connection)];
    // A higher count came with a dead letter from another queue. Only RabbitMQ 4.3 goes by that.
    return this.alwaysRotates || count === limit || (count > limit && connection.isAtLeast(4, 3));
  }
}
