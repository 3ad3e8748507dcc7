import type { Bindings } from "./amqp/declarations.ts";
import type { ConsumeOptions, Exchange, ListenOptions } from "./exchange.ts";
import type { Message } from "./message/message.ts";
import type { BodyOf, EventDelivery, EventMessage } from "./patterns/events.ts";
import type { KeysMatching, Patterns } from "./patterns/events.ts";
import type { MessageSource } from "./patterns/iterate.ts";
import type { PublishOptions } from "./publish/compose.ts";
import type { Publisher, PublisherOptions } from "./publish/publisher.ts";
import type { Receipt } from "./publish/send.ts";

/** The `keys` option of a topic with events: patterns that each take at least one of them. */
export interface EventKeys<E, P extends string> {
  /** Keys, or patterns in which `*` is one word and `#` any number. */
  keys: Patterns<E, P> | readonly Patterns<E, P>[];
}

/** A topic exchange that has a codec for each key. */
export interface EventTopic<E> extends
  Omit<
    Exchange<BodyOf<E, keyof E>, Pick<Bindings, "keys">>,
    "publish" | "publisher" | "listen" | "consume"
  > {
  /** Sends the body of the event that `key` names. */
  publish<K extends keyof E & string>(
    body: NoInfer<BodyOf<E, K> | Message<BodyOf<E, K>>>,
    options: PublishOptions & { key: K },
  ): Promise<Receipt>;
  /** Forwards a message of one of the events, with its own key. */
  publish(message: EventMessage<E>, options?: Omit<PublishOptions, "key">): Promise<Receipt>;
  /** An Observer that publishes bodies of the event that `key` names. */
  publisher<K extends keyof E & string>(
    options: Omit<PublisherOptions<NoInfer<BodyOf<E, K>>>, "key"> & { key: K },
  ): Publisher<BodyOf<E, K>>;
  /** An Observer that forwards messages with their own keys, or chooses the key from the body. */
  publisher(
    options?: Omit<PublisherOptions<BodyOf<E, keyof E>>, "key"> & {
      key?: (body: BodyOf<E, keyof E>) => keyof E & string;
    },
  ): Publisher<BodyOf<E, keyof E>>;
  /** A temporary subscription. A message whose key has no codec is skipped. */
  listen<const P extends string = "#">(
    options?: ListenOptions & { keys?: P | readonly P[] } & NoInfer<Partial<EventKeys<E, P>>>,
  ): MessageSource<EventMessage<E, KeysMatching<E, P>>>;
  /** A durable subscription. A message whose key has no codec is parked. */
  consume<const P extends string>(
    queueName: string,
    options: ConsumeOptions & { keys: P | readonly P[] } & NoInfer<EventKeys<E, P>>,
  ): MessageSource<EventDelivery<E, KeysMatching<E, P>>>;
}
