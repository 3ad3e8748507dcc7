import type { Session } from "./amqp/connection.ts";
import { type Binding, type Bindings, keyMatcher, planBindings } from "./amqp/declarations.ts";
import { brokerName, type ExchangeSpec, type ExchangeType, specId } from "./amqp/declarations.ts";
import { type QueueSettings, type QueueSpec, queueSpec, toArguments } from "./amqp/declarations.ts";
import { changeBindings, declareTemporaryQueue, exists } from "./amqp/topology.ts";
import type { Declared, Kind } from "./amqp/topology.ts";
import { consume, type DurableOptions, type DurableSource } from "./consume/consume.ts";
import type { BusContext } from "./consume/context.ts";
import { listen, Listener } from "./consume/listen.ts";
import type { SourceOptions } from "./consume/source.ts";
import type { AsyncCodec } from "./message/codec.ts";
import { Decoder, type EventCodecs } from "./message/decoder.ts";
import { header, type MessageHeaders } from "./message/headers.ts";
import type { Delivery, Message } from "./message/message.ts";
import { originOf, type RawMessage } from "./message/raw.ts";
import type { MessageSource } from "./operators/iterate.ts";
import { durableSource } from "./patterns/durable.ts";
import { checkIntegers, invalid, quote } from "./support/errors.ts";
import { type AnyTarget, destinationOf, Target } from "./target.ts";

/** Options for an exchange. */
export interface ExchangeOptions<T> {
  /** Fixes the type of the bodies. Default: by content type. */
  codec?: AsyncCodec<T>;
  /** Whether the exchange, if Warren creates it, survives a broker restart. Default: true. */
  durable?: boolean;
  /** Exchange arguments, such as `alternate-exchange`. An existing exchange must agree with them. */
  arguments?: MessageHeaders;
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
export interface ConsumeOptions extends DurableOptions, QueueSettings {}

/** A topic exchange. A durable binding stays on the broker, so it must state its `keys`. */
export interface Topic<T> extends Exchange<T, Pick<Bindings, "keys">> {
  /** A durable subscription to the messages that match `keys`. The key `"#"` takes everything. */
  consume(
    queueName: string,
    options: ConsumeOptions & Required<Pick<Bindings, "keys">>,
  ): MessageSource<Delivery<T>>;
  /** Has a queue, a stream or another exchange get the messages that match `keys` from now on. */
  bind(
    target: string | AnyTarget,
    options: QueueSettings & Required<Pick<Bindings, "keys">>,
  ): Promise<void>;
}

type BoundTopology = Required<Pick<DurableSource, "exchange" | "declare" | "restore" | "checkKey">>;

const TYPE = /^(fanout|topic|direct|headers|x-.+)$/;

/** An exchange, declared on first use. `B` is the kind of bindings that its type understands. */
export class Exchange<T, B extends Bindings = Bindings> extends Target<T> {
  #bus: BusContext;
  #spec: ExchangeSpec;
  #decoder: Decoder;

  /** @internal */
  constructor(
    bus: BusContext,
    given: string,
    options: AnyExchangeOptions<T> & { events?: EventCodecs },
  ) {
    const { codec, events, type, createAs, durable } = options;
    const name = brokerName("exchange name", given);
    const wrong = [type, createAs].find((it) => it !== undefined && !TYPE.test(it));
    if (wrong !== undefined) {
      throw invalid(
        `An exchange's type is fanout, topic, direct or headers, or a plugin's x-…; got ${wrong}.`,
      );
    }
    if (codec && events) throw invalid(`Give ${quote(name)} either a codec or events, not both.`);
    const args = toArguments(options.arguments ?? {});
    const spec = { name, type, createAs, durable, arguments: args, explicit: Object.keys(args) };
    const decoder = new Decoder(codec, events);
    let knownType: unknown = type;
    super(bus, {
      id: specId(spec),
      name,
      label: `exchange ${quote(name)}`,
      exchange: name,
      routesByKey: () => knownType !== "fanout" && knownType !== "headers",
      async declare(session) {
        await bus.bound(name);
        const declared = await bus.topology.exchange(session, spec);
        knownType ??= declared.settings?.type;
        return declared;
      },
    }, decoder);
    this.#bus = bus;
    this.#spec = spec;
    this.#decoder = decoder;
  }

