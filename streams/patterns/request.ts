// Request and reply. Replies come by RabbitMQ's direct reply-to, which needs no queue.
//
// Replies reach one channel, and are lost if that closes, as it would if the broker refused a request
// on it. So that channel only listens. Requests go out like any other publish, with its address.
import { Buffer } from "node:buffer";
import type { Channel } from "../amqp/connection.ts";
import { explain } from "../amqp/refusals.ts";
import type { BusContext } from "../consume/context.ts";
import { Claim } from "../flow/claim.ts";
import { type AsyncCodec, decode } from "../message/codec.ts";
import { envelopeOf, Message } from "../message/message.ts";
import type { RawMessage } from "../message/raw.ts";
import type { PublishOptions } from "../publish/compose.ts";
import { newId } from "../publish/ids.ts";
import type { Entry } from "../publish/outbox.ts";
import type { Destination } from "../publish/outgoing.ts";
import { type Publisher, StreamPublisher } from "../publish/publisher.ts";
import { type PublishRequest, send, soleCauseOf } from "../publish/send.ts";
import { checkIntegers, hasCode, invalid, WarrenError } from "../support/errors.ts";
import { Observable } from "../support/rx.ts";
import { MAX_DELAY } from "../support/time.ts";
import { andThen, type MaybePromise } from "../support/values.ts";

/** What can be said of a request whose replies have bodies of type `R`. */
export interface ReplyOptions<R>
  extends Omit<PublishOptions, "replyTo" | "correlationId" | "mandatory" | "delay"> {
  /** Fixes the type of the replies' bodies. Default: by content type. */
  codec?: AsyncCodec<R>;
}

/** Options for `request`. */
export interface RequestOptions<R> extends ReplyOptions<R> {
  /** Milliseconds to wait for the reply. It is also the default `ttl`. Default: 30 000. */
  timeout?: number;
}

/** Options for `requestAll`. */
export interface RequestAllOptions<R> extends ReplyOptions<R> {
  /** Milliseconds for which replies are collected. It is also the default `ttl`. */
  within: number;
}

/** Hears of each reply to one request, and of what ends the wait. */
interface Caller {
  reply(raw: RawMessage): void;
  fail(error: unknown): void;
  timeUp(): void;
}

export type Request<T, R> = PublishRequest<T> & { options: ReplyOptions<R> };

/** The name to consume from for direct replies. Each caller's address begins with it too. */
export const REPLY_TO = "amq.rabbitmq.reply-to";

const requesters = new WeakMap<BusContext, Requester>();

export function requesterOf(bus: BusContext): Requester {
  if (!requesters.has(bus)) requesters.set(bus, new Requester(bus));
  return requesters.get(bus)!;
}

class Requester {
  #callers = new Map<string, Pick<Caller, "reply" | "fail">>();
  #address: MaybePromise<string> | undefined;

  constructor(readonly bus: BusContext) {}

