// Subscriptions that take nothing away, and so have nothing for the program to acknowledge.
import type { Session } from "../amqp/connection.ts";
import type { Declared } from "../amqp/topology.ts";
import { TrackedObservable } from "../flow/tracked.ts";
import { Hold, type PrefetchWindow } from "../flow/window.ts";
import type { Decoder } from "../message/decoder.ts";
import { Message } from "../message/message.ts";
import type { RawMessage } from "../message/raw.ts";
import { iterable, type MessageSource } from "../operators/iterate.ts";
import { messageOf, quote } from "../support/errors.ts";
import type { MaybePromise } from "../support/values.ts";
import {
  checkSourceOptions,
  DEFAULT_TRAITS,
  type DeliveryChannel,
  type QueueTraits,
} from "./source.ts";
import type { Receiver, ReceiverContext, SourceOptions, SourceTopology } from "./source.ts";
import { BrokerSubscription, type SubscribeContext } from "./subscription.ts";

/** A source whose every subscriber gets a subscription of its own. */
export function listen<M>(
  bus: SubscribeContext,
  source: SourceTopology,
  options: SourceOptions,
  makeReceiver: (context: ReceiverContext) => Receiver,
): MessageSource<M> {
  checkSourceOptions(options);
  return iterable(
    new TrackedObservable<M>((subscriber) => {
      new BrokerSubscription(bus, source, options, subscriber, makeReceiver);
    }),
  );
}

/** Acknowledges its message when it is freed, which only makes room for the next one. */
class ListenerHold extends Hold {
  constructor(
    window: PrefetchWindow,
    message: Message<unknown>,
    readonly channel: DeliveryChannel,
    readonly tag: number,
  ) {
    super(window, message);
  }

  protected override onFree(): void {
    this.channel.settle(this.tag, "ack");
  }
}

/** Makes the messages of a temporary subscription. */
export class Listener implements Receiver {
  readonly durable = false;
  readonly traits: QueueTraits = DEFAULT_TRAITS;
  protected readonly Message: typeof Message<unknown> = Message;

  constructor(readonly context: ReceiverContext, readonly decoder: Decoder) {}

  open(_queue: Declared, _session: Session, isResuming: boolean): MaybePromise<void> {
    if (isResuming) this.context.reporter.reportGap("the temporary subscription was down");
  }

  decode(raw: RawMessage): MaybePromise<unknown> {
    return this.decoder.decode(raw);
  }

  accept(raw: RawMessage, body: unknown, channel: DeliveryChannel): Hold {
    const message = new this.Message(body, { raw, codec: this.decoder.codecOf(raw) });
    return new ListenerHold(this.context.window, message, channel, raw.fields.deliveryTag);
  }

  onDecodeError(raw: RawMessage, error: unknown, channel: DeliveryChannel): void {
    const { reporter } = this.context;
    channel.settle(raw.fields.deliveryTag, "ack");
    reporter.count("skipped");
    const message = `Skipped a message from ${quote(reporter.name)}: ${messageOf(error)}`;
    reporter.report({
      type: "skipped",
      exchange: reporter.name,
      id: raw.properties.messageId,
      error,
      message,
    });
  }
}
