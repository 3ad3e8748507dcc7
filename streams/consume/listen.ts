// Subscriptions that take nothing away, and so have nothing to acknowledge.
import { Hold } from "../flow/window.ts";
import { Message } from "../message/message.ts";
import type { RawMessage } from "../message/raw.ts";
import { messageOf, quote } from "../support/errors.ts";
import { Observable } from "../support/rx.ts";
import {
  checkSourceOptions,
  type Inbox,
  type Inlet,
  READING,
  type SourceOptions,
} from "./inbox.ts";
import { type SourceKind, type Subscribing, Subscription, type Wiring } from "./subscription.ts";
import type { Decoder } from "../message/decoder.ts";

export function listen<M>(
  bus: Subscribing,
  wiring: Wiring,
  decoder: Decoder,
  options: SourceOptions,
): Observable<M> {
  checkSourceOptions(options);
  return new Observable((subscriber) => {
    new Subscription(bus, wiring, options, subscriber, (subscription, inbox) => ({
      ...reader(subscription, inbox, decoder, Message),
      open() {
        if (subscription.state === "recovering") {
          subscription.reportGap("the temporary subscription was down");
        }
        return READING;
      },
    }));
  });
}

/** Its acknowledgement only makes room for the next message. */
class Place extends Hold {
  constructor(readonly inbox: Inbox, readonly inlet: Inlet, readonly tag: number) {
    super(inbox.window);
  }

  protected override freed(): void {
    this.inlet.settle(this.tag, "ack");
    this.inbox.finished();
  }
}

/** What it has received outlives the channel, since nothing would send that again. */
export function reader(
  subscription: Subscription,
  inbox: Inbox,
  decoder: Decoder,
  Made: typeof Message<unknown>,
): Omit<SourceKind, "open"> {
  return {
    durable: false,
    decode: (raw) => decoder.decode(raw),
    accept(raw, body, inlet) {
      const place = new Place(inbox, inlet, raw.fields.deliveryTag);
      place.message = new Made(body, { raw, codec: decoder.codecOf(raw) });
      return place;
    },
    refuse({ fields, properties: { messageId: id } }: RawMessage, error, inlet) {
      inlet.settle(fields.deliveryTag, "ack");
      subscription.counts.skipped++;
      const exchange = subscription.wiring.name;
      const message = `Skipped a message from ${quote(exchange)}: ${messageOf(error)}`;
      subscription.bus.report({ type: "skipped", exchange, id, error, message });
    },
  };
}