  request<T, R>(request: Request<T, R>, timeout = 30_000): Promise<Message<R>> {
    return new Promise((resolve, reject) => {
      checkIntegers({ timeout }, 1, MAX_DELAY);
      const stop = this.#ask(request, timeout, {
        reply(raw) {
          stop();
          resolve(readReply(request.options.codec, raw));
        },
        fail: reject,
        timeUp() {
          const message = `No reply came from ${request.to.label} within ${timeout} ms.`;
          reject(new WarrenError("TIMEOUT", message));
        },
      });
    });
  }

  requestAll<T, R>(request: Request<T, R>, within: number): Observable<Message<R>> {
    checkIntegers({ within: within ?? NaN }, 1, MAX_DELAY);
    return new Observable((subscriber) => {
      // Decoding may be asynchronous, so each step waits for the one before.
      let previous: Promise<unknown> = Promise.resolve();
      const complete = () => previous.then(() => subscriber.complete());
      return this.#ask(request, within, {
        reply: (raw) =>
          previous = previous.then(() => readReply(request.options.codec, raw))
            .then((reply) => subscriber.next(reply), (error) => subscriber.error(error)),
        // If nobody is there to ask, there are no replies.
        fail: (error) => hasCode(error, "UNROUTABLE") ? complete() : subscriber.error(error),
        timeUp: complete,
      });
    });
  }

  /** Fails every request that waits for a reply. */
  failAll(error: unknown): void {
    for (const caller of [...this.#callers.values()]) caller.fail(error);
  }

  /** Sends a request, and returns the function that stops waiting for replies. */
  #ask<T, R>(request: Request<T, R>, ms: number, caller: Caller): () => void {
    const { signal, ttl = ms } = request.options;
    const correlationId = newId();
    let sent: Entry | undefined;
    const timer = setTimeout(() => (stop(), caller.timeUp()), ms);
    const stop = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
      if (this.#callers.delete(correlationId) && sent) this.bus.outbox.finish(sent, "withdrawn");
    };
    const fail = (error: unknown) => {
      if (!this.#callers.has(correlationId)) return;
      stop();
      caller.fail(error);
    };
    const abort = () =>
      fail(new WarrenError("ABORTED", "Stopped waiting for a reply.", signal!.reason));
    const sendWith = (replyTo: string) => {
      if (!this.#callers.has(correlationId)) return;
      const options = { ...request.options, ttl, replyTo, correlationId, mandatory: true };
      sent = send(this.bus, { ...request, options, isRequest: true }, new Claim([]), (error) => {
        if (error) queueMicrotask(() => fail(error));
      });
    };
    this.#callers.set(correlationId, { reply: caller.reply, fail });
    signal?.addEventListener("abort", abort);
    if (signal?.aborted) abort();
    else andThen(this.#address ??= this.#listen(), sendWith)?.catch(fail);
    return stop;
  }

  /** Opens the channel for replies, and gives its address. */
  async #listen(): Promise<string> {
    const { current, signal } = this.bus.publishing;
    try {
      if (signal.aborted) throw new WarrenError("CLOSED", "Cannot request: the bus is closed.");
      const channel = await (current?.channel() ?? Promise.reject(lost()));
      await channel.consume(REPLY_TO, (message) => this.#receive(message as never), {
        noAck: true,
      });
      const address = await addressOf(channel);
      channel.on("close", () => {
        this.#address = undefined;
        this.failAll(lost());
      });
      return this.#address = address;
    } catch (error) {
      await Promise.resolve();
      this.#address = undefined;
      const refusal = explain(error, "listen for replies");
      throw refusal instanceof WarrenError ? refusal : lost();
    }
  }

  #receive(raw: RawMessage | null): void {
    const id = raw?.properties.correlationId;
    if (id !== undefined) return this.#callers.get(id)?.reply(raw!);
    this.bus.warnOnce(
      "A reply came with no correlation id, so it was dropped. The responder must copy the " +
        "request's correlationId, as replier() does.",
    );
  }
}

/** The broker writes a channel's address into what it publishes, so an unroutable message brings it back. */
function addressOf(channel: Channel): Promise<string> {
  return new Promise((resolve, reject) => {
    channel.once("return", ({ properties }) => resolve(properties.replyTo));
    channel.once("error", reject).once("close", reject);
    channel.publish("", newId(), Buffer.alloc(0), { replyTo: REPLY_TO, mandatory: true });
  });
}

function lost(): WarrenError {
  return new WarrenError("UNREACHABLE", "The connection was lost, so no reply can come.");
}

async function readReply<R>(
  codec: AsyncCodec<R> | undefined,
  raw: RawMessage,
): Promise<Message<R>> {
  return new Message(await decode(codec, raw), { raw, codec });
}

/** The way to whoever waits at an address. If that caller has left, the broker drops the reply. */
export const CALLERS: Destination = {
  id: "replies",
  name: "",
  label: "the caller",
  exchange: "",
  skipsRoutingCheck: true,
  routesByKey: () => true,
  declare: () => Promise.resolve(),
  // A queue that is being deleted refuses once. One that is full must not hold the request for ever.
  maxResends: 1,
  prepare: ({ properties }) => ({ ...properties, replyTo: undefined }),
};

export function replier<R>(bus: BusContext, codec: AsyncCodec<R> | undefined): Publisher<R> {
  return new StreamPublisher<R>(bus, (value, claim) => {
    const request = soleCauseOf(value, claim);
    if (!request) {
      throw invalid("replier() can't tell which request a value answers. Make each with handle().");
    }
    const { replyTo: key, correlationId } = envelopeOf(request)!.raw.properties;
    return key ? { to: CALLERS, codec, value, options: { key, correlationId } } : undefined;
  });
}
