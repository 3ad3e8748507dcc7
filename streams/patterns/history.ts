// Reads one of RabbitMQ's streams. Each new consumer starts at the offset after the last that came.
import type { Session } from "../amqp/connection.ts";
import { checkSourceOptions, type SourceOptions } from "../consume/intake.ts";
import { NO_LIMITS, reader } from "../consume/listen.ts";
import { type Kind, type Subscribing, Subscription, type Wiring } from "../consume/subscription.ts";
import type { Intake } from "../consume/intake.ts";
import type { Decoder } from "../message/decoder.ts";
import { header } from "../message/headers.ts";
import { envelopeOf, Message } from "../message/message.ts";
import type { RawMessage } from "../message/raw.ts";
import { invalid, quote } from "../support/errors.ts";
import { Observable } from "../support/rx.ts";
import { sleep } from "../support/time.ts";

/** Options for reading a stream. */
export interface ReadOptions extends SourceOptions {
  /** Where to start: the oldest message, the next to come, an offset or a time. Default: `"next"`. */
  from?: "first" | "next" | number | Date;
  /** Whether to go on with new messages. If not, it completes at the present end. Default: true. */
  follow?: boolean;
}

/** A message from a stream. */
export class StreamMessage<T> extends Message<T> {
  /** Its place in the stream. Reading from `offset + 1` goes on after it. */
  readonly offset: number = offsetOf(envelopeOf(this)!.raw);
}

function offsetOf({ properties }: RawMessage): number {
  return Number(header(properties.headers, "x-stream-offset"));
}

export function read<M>(
  bus: Subscribing,
  wiring: Wiring,
  decoder: Decoder,
  options: ReadOptions,
): Observable<M> {
  const { from = "next" } = options;
  checkSourceOptions(options);
  const valid = from instanceof Date
    ? from.getTime() >= 0
    : Number.isSafeInteger(from) && +from >= 0;
  if (!valid && from !== "first" && from !== "next") {
    throw invalid(`from must be "first", "next", an offset or a Date; got ${from}.`);
  }
  return new Observable((subscriber) => {
    new Subscription(
      bus,
      wiring,
      options,
      subscriber,
      (owner, intake) => historian(owner, intake, decoder, options),
    );
  });
}

function historian(
  owner: Subscription,
  intake: Intake,
  decoder: Decoder,
  options: ReadOptions,
): Kind {
  const { from = "next", follow = true } = options;
  const receiver = reader(owner, intake, decoder, StreamMessage);
  /** The offset that should come next, once that is known. */
  let expected = typeof from === "number" ? from : undefined;
  /** Whether the next message is the first of a new consumer. */
  let resuming = false;
  /** The offset after the last message to read. */
  let end = Infinity;
  const reach = (raw: RawMessage) => {
    if (offsetOf(raw) + 1 >= end) intake.remaining = Math.min(intake.remaining, 1);
  };

  return {
    ...receiver,
    async open({ name }, session) {
      if (owner.state !== "starting" || (follow && from !== "next")) return NO_LIMITS;
      const next = await nextOffset(session, name);
      if (from === "next") expected = next;
      if (follow) return NO_LIMITS;
      end = next;
      const empty = from instanceof Date
        ? await nextOffset(session, name, from) === 0
        : (expected ?? 0) >= end;
      if (empty) intake.complete();
      return NO_LIMITS;
    },
    arguments() {
      resuming = true;
      return { "x-stream-offset": position(expected ?? from) };
    },
    arrived(raw) {
      const offset = offsetOf(raw);
      if (resuming && offset > (expected ?? Infinity)) {
        owner.reportGap(`the stream's retention has dropped offsets ${expected} to ${offset - 1}`);
      }
      resuming = false;
      expected = offset + 1;
      owner.soundAt = new Date();
    },
    accept(raw, body, inlet) {
      reach(raw);
      return receiver.accept(raw, body, inlet);
    },
    refuse(raw, error, inlet) {
      receiver.refuse(raw, error, inlet);
      if (offsetOf(raw) + 1 >= end) intake.complete();
    },
  };
}

function position(from: string | number | Date): unknown {
  if (from instanceof Date) return { "!": "timestamp", value: Math.floor(from.getTime() / 1000) };
  return typeof from === "number" ? { "!": "long", value: from } : from;
}

/**
 * AMQP can't ask where a stream ends, so this reads its last chunk, and gives the offset after
 * that. Given a time, it reads one message, and so gives 0 if there is none since then.
 */
function nextOffset(session: Session, stream: string, since?: Date): Promise<number> {
  return session.ask(`read stream ${quote(stream)}`, async (channel) => {
    let next = 0;
    await channel.prefetch(since ? 1 : 65_535);
    const { consumerTag } = await channel.consume(stream, (message) => {
      if (message) next = offsetOf(message as unknown as RawMessage) + 1;
    }, { arguments: { "x-stream-offset": position(since ?? "last") } });
    // The chunk is sent before the answer to a later request, unless the stream is on another node.
    await channel.prefetch(1);
    for (let waited = 0; next === 0 && waited < 100; waited += 20) await sleep(20);
    await channel.cancel(consumerTag);
    // Closing would do as well, but the channel goes on to read, and must have nothing unsettled.
    if (next > 0) channel.ackAll();
    return next;
  });
}
