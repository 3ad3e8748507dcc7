import { countsOf } from "./amqp/counts.ts";
import { parkedName, type QueueSettings, type QueueSpec, queueSpec } from "./amqp/declarations.ts";
import { exists, notFound } from "./amqp/topology.ts";
import { consume, type DurableOptions } from "./consume/consume.ts";
import type { BusContext } from "./consume/context.ts";
import { ParkedMessage, queueDestination, WITHOUT_FAILURE } from "./consume/parking.ts";
import { deleteIfEmpty } from "./inspect/delete.ts";
import { move, type MoveOptions } from "./inspect/move.ts";
import { eachParked, type ParkedOptions, scanParked } from "./inspect/parked.ts";
import { peek } from "./inspect/peek.ts";
import { scanQueue } from "./inspect/scan.ts";
import { type AsyncCodec, codecFor, encode, isJson, json } from "./message/codec.ts";
import { Decoder } from "./message/decoder.ts";
import { type Delivery, Message } from "./message/message.ts";
import type { RawMessage } from "./message/raw.ts";
import type { MessageSource } from "./operators/iterate.ts";
import { durableSource } from "./patterns/durable.ts";
import { CALLERS, REPLY_TO } from "./patterns/request.ts";
import { copyFor, sendCopy } from "./publish/copy.ts";
import type { Payload } from "./publish/outgoing.ts";
import { checkIntegers, invalid, messageOf, quote, WarrenError } from "./support/errors.ts";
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
  /** Stops early, and leaves the rest parked. The call then gives how many it had taken. */
  signal?: AbortSignal;
}

/** Which parked messages to return to their queue, and how. */
export interface UnparkOptions<T> extends DiscardOptions<T> {
  /** Gives the body to return a message with. The original goes once that is confirmed. */
  mend?: (message: ParkedMessage<T>) => T | Promise<T>;
}

/** Options for `peek`. */
export interface PeekOptions {
  /** At most this many. Default: 10. */
  limit?: number;
  /** Looks even at a quorum queue that may drop a message for it. Each one shown uses a delivery. */
  force?: boolean;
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
  #settings: QueueSettings;
  #spec: QueueSpec;
  #decoder: Decoder;

  /** @internal */
  constructor(bus: BusContext, name: string, options: QueueOptions<T>) {
    const [spec, decoder] = [queueSpec(name, options), new Decoder(options.codec)];
    // The `replyTo` of a request may be a caller's address, which is no queue that could be declared.
    const to = spec.name.startsWith(REPLY_TO)
      ? { ...CALLERS, name: spec.name, queue: spec.name }
      : queueDestination(bus, spec);
    super(bus, to, decoder);
    this.#bus = bus;
    this.#settings = options;
    this.#spec = spec;
    this.#decoder = decoder;
  }

  /** The name of its parked queue. A queue whose own name leaves no room for that has none. */
  get parkedName(): string | undefined {
    return parkedName(this.name);
  }

  /** Takes a share of the queue's messages. Each stays in the queue until it is acknowledged. */
  consume(options: DurableOptions = {}): MessageSource<Delivery<T>> {
    const spec = queueSpec(this.name, this.#settings, { deadLetter: options.deadLetter });
    return consume(this.#bus, durableSource(this.#bus, spec, this.#decoder, options), options);
  }

  /** Whether the queue is there. It creates nothing. */
  exists(): Promise<boolean> {
    return this.#bus.consuming.run((session) => exists(session, "Queue", this.name));
  }

  /** How many messages are waiting, not counting those that consumers have now. */
  async depth(): Promise<number> {
    const counts = await this.#bus.consuming.run((session) => countsOf(session, this.name));
    if (!counts) throw notFound("Queue", this.name);
    return counts.messageCount;
  }

  /** Counts its messages, its consumers and what is parked. It creates nothing. */
  info(): Promise<QueueInfo> {
    return this.#bus.consuming.run(async (session) => {
      const counts = await countsOf(session, this.name);
      if (!counts) throw notFound("Queue", this.name);
      const parked = this.parkedName ? await countsOf(session, this.parkedName) : undefined;
      const { messageCount: messages, consumerCount: consumers } = counts;
      return { messages, consumers, parked: parked?.messageCount ?? 0 };
    });
  }

