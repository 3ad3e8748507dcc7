// Subscriptions that take nothing away, and so have nothing for the program to acknowledge.
import { TrackedObservable } from "../flow/tracked.ts";
import { Hold } from "../flow/window.ts";
import type { Decoder } from "../message/decoder.ts";
import { Message } from "../message/message.ts";
import type { RawMessage } from "../message/raw.ts";
import { iterable, type MessageSource } from "../operators/iterate.ts";
import { messageOf, quote } from "../support/errors.ts";
import type { MaybePromise } from "../support/values.ts";
import type { Inbox } from "./inbox.ts";
import {
  checkSourceOptions,
  DEFAULT_TRAITS,
  type DeliveryChannel,
  type QueueTraits,
} from "./source.ts";
import type { Receiver, SourceOptions, SourceTopology } from "./source.ts";
import { BrokerSubscription, type SubscribeContext } from "./subscription.ts";

/** A source whose every subscriber gets a subscription of its own. */
export function listen<M>(
  bus: SubscribeContext,
  source: SourceTopology,
  options: SourceOptions,
  makeReceiver: (subscription: BrokerSubscription) => Receiver,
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
  constructor(readonly inbox: Inbox, readonly channel: DeliveryChannel, readonly tag: number) {
    super(inbox.window);
  }

  protected override onFree(): void {
    this.channel.settle(this.tag, "ack");
    this.inbox.finished();
  }
}

/** Makes the messages of a temporary subscription. */
export class Listener implements Receiver {
  readonly durable = false;
  protected readonly Message: typeof Message<unknown> = Message;

  constructor(readonly subscription: BrokerSubscription, readonly decoder: Decoder) {}

  open(..._queue: unknown[]): MaybePromise<QueueTraits> {
    if (this.subscription.state === "recovering") {
      this.subscription.reportGap("the temporary subscription was down");
    }
    return DEFAULT_TRAITS;
  }

  decode(raw: RawMessage): MaybePromise<unknown> {
    return this.decoder.decode(raw);
  }

  accept(raw: RawMessage, body: unknown, channel: DeliveryChannel): Hold {
    const hold = new ListenerHold(this.subscription.inbox, channel, raw.fields.deliveryTag);
    hold.message = new this.Message(body, { raw, codec: this.decoder.codecOf(raw) });
    return hold;
  }

  onDecodeError(
    { fields, properties }: RawMessage,
    error: unknown,
    channel: DeliveryChannel,
  ): void {
    const { counts, bus, source: { name: exchange } } = this.subscription;
    channel.settle(fields.deliveryTag, "ack");
    counts.skipped++;
    const message = `Skipped a message from ${quote(exchange)}: ${messageOf(error)}`;
    bus.report({ type: "skipped", exchange, id: properties.messageId, error, message });
  }
}
