import { parkedName, type QueueSettings, type QueueSpec, queueSpec } from "./amqp/declarations.ts";
import { countsOf, exists, notFound } from "./amqp/topology.ts";
import type { Take } from "./inspect/browse.ts";
import type { SourceOptions } from "./consume/inbox.ts";
import { FORGIVEN, ParkedMessage } from "./consume/parking.ts";
import { consumeQueue, queueDestination } from "./durable.ts";
import { alone, lookAt, type Purpose } from "./inspect/look.ts";
import { asSent, type AsyncCodec, codecFor, encode } from "./message/codec.ts";
import { Decoder } from "./message/decoder.ts";
import { type Delivery, Message } from "./message/message.ts";
import type { RawMessage } from "./message/raw.ts";
import type { BusContext } from "./consume/context.ts";
import type { MessageSource } from "./operators/iterate.ts";
import { copyFor, sendCopy } from "./publish/copy.ts";
import { publish } from "./publish/send.ts";
import { checkIntegers, invalid, quote, WarrenError } from "./support/errors.ts";
import { type AnyTarget, destinationOf, Target } from "./target.ts";

/** Options for a work queue. */
export interface QueueOptions<T> extends QueueSettings {
  /** Fixes the type of the bodies. Default: by content type. */
  codec?: AsyncCodec<T>;
}

/** Which parked messages to take. */
export interface DiscardOptions<T> {
  /** At most this many. */
  limit?: number;
  /** Only those for which this is true. */
  where?: (message: ParkedMessage<T>) => boolean;
}

/** Which parked messages to return to their queue, and how. */
export interface UnparkOptions<T> extends DiscardOptions<T> {
  /** Gives the body to return a message with. The original goes once that is confirmed. */
  mend?: (message: ParkedMessage<T>) => T | Promise<T>;
}

/** Options for `moveTo`. */
export interface MoveOptions {
  /** At most this many. */
  limit?: number;
  /** The routing key, in place of each message's own. */
  key?: string;
  /** Whether a message that reaches no queue stops the move. Default: true. */
  mandatory?: boolean;
  /** Stops the move after the messages that are on their way. */
  signal?: AbortSignal;
  /** Called after each confirm. */
  onProgress?: (moved: number, total: number) => void;
}

/** How a queue stands. */
export interface QueueInfo {
  /** Messages that are waiting, not counting those that consumers have now. */
  messages: number;
  /** Its consumers, in every process. */
  consumers: number;
  /** Messages in its parked queue. */
  parked: number;
}

/** A named queue, declared on first use. Each message goes to one of its consumers. */
export class Queue<T> extends Target<T> {
  #bus: BusContext;
  #spec: QueueSpec;
  #decoder: Decoder;

  /** @internal */
  constructor(bus: BusContext, name: string, options: QueueOptions<T>) {
    const [spec, decoder] = [queueSpec(name, options), new Decoder(options.codec)];
    super(bus, queueDestination(bus, spec), decoder);
    this.#bus = bus;
    this.#spec = spec;
    this.#decoder = decoder;
  }