  /**
   * Shows the first messages, and leaves them in their place. A body that the codec can't read is
   * given as bytes. It refuses a queue on which looking could cost a message.
   */
  async peek({ limit = 10, force = false }: PeekOptions = {}): Promise<Message<T | Uint8Array>[]> {
    checkIntegers({ limit }, 1);
    const fetched = await peek(this.#bus, this.#spec, { limit, force });
    return await Promise.all(fetched.map((raw) => this.#decoder.show(Message<T>, raw)));
  }

  /**
   * Moves the messages that are waiting now to a queue or an exchange, in order, and gives their
   * number. Each leaves once its copy is confirmed. It stops at the first that no queue takes.
   */
  async moveTo(target: AnyTarget, options: MoveOptions = {}): Promise<number> {
    checkIntegers({ limit: options.limit }, 1);
    if (target instanceof Queue && target.name === this.name) {
      throw invalid(`Cannot move queue ${quote(this.name)} to itself.`);
    }
    return await move(this.#bus, this.#spec, destinationOf(target), options);
  }

  /** Lists parked messages, oldest first, and leaves them parked. It must be able to publish. */
  async parked({ limit }: { limit?: number } = {}): Promise<ParkedMessage<T>[]> {
    const messages: ParkedMessage<T>[] = [];
    const list = async (raw: RawMessage) => void messages.push(await this.#showParked(raw));
    await this.#eachParked({ limit }, { keepsSome: true }, list);
    return messages;
  }

  /** Returns the messages that are parked now to this queue alone, and gives their number. */
  unpark({ mend, ...selection }: UnparkOptions<T> = {}): Promise<number> {
    const plan = { keepsSome: !!selection.where, publishes: true };
    return this.#eachParked(selection, plan, async (raw) => {
      const copy = copyFor(this.name, raw, WITHOUT_FAILURE);
      if (mend) await this.#replaceBody(copy, await mend(await this.#showParked(raw)));
      return copy;
    });
  }

  /** Deletes messages that are parked now, and gives their number. */
  discard(selection: DiscardOptions<T> = {}): Promise<number> {
    return this.#eachParked(selection, { keepsSome: !!selection.where }, () => "discard");
  }

  /** Deletes the messages that are waiting, and gives their number. Bindings and parked messages stay. */
  purge(): Promise<number> {
    // A scan refuses a stream, for which the broker would close the whole connection.
    return scanQueue(this.#bus, this.#spec, async ({ reader }) => {
      return (await reader.channel.purgeQueue(this.name)).messageCount;
    });
  }

  /**
   * Deletes the queue with its messages, and its parked queue if nothing is parked. With
   * `ifEmpty`, it refuses a queue that has messages, or consumers, which may be holding some.
   */
  async delete({ ifEmpty = false }: { ifEmpty?: boolean } = {}): Promise<void> {
    const { consuming, topology } = this.#bus;
    if (!ifEmpty) await consuming.run((session) => topology.remove(session, "Queue", this.name));
    const inUse = ifEmpty && await deleteIfEmpty(this.#bus, this.name);
    if (inUse) {
      const cause =
        `it has ${inUse.messageCount} waiting messages and ${inUse.consumerCount} consumers`;
      throw new WarrenError("REJECTED", `Cannot delete queue ${quote(this.name)}: ${cause}.`);
    }
    if (this.parkedName) await deleteIfEmpty(this.#bus, this.parkedName);
  }

  async #replaceBody(copy: Payload, body: T): Promise<void> {
    const codec = this.#decoder.codec ?? codecFor(body);
    copy.content = await encode(codec, body);
    // Bytes say nothing of their type, so they keep the content type of the original.
    if (!(body instanceof Uint8Array)) copy.properties.contentType = codec.contentType;
    // Otherwise a typing mistake would replace the only copy of a body with one that nobody can read.
    if (isJson(copy.properties.contentType)) checkJson(copy.content);
    copy.properties.contentEncoding = undefined;
    copy.properties.headers!.delete("compression");
  }

  #showParked(raw: RawMessage): Promise<ParkedMessage<T>> {
    return this.#decoder.show(ParkedMessage<T>, raw);
  }

  /** `decide` gives the copy to return to this queue, `"discard"`, or nothing to leave it parked. */
  async #eachParked(
    { limit = Infinity, where, signal }: DiscardOptions<T>,
    plan: ParkedOptions,
    decide: (raw: RawMessage) => Promise<Payload | void> | "discard",
  ): Promise<number> {
    checkIntegers({ limit }, 1);
    const { outbox } = this.#bus;
    let count = 0;
    await scanParked(
      this.#bus,
      this.#spec,
      (scan) =>
        eachParked(scan, { ...plan, limit, signal }, async (raw) => {
          if (signal?.aborted) return false;
          if (where && !where(await this.#showParked(raw))) return true;
          const fate = await decide(raw);
          const options = { signal: scan.reader.signal, hold: scan.reader.newHold() };
          if (fate === "discard") scan.reader.removeAfter(raw, Promise.resolve());
          else if (fate) {
            scan.reader.removeAfter(raw, sendCopy(outbox, destinationOf(this), fate, options));
          }
          return ++count < limit;
        }),
    );
    return count;
  }
}

function checkJson(content: Uint8Array): void {
  try {
    json().decode(content);
  } catch (error) {
    const message = `The message is JSON, but its new body isn't: ${
      messageOf(error)
    }. It stays parked.`;
    throw new WarrenError("UNENCODABLE", message, error);
  }
}
