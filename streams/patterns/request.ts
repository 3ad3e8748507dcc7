// Request and reply. Replies come by RabbitMQ's direct reply-to, which needs no queue, but reaches
// only the channel that the request left on. So requests have an outbox and a channel of their own.
import type { Channel } from "../amqp/connection.ts";
import type { ReconnectingConnection } from "../amqp/reconnecting.ts";
import { Claim } from "../flow/claim.ts";
import { type AsyncCodec, decode } from "../message/codec.ts";
import { envelopeOf, Message } from "../message/message.ts";
import type { RawMessage } from "../message/raw.ts";
import type { PublishOptions } from "../publish/compose.ts";
import { supplyChannels } from "../publish/confirms.ts";
import { newId } from "../publish/ids.ts";
import { Outbox } from "../publish/outbox.ts";
import type { Destination } from "../publish/outgoing.ts";
import { type Publisher, type Publishing, StreamPublisher } from "../publish/publisher.ts";
import { type PublishRequest, send, type Sending } from "../publish/send.ts";
import { checkIntegers, hasCode, invalid, WarrenError } from "../support/errors.ts";
import { Observable } from "../support/rx.ts";
import { MAX_DELAY } from "../support/time.ts";

/** What can be said of a request whose replies have bodies of type `R`. */
export interface ReplyOptions<R>
  extends Omit<PublishOptions, "replyTo" | "correlationId" | "mandatory" | "delay"> {
  /** Fixes the type of the replies' bodies. Default: by content type. */
  codec?: AsyncCodec<R>;
}

/** Options for `request`. */
export interface RequestOptions<R> extends ReplyOptions<R> {
  /** Milliseconds to wait for the reply. Default: 30 000. */
  timeout?: number;
}

/** Options for `requestAll`. */
export interface RequestAllOptions<R> extends ReplyOptions<R> {
  /** Milliseconds for which replies are collected. */
  within: number;
}

/** Hears of each reply to one request, and of what ends the wait early. */
interface Caller {
  reply(raw: RawMessage): void;
  fail(error: unknown): void;
}

export type Request<T, R> = PublishRequest<T> & { options: ReplyOptions<R> };

const REPLY_TO = "amq.rabbitmq.reply-to";

export class Requester {
  readonly outbox: Outbox;
  #sending: Sending;
  #link: ReconnectingConnection;
  #callers = new Map<string, Caller>();
  #started = false;

  constructor(link: ReconnectingConnection, sending: Sending) {
    this.#link = link;
    this.outbox = new Outbox(sending.outbox.bufferBytes, sending.outbox.warn);
    this.#sending = { ...sending, outbox: this.outbox };
  }

  request<T, R>(request: Request<T, R>, timeout = 30_000): Promise<Message<R>> {
    return new Promise((resolve, reject) => {
      checkIntegers({ timeout }, 1, MAX_DELAY);
      const late = () =>
        new WarrenError("TIMEOUT", `No reply came from ${request.to.label} within ${timeout} ms.`);
      const stop = this.#ask(request, timeout, () => reject(late()), {
        reply(raw) {
          stop();
          resolve(readReply(request.options.codec, raw));
        },
        fail: reject,
      });
    });
  }

  requestAll<T, R>(request: Request<T, R>, within: number): Observable<Message<R>> {
    checkIntegers({ within: within ?? NaN }, 1, MAX_DELAY);
    return new Observable((subscriber) => {
      let turn: Promise<unknown> = Promise.resolve();
      const complete = () => turn.then(() => subscriber.complete());
      return this.#ask(request, within, complete, {
        reply: (raw) =>
          turn = turn.then(() => readReply(request.options.codec, raw))
            .then((reply) => subscriber.next(reply), (error) => subscriber.error(error)),
        // If nobody is there to ask, there are no replies.
        fail: (error) => hasCode(error, "UNROUTABLE") ? complete() : subscriber.error(error),
      });
    });
  }

  /** Fails the requests that are waiting, and accepts no more. */
  close(): void {
    this.outbox.seal();
    const error = new WarrenError("CLOSED", "The bus closed before a reply came.");
    for (const caller of [...this.#callers.values()]) caller.fail(error);
    this.outbox.close(error);
  }

  /** Sends a request, and returns the function that stops listening for replies. */
  #ask<T, R>(request: Request<T, R>, ms: number, onTime: () => void, caller: Caller): () => void {
    const { signal } = request.options;
    const correlationId = newId();
    const timer = setTimeout(() => (stop(), onTime()), ms);
    const stop = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
      if (this.#callers.delete(correlationId) && sent) this.outbox.finish(sent, "withdrawn");
    };
    const fail = (error: unknown) => {
      if (!this.#callers.has(correlationId)) return;
      stop();
      caller.fail(error);
    };
    const abort = () =>
      fail(new WarrenError("ABORTED", "Stopped waiting for a reply.", signal!.reason));
    this.#callers.set(correlationId, { reply: caller.reply, fail });
    signal?.addEventListener("abort", abort);

    if (!this.#started) supplyChannels(this.#link, this.outbox, (channel) => this.#listen(channel));
    this.#started = true;
    const options = { ...request.options, replyTo: REPLY_TO, correlationId, mandatory: true };
    const cannot = signal?.aborted || (!this.#link.current && !this.#link.signal.aborted);
    const sent = cannot
      ? undefined
      : send(this.#sending, { ...request, options }, new Claim([]), (error) => {
        if (error) queueMicrotask(() => fail(error));
      });
    if (signal?.aborted) abort();
    else if (cannot) fail(lost());
    return stop;
  }

  #listen(channel: Channel): Promise<unknown> {
    // Later, so that a request which the broker refused gets the broker's reason first.
    channel.on("close", () => {
      const waiting = [...this.#callers.values()];
      setTimeout(() => waiting.forEach((caller) => caller.fail(lost())));
    });
    return channel.consume(REPLY_TO, (message) => {
      const raw = message as unknown as RawMessage | null;
      if (raw) this.#callers.get(raw.properties.correlationId!)?.reply(raw);
    }, { noAck: true });
  }
}

function lost(): WarrenError {
  return new WarrenError(
    "UNREACHABLE",
    "The connection, or the channel for replies, was lost, so no reply can come.",
  );
}

async function readReply<R>(
  codec: AsyncCodec<R> | undefined,
  raw: RawMessage,
): Promise<Message<R>> {
  return new Message(await decode(codec, raw), { raw, codec });
}

/** A caller's queue is neither declared nor missed: if the caller has left, the broker drops the reply. */
const CALLERS: Destination = {
  id: "replies",
  name: "",
  label: "the caller",
  exchange: "",
  skipsRoutingCheck: true,
  declare: () => Promise.resolve(),
  prepare(reply) {
    reply.retryOnNack = false;
    reply.properties.replyTo = undefined;
  },
};

export function replier<R>(bus: Publishing, codec: AsyncCodec<R> | undefined): Publisher<R> {
  return new StreamPublisher<R>(bus, (value, { holds, path }) => {
    const requests = !path ? [] : holds.flatMap((hold) => hold.message ?? []);
    const request = (requests[0] ?? (envelopeOf(value) && value)) as Message<unknown> | undefined;
    if (!request || requests.length > 1) {
      throw invalid("replier() can't tell which request a value answers. Make each with handle().");
    }
    const { replyTo: key, correlationId } = envelopeOf(request)!.raw.properties;
    return key ? { to: CALLERS, codec, value, options: { key, correlationId } } : undefined;
  });
}
