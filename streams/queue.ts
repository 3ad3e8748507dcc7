import type { Observable } from "./rx.ts";
import { declareQueue, depthOf, remove } from "./amqp/topology.ts";
import type { Codec } from "./codec.ts";
import { consume } from "./consume.ts";
import type { Context } from "./context.ts";
import {
  isSingleActive,
  parkedSpec,
  type QueueSettings,
  type QueueSpec,
  queueSpec,
} from "./declarations.ts";
import { checkIntegers } from "./errors.ts";
import type { Delivery } from "./message.ts";
import { noSuchQueue, type ParkedMessage, queueDestination, visitParked } from "./parking.ts";
import type { SourceOptions } from "./subscription.ts";
import { Target } from "./target.ts";

/** Options for a work queue. */
export interface QueueOptions<T> extends QueueSettings {
  /** Fixes the type of the bodies. Default: by content type. */
  codec?: Codec<T>;
}

/** Which parked messages to return to their queue. */
export interface UnparkOptions<T> {
  /** At most this many. */
  limit?: number;
  /** Only those for which this is true. */
  where?: (message: ParkedMessage<T>) => boolean;
}

/** A named queue, declared on first use. Each message goes to one of its consumers. */
export class Queue<T> extends Target<T> {
  #context: Context;
  #spec: QueueSpec;
  #codec: Codec<T> | undefined;

  /** @internal */
  constructor(context: Context, name: string, options: QueueOptions<T>) {
    const spec = queueSpec(name, options);
    super(context, queueDestination(spec), options.codec);
    this.#context = context;
    this.#spec = spec;
    this.#codec = options.codec;
  }

  /** Takes a share of the queue's messages. Each stays in the queue until it is acknowledged. */
  consume(options: SourceOptions = {}): Observable<Delivery<T>> {
    return consume(this.#context, {
      name: this.name,
      codec: this.#codec,
      options,
      singleActive: isSingleActive(this.#spec),
      declare: (connection) => declareQueue(connection, this.#spec).then(() => this.name),
    });
  }

  /** How many messages are waiting, not counting those that consumers have now. */
  async depth(): Promise<number> {
    const depth = await this.#context.link.run((connection) => depthOf(connection, this.name));
    if (depth === undefined) throw noSuchQueue(this.name);
    return depth;
  }

  /** Lists parked messages, oldest first, and leaves them parked. */
  async parked({ limit = Infinity }: { limit?: number } = {}): Promise<ParkedMessage<T>[]> {
    checkIntegers({ limit }, 1);
    const messages: ParkedMessage<T>[] = [];
    await this.#visitParked((m) => messages.push(m) < limit);
    return messages;
  }

  /** Returns the messages that are parked now to this queue alone, and gives their number. */
  async unpark({ limit = Infinity, where }: UnparkOptions<T> = {}): Promise<number> {
    checkIntegers({ limit }, 1);
    let count = 0;
    await this.#visitParked((message, unpark) => {
      if (where && !where(message)) return true;
      unpark();
      return ++count < limit;
    });
    return count;
  }

  /** Deletes the queue with its messages, and its parked queue if nothing is parked. */
  delete(): Promise<void> {
    const parked = parkedSpec(this.name).name;
    return this.#context.link.run(async (connection) => {
      await remove(connection, "Queue", this.name);
      if (await depthOf(connection, parked) === 0) await remove(connection, "Queue", parked);
    });
  }

  /** One look at a time, since each hides from the others what it has fetched. */
  #visitParked(visit: (message: ParkedMessage<T>, unpark: () => void) => boolean): Promise<void> {
    const { browsing } = this.#context;
    const look = () => visitParked(this.#context, this.#spec, this.#codec, visit);
    const turn = (browsing.get(this.name) ?? Promise.resolve()).then(look, look);
    browsing.set(this.name, turn);
    return turn.finally(() => browsing.get(this.name) === turn && browsing.delete(this.name));
  }
}
