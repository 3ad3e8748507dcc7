import type { Observable } from "./rx.ts";
import type { Connection } from "./amqp/connection.ts";
import * as topology from "./amqp/topology.ts";
import type { Codec } from "./codec.ts";
import { consume } from "./consume.ts";
import type { Context } from "./context.ts";
import { isSingleActive, planBindings, queueSpec } from "./declarations.ts";
import type { Binding, Bindings, ExchangeSpec, ExchangeType } from "./declarations.ts";
import type { QueueSettings, QueueSpec } from "./declarations.ts";
import { checkIntegers, checkName, invalid, quote } from "./errors.ts";
import { listen } from "./listen.ts";
import type { Delivery, Message } from "./message.ts";
import type { Source, SourceOptions } from "./subscription.ts";
import { Target } from "./target.ts";

/** Options for an exchange. */
export interface ExchangeOptions<T> {
  /** Fixes the type of the bodies. Default: by content type. */
  codec?: Codec<T>;
  /** Whether the exchange, if Warren creates it, survives a broker restart. Default: true. */
  durable?: boolean;
}

/** Options for `bus.exchange`. With neither `type` nor `createAs`, the exchange must exist. */
export interface AnyExchangeOptions<T> extends ExchangeOptions<T> {
  /** The type that the exchange must have, and is created with. */
  type?: ExchangeType;
  /** The type to create it with if it is missing. One that exists may have any type. */
  createAs?: ExchangeType;
}

/** Options for a temporary subscription. */
export interface ListenOptions extends SourceOptions {
  /** The most messages that wait in the broker. Beyond it, the oldest are dropped. */
  maxLength?: number;
  /** The most milliseconds that a message waits in the broker. */
  ttl?: number;
}

/** Options for a durable subscription, and for its queue. */
export interface ConsumeOptions extends SourceOptions, QueueSettings {}

type Wiring = Pick<Source, "exchange" | "declare" | "rebind">;

const TYPES = [undefined, "fanout", "topic", "direct", "headers"];

/** An exchange, declared on first use. `B` is the kind of bindings that its type understands. */
export class Exchange<T, B extends Bindings = Bindings> extends Target<T> {
  #context: Context;
  #spec: ExchangeSpec;
  #codec: Codec<T> | undefined;
  #warned = false;

  /** @internal */
  constructor(context: Context, name: string, options: AnyExchangeOptions<T>) {
    const { codec, type, createAs, durable } = options;
    checkName("exchange name", name);
    if (!TYPES.includes(type) || !TYPES.includes(createAs)) {
      throw invalid(
        `An exchange's type is fanout, topic, direct or headers; got ${type ?? createAs}.`,
      );
    }
    const spec = { name, type, createAs, durable };
    super(context, {
      id: JSON.stringify(spec),
      label: `exchange ${quote(name)}`,
      exchange: name,
      async declare(connection) {
        await topology.declareExchange(connection, spec);
        // What waited out an outage must not arrive before this bus's subscribers are back.
        for (const { source, rebound } of [...context.subscriptions]) {
          if (source.exchange === name) await rebound;
        }
      },
    }, codec);
    this.#context = context;
    this.#spec = spec;
    this.#codec = codec;
  }

  /**
   * A temporary subscription: each subscriber gets its own copy of what is published while it is
   * connected. There is nothing to acknowledge, and every RxJS operator works.
   */
  listen(options?: ListenOptions & B): Observable<Message<T>> {
    const { maxLength, ttl, ...rest }: ListenOptions & Bindings = options ?? {};
    checkIntegers({ maxLength, ttl }, 1, 2 ** 32 - 1);
    const args = { "x-queue-type": "classic", "x-max-length": maxLength, "x-message-ttl": ttl };
    return listen(this.#context, {
      name: this.name,
      codec: this.#codec,
      options: rest,
      ...this.#wiring(
        rest,
        false,
        (connection) => topology.declareTemporaryQueue(connection, args),
      ),
    });
  }

  /**
   * A durable subscription: the named queue keeps messages while nobody consumes, and those who
   * share the name share the work. A message stays in it until it is acknowledged.
   */
  consume(queueName: string, options?: ConsumeOptions & B): Observable<Delivery<T>> {
    const spec = queueSpec(queueName, options ?? {});
    return consume(this.#context, {
      name: queueName,
      codec: this.#codec,
      options: options ?? {},
      singleActive: isSingleActive(spec),
      ...this.#durableWiring(spec, options ?? {}),
    });
  }

  /** Creates and binds a durable subscription's queue, so that it collects messages from now on. */
  async bind(queueName: string, options?: QueueSettings & B): Promise<void> {
    const { declare } = this.#durableWiring(queueSpec(queueName, options ?? {}), options ?? {});
    await this.#context.link.run(declare);
  }

  /** Removes bindings; the queue keeps its messages. A running subscription restores its own. */
  async unbind(queueName: string, options?: B): Promise<void> {
    checkName("queue name", queueName);
    await this.#context.link.run(async (connection) => {
      if (!await topology.exchangeExists(connection, this.name)) return;
      const { type } = await topology.declareExchange(connection, this.#spec);
      const bindings = planBindings(this.name, type, options ?? {}, true);
      await topology.changeBindings(connection, "unbind", queueName, this.name, bindings);
    });
  }

  /** Deletes the exchange and its bindings. Queues keep their messages. */
  delete(): Promise<void> {
    return this.#context.link.run((connection) =>
      topology.remove(connection, "Exchange", this.name)
    );
  }

  #durableWiring(spec: QueueSpec, wanted: Bindings): Wiring {
    return this.#wiring(wanted, true, async (connection, durableExchange) => {
      await topology.declareQueue(connection, spec);
      if (spec.durable && durableExchange === false && !this.#warned) {
        this.#warned = true;
        const message = `Exchange ${quote(this.name)} is not durable, so after a broker restart ` +
          `queue ${quote(spec.name)} may miss messages until it is bound again.`;
        this.#context.report({ type: "warning", message });
      }
      return spec.name;
    });
  }

  #wiring(
    wanted: Bindings,
    durable: boolean,
    declareQueue: (connection: Connection, durableExchange?: boolean) => Promise<string>,
  ): Wiring {
    const exchange = this.name;
    // Planned now to refuse a mistake early, and again once the broker has told the type.
    let bindings: Binding[] = planBindings(exchange, this.#spec.type, wanted, durable);
    const bind = (connection: Connection, queue: string) =>
      topology.changeBindings(connection, "bind", queue, exchange, bindings);
    return {
      exchange,
      declare: async (connection) => {
        const found = await topology.declareExchange(connection, this.#spec);
        bindings = planBindings(exchange, found.type, wanted, durable);
        const queue = await declareQueue(connection, found.durable);
        await bind(connection, queue).catch((error) => {
          if (!durable) topology.discard(connection, queue);
          throw error;
        });
        return queue;
      },
      rebind: async (connection, queue) => {
        const deleted = !await topology.exchangeExists(connection, exchange);
        if (deleted) await topology.declareExchange(connection, this.#spec);
        await bind(connection, queue);
        return deleted;
      },
    };
  }
}
