import { Observable } from "./rx.ts";
import type { Connection } from "./amqp/connection.ts";
import type { Feed } from "./amqp/feed.ts";
import { depthOf, discard } from "./amqp/topology.ts";
import { decode } from "./codec.ts";
import type { Context } from "./context.ts";
import { messageOf, quote } from "./errors.ts";
import { emit, Hold, type Window } from "./hold.ts";
import { Message } from "./message.ts";
import type { RawMessage } from "./raw.ts";
import { checkSourceOptions, type Source, Subscription } from "./subscription.ts";

export function listen<T>(context: Context, source: Source): Observable<Message<T>> {
  checkSourceOptions(source.options);
  return new Observable((subscriber) => void new Listener(context, source, subscriber));
}

/** The acknowledgement of a temporary queue's message only makes room for the next. */
class Place extends Hold {
  constructor(window: Window, readonly feed: Feed, readonly tag: number) {
    super(window);
  }

  protected override freed(): void {
    this.feed.settle(this.tag, false);
  }
}

/** A temporary subscription. What it has received outlives the channel: nothing would resend it. */
class Listener extends Subscription {
  protected receive(raw: RawMessage, feed: Feed): void {
    if (this.remaining === 0) return;
    const { codec } = this.source;
    this.context.counts.received++;
    let message: Message<unknown>;
    try {
      message = new Message(decode(codec, raw), { raw, codec });
    } catch (error) {
      feed.settle(raw.fields.deliveryTag, false);
      return this.#skip(raw, error);
    }
    const place = new Place(this.window, feed, raw.fields.deliveryTag);
    place.message = message;
    emit(this.subscriber, message, place);
    this.countEmission();
  }

  #skip({ properties: { messageId: id } }: RawMessage, error: unknown): void {
    const exchange = this.source.name;
    const message = `Skipped a message from ${quote(exchange)}: ${messageOf(error)}`;
    this.context.counts.skipped++;
    this.context.report({ type: "skipped", exchange, id, error, message });
  }

  // Nobody else wants what it fetches beyond its limit, and a restart would delete the queue.
  protected wanted(): number {
    return this.remaining > 0 ? Infinity : 0;
  }

  protected linger(): Promise<void> {
    return Promise.resolve();
  }

  protected async isCaughtUp(connection: Connection, queue: string): Promise<boolean> {
    return await depthOf(connection, queue) === 0;
  }

  protected override unused(connection: Connection, queue: string): void {
    discard(connection, queue);
  }

  protected override resumed(): void {
    this.reportGap(this.source.name, "the temporary subscription was down");
  }
}