  /** Takes a share of the queue's messages. Each stays in the queue until it is acknowledged. */
  consume(options: SourceOptions = {}): MessageSource<Delivery<T>> {
    return consumeQueue(this.#bus, this.#spec, this.#decoder, options);
  }

  /** Whether the queue is there. It creates nothing. */
  exists(): Promise<boolean> {
    return this.#bus.link.run((session) => exists(session, "Queue", this.name));
  }

  /** How many messages are waiting, not counting those that consumers have now. */
  async depth(): Promise<number> {
    const counts = await this.#bus.link.run((session) => countsOf(session, this.name));
    if (!counts) throw notFound("Queue", this.name);
    return counts.messageCount;
  }

  /** Counts its messages, its consumers and what is parked. It creates nothing. */
  info(): Promise<QueueInfo> {
    return this.#bus.link.run(async (session) => {
      const counts = await countsOf(session, this.name);
      if (!counts) throw notFound("Queue", this.name);
      const name = parkedName(this.name);
      const parked = name === undefined ? undefined : await countsOf(session, name);
      const { messageCount: messages, consumerCount: consumers } = counts;
      return { messages, consumers, parked: parked?.messageCount ?? 0 };
    });
  }

  /**
   * Shows the first messages, and leaves them in their place. A body that the codec can't read is
   * given as bytes. It refuses a queue on which looking could cost a message.
   */
  async peek({ limit = 10 }: { limit?: number } = {}): Promise<Message<T | Uint8Array>[]> {
    checkIntegers({ limit }, 1);
    const messages: Message<T>[] = [];
    await lookAt(this.#bus, this.#spec, { purpose: "peek" }, async (raw) => {
      const [body, envelope] = await this.#decoder.show(raw);
      return messages.push(new Message(body as T, envelope)) < limit;
    });
    return messages;
  }

  /**
   * Moves the messages that are waiting now to a queue or an exchange, in order, and gives their
   * number. Each leaves once its copy is confirmed. It stops at the first that no queue takes.
   */
  async moveTo(target: AnyTarget, options: MoveOptions = {}): Promise<number> {
    const { limit = Infinity, key, mandatory = true, signal, onProgress } = options;
    checkIntegers({ limit }, 1);
    if (target instanceof Queue && target.name === this.name) {
      throw invalid(`Cannot move queue ${quote(this.name)} to itself.`);
    }
    let [sent, moved] = [0, 0];
    await lookAt(this.#bus, this.#spec, { purpose: "move" }, async (raw, take, depth) => {
      const value = new Message(new Uint8Array(raw.content), { raw, codec: asSent });
      const order = {
        to: destinationOf(target),
        codec: undefined,
        value,
        options: { key, mandatory },
      };
      const confirmed = publish(this.#bus, order).then(() => {
        moved++;
        onProgress?.(moved, Math.min(depth, limit));
      });
      take(confirmed);
      // Only a queue is sure to take the next one too. Past a refusal, the order would be broken.
      if (!(target instanceof Queue) && mandatory) await confirmed.catch(() => {});
      return ++sent < limit && !signal?.aborted;
    });
    return moved;
  }

  /** Lists parked messages, oldest first, and leaves them parked. It must be able to publish. */
  async parked({ limit = Infinity }: { limit?: number } = {}): Promise<ParkedMessage<T>[]> {
    const messages: ParkedMessage<T>[] = [];
    await this.#eachParked("peek", { limit }, (message) => void messages.push(message));
    return messages;
  }

  /** Returns the messages that are parked now to this queue alone, and gives their number. */
  unpark({ mend, ...selection }: UnparkOptions<T> = {}): Promise<number> {
    const to = queueDestination(this.#bus, this.#spec);
    return this.#eachParked("move", selection, async (message, raw, take) => {
      const copy = copyFor(this.name, raw, FORGIVEN);
      if (mend) {
        const body = await mend(message);
        const codec = this.#decoder.codec ?? codecFor(body);
        copy.content = await encode(codec, body);
        // Bytes say nothing of their type, so they are taken to be what the original should have been.
        if (!(body instanceof Uint8Array)) copy.properties.contentType = codec.contentType;
        copy.properties.contentEncoding = undefined;
        copy.properties.headers!.delete("compression");
      }
      take(sendCopy(this.#bus.outbox, to, copy));
    });
  }

  /** Deletes messages that are parked now, and gives their number. */
  discard(selection: DiscardOptions<T> = {}): Promise<number> {
    // What `where` passes over goes back.
    const purpose = selection.where ? "peek" : "discard";
    return this.#eachParked(purpose, selection, (_message, _raw, take) => take(Promise.resolve()));
  }

  /**
   * Deletes the queue with its messages, and its parked queue if nothing is parked. With
   * `ifEmpty`, it refuses a queue that has messages, or consumers, which may be holding some.
   */
  async delete({ ifEmpty = false }: { ifEmpty?: boolean } = {}): Promise<void> {
    const { link, topology } = this.#bus;
    const count = (name: string) => link.run((session) => countsOf(session, name));
    const remove = (name: string) => link.run((session) => topology.remove(session, "Queue", name));
    const removeIfUnused = async () => {
      const { messageCount = 0, consumerCount = 0 } = await count(this.name) ?? {};
      if (messageCount + consumerCount === 0) return await remove(this.name);
      const cause = `it has ${messageCount} waiting messages and ${consumerCount} consumers`;
      throw new WarrenError("REJECTED", `Cannot delete queue ${quote(this.name)}: ${cause}.`);
    };
    await (ifEmpty ? alone(this.#bus, this.name, removeIfUnused) : remove(this.name));
    const parked = parkedName(this.name);
    if (!parked || (await count(parked))?.messageCount !== 0) return;
    await alone(this.#bus, parked, async () => {
      if ((await count(parked))?.messageCount === 0) await remove(parked);
    });
  }

  async #eachParked(
    purpose: Purpose,
    { limit = Infinity, where }: DiscardOptions<T>,
    act: (message: ParkedMessage<T>, raw: RawMessage, take: Take) => unknown,
  ): Promise<number> {
    checkIntegers({ limit }, 1);
    let count = 0;
    await lookAt(this.#bus, this.#spec, { parked: true, purpose }, async (raw, take) => {
      const [body, envelope] = await this.#decoder.show(raw);
      const message = new ParkedMessage(body as T, envelope);
      if (where && !where(message)) return true;
      await act(message, raw, take);
      return ++count < limit;
    });
    return count;
  }
}
