import type { ConsumeOptions, ListenOptions, Topic } from "./exchange.ts";
import type { Message } from "./message/message.ts";
import type { BodyFor, BodyOf, EventDelivery, EventMessage } from "./patterns/events.ts";
import type { KeysMatching, Patterns } from "./patterns/events.ts";
import type { MessageSource } from "./operators/iterate.ts";
import type { RequestAllOptions, RequestOptions } from "./patterns/request.ts";
import type { PublishOptions } from "./publish/compose.ts";
import type { Publisher, PublisherOptions } from "./publish/publisher.ts";
import type { Receipt } from "./publish/outgoing.ts";
import type { Observable, Observer } from "./support/rx.ts";

/** The `keys` option of a topic with events: patterns that each take at least one of them. */
export interface EventKeys<E, P extends string> {
  /** Keys, or patterns in which `*` is one word and `#` any number. */
  keys: Patterns<E, P> | readonly Patterns<E, P>[];
}

/** A topic exchange that has a codec for each key. */
export interface EventTopic<E> extends
  Omit<
    Topic<BodyOf<E, keyof E>>,
    "publish" | "publisher" | "request" | "requestAll" | "listen" | "consume"
  > {
  /** Sends the body of the event that `key` names. */
  publish<K extends keyof E & string>(
    body: NoInfer<BodyFor<E, K> | Message<BodyFor<E, K>>>,
    options: PublishOptions & { key: K },
  ): Promise<Receipt>;
  /** Forwards a message of one of the events, with its own key. */
  publish(message: EventMessage<E>, options?: Omit<PublishOptions, "key">): Promise<Receipt>;
  /** An Observer that publishes bodies of the event that `key` names. */
  publisher<K extends keyof E & string>(
    options: Omit<PublisherOptions<NoInfer<BodyFor<E, K>>>, "key"> & { key: K },
  ): Publisher<BodyFor<E, K>>;
  /** An Observer that chooses each body's key. Only the codec can tell whether the two agree. */
  publisher(
    options: Omit<PublisherOptions<BodyOf<E, keyof E>>, "key"> & {
      key: (body: BodyOf<E, keyof E>, cause: Message<unknown> | undefined) => keyof E & string;
    },
  ): Publisher<BodyOf<E, keyof E>>;
  /** An Observer that forwards messages of the events, with their own keys. */
  publisher(
    options?: Omit<PublisherOptions<BodyOf<E, keyof E>>, "key">,
  ): Omit<Publisher<never>, "next"> & Observer<EventMessage<E>>;
  /** Sends the event that `key` names as a request, and resolves with the first reply. */
  request<K extends keyof E & string, R = unknown>(
    body: NoInfer<BodyFor<E, K> | Message<BodyFor<E, K>>>,
    options: RequestOptions<R> & { key: K },
  ): Promise<Message<R>>;
  /** Sends the event that `key` names as a request, and emits the replies that come in time. */
  requestAll<K extends keyof E & string, R = unknown>(
    body: NoInfer<BodyFor<E, K> | Message<BodyFor<E, K>>>,
    options: RequestAllOptions<R> & { key: K },
  ): Observable<Message<R>>;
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