  /**
   * A temporary subscription: each subscriber gets its own copy of what is published while it is
   * connected. There is nothing to acknowledge, and every RxJS operator works.
   */
  listen(options?: ListenOptions & B): MessageSource<Message<T>> {
    const { maxLength, ttl, ...rest }: ListenOptions & Bindings = options ?? {};
    checkIntegers({ maxLength, ttl }, 1, 2 ** 32 - 1);
    const args = { "x-max-length": maxLength, "x-message-ttl": ttl };
    const bindings = `${rest.keys} ${Object.entries(rest.headers ?? {})}`;
    const temporary = { bindings, bounded: !!(maxLength || ttl) };
    const topology = this.#boundTo(rest, false, (session) => declareTemporaryQueue(session, args));
    const source = { name: this.name, temporary, ...topology };
    return listen(this.#bus, source, rest, (it) => new Listener(it, this.#decoder));
  }

  /**
   * A durable subscription: the named queue keeps messages while nobody consumes, and those who
   * share the name share the work. A message stays in it until it is acknowledged. One from this
   * exchange that matches none of the `keys`, as an old binding can bring, is parked.
   */
  consume(queueName: string, options?: ConsumeOptions & B): MessageSource<Delivery<T>> {
    const wanted: ConsumeOptions & Bindings = options ?? {};
    const spec = queueSpec(queueName, wanted, {
      subscription: true,
      deadLetter: wanted.deadLetter,
    });
    const topology = this.#boundQueue(spec, wanted);
    const source = { ...durableSource(this.#bus, spec, this.#decoder, wanted), ...topology };
    return consume(this.#bus, source, wanted);
  }

  /**
   * Has a queue, a stream or another exchange get this one's messages from now on, and creates it
   * if it is missing. A name stands for the queue of a durable subscription.
   */
  async bind(target: string | AnyTarget, options?: QueueSettings & B): Promise<void> {
    const wanted: QueueSettings & Bindings = options ?? {};
    const { declare } = typeof target === "string"
      ? this.#boundQueue(queueSpec(target, wanted, { subscription: true }), wanted)
      : this.#boundTo(
        wanted,
        true,
        (session) => destinationOf(target).declare(session) as Promise<Declared>,
        kindOf(target),
      );
    await this.#bus.consuming.run(declare);
  }

  /** Removes bindings; a queue keeps its messages. A running subscription restores its own. */
  async unbind(target: string | AnyTarget, options?: B): Promise<void> {
    const name = typeof target === "string" ? brokerName("queue name", target) : target.name;
    await this.#bus.consuming.run(async (session) => {
      if (!await exists(session, "Exchange", this.name)) return;
      const { settings } = await this.#bus.topology.exchange(session, this.#spec);
      const bindings = planBindings(this.name, this.#typeIn(settings), options ?? {}, true);
      await changeBindings(session, "unbind", [kindOf(target), name], this.name, bindings);
    });
  }

  /** Whether the exchange is there. It creates nothing. */
  exists(): Promise<boolean> {
    return this.#bus.consuming.run((session) => exists(session, "Exchange", this.name));
  }

  /** Deletes the exchange and its bindings. Queues keep their messages. With `ifUnused`, it refuses one that has bindings. */
  delete({ ifUnused = false }: { ifUnused?: boolean } = {}): Promise<void> {
    return this.#bus.consuming.run((session) =>
      this.#bus.topology.remove(session, "Exchange", this.name, { ifUnused })
    );
  }

  #typeIn(settings: Declared["settings"]): string | undefined {
    return settings?.type as string | undefined ?? this.#spec.type;
  }

  #boundQueue(spec: QueueSpec, wanted: Bindings): BoundTopology {
    return this.#boundTo(wanted, true, (session, exchange) => {
      if (spec.durable && exchange.settings?.durable === false) {
        this.#bus.warnOnce(
          `Exchange ${quote(this.name)} is not durable, so after a broker restart queue ` +
            `${quote(spec.name)} may miss messages until it is bound again.`,
        );
      }
      return this.#bus.topology.queue(session, spec);
    });
  }

  #boundTo(
    wanted: Bindings,
    durable: boolean,
    declareTarget: (session: Session, exchange: Declared) => Promise<Declared>,
    kind: Kind = "Queue",
  ): BoundTopology {
    const { name: exchange } = this;
    const { topology } = this.#bus;
    // Planned now to refuse a mistake early, and again once the broker has told the type.
    let bindings: Binding[] = planBindings(exchange, this.#spec.type, wanted, durable);
    let matches = (_key: string) => true;
    let queue = "";
    return {
      exchange,
      declare: async (session) => {
        const found = await topology.exchange(session, this.#spec);
        const type = this.#typeIn(found.settings);
        bindings = planBindings(exchange, type, wanted, durable);
        matches = keyMatcher(type, bindings.map(({ key }) => key));
        const target = await declareTarget(session, found);
        queue = target.name;
        await changeBindings(session, "bind", [kind, queue], exchange, bindings).catch(
          async (error) => {
            if (!durable) await topology.remove(session, "Queue", target.name).catch(() => {});
            throw error;
          },
        );
        return target;
      },
      restore: async (session, target, exchangeDeleted) => {
        if (exchangeDeleted) await topology.exchange(session, this.#spec);
        await changeBindings(session, "bind", [kind, target.name], exchange, bindings);
        await topology.restoreParked(session, target);
      },
      checkKey(raw: RawMessage) {
        const origin = originOf(raw);
        if (origin.exchange !== exchange || matches(origin.key)) return;
        const { headers } = raw.properties;
        const copied = header(headers, "CC") ?? header(headers, "x-original-cc");
        if (Array.isArray(copied) && copied.some((key) => matches(`${key}`))) return;
        const key = quote(origin.key);
        const unbind = `bus.exchange(${quote(exchange)}).unbind(${quote(queue)}, { keys: ${key} })`;
        throw new Error(
          `Its key ${key} matches none of this subscription's keys. Either a newer instance has ` +
            "added that key: then unpark the message after the deploy. Or no instance wants it " +
            `any more: then remove the old binding, with ${unbind} or the pattern that takes it.`,
        );
      },
    };
  }
}

function kindOf(target: string | AnyTarget): Kind {
  return target instanceof Exchange ? "Exchange" : "Queue";
}
