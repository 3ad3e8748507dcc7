// Reads one of RabbitMQ's streams. Each new consumer starts at the offset after the last that came.
import { type Connection, Session } from "../amqp/connection.ts";
import { type Arguments, toArguments } from "../amqp/declarations.ts";
import { checkSourceOptions, type Inbox, READING, type SourceOptions } from "../consume/inbox.ts";
import { reader } from "../consume/listen.ts";
import {
  type SourceKind,
  type Subscribing,
  Subscription,
  type Wiring,
} from "../consume/subscription.ts";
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
      (owner, inbox) => historian(owner, inbox, decoder, options),
    );
  });
}

function historian(
  owner: Subscription,
  inbox: Inbox,
  decoder: Decoder,
  options: ReadOptions,
): SourceKind {
  const { from = "next", follow = true } = options;
  const receiver = reader(owner, inbox, decoder, StreamMessage);
  /** The offset that should come next, once that is known. */
  let expected = typeof from === "number" ? from : undefined;
  /** The offset after the last message to read. */
  let end = Infinity;
  const isLast = (raw: RawMessage) => offsetOf(raw) + 1 >= end;
  // Offsets also skip the broker's own entries, so a jump alone doesn't mean that anything is missing.
  const checkRetention = async (connection: Connection, wanted: number) => {
    const first = await probe(connection, owner.wiring.name, "first") ?? 0;
    if (first <= wanted) return wanted;
    owner.reportGap(`the stream's retention has dropped offsets ${wanted} to ${first - 1}`);
    return first;
  };

  return {
    ...receiver,
    async open({ name }, { connection }) {
      if (expected === undefined && follow && from !== "next") return READING;
      const next = 1 + (await probe(connection, name, "last") ?? -1);
      // The broker would wait in silence until a stream that was made anew has grown that long.
      if (expected !== undefined && expected > next + 1) {
        owner.reportGap(`the stream ends before offset ${expected}, so it has been made anew`);
        expected = 0;
      }
      if (expected !== undefined) expected = await checkRetention(connection, expected);
      if (owner.state !== "starting") return READING;
      if (from === "next") expected ??= next;
      if (follow) return READING;
      end = next;
      const start = from instanceof Date
        ? await probe(connection, name, from) ?? end
        : expected ?? 0;
      if (start >= end) inbox.complete();
      return READING;
    },
    arguments: () => startingAt(expected ?? from),
    arrived(raw) {
      if (offsetOf(raw) > (expected ?? Infinity)) {
        checkRetention(owner.attached!.connection, expected!).catch(() => {});
      } else owner.upToDateAt = new Date();
      expected = offsetOf(raw) + 1;
    },
    accept(raw, body, inlet) {
      if (isLast(raw)) inbox.remaining = Math.min(inbox.remaining, 1);
      return receiver.accept(raw, body, inlet);
    },
    refuse(raw, error, inlet) {
      receiver.refuse(raw, error, inlet);
      if (isLast(raw)) inbox.complete();
    },
  };
}

function startingAt(from: string | number | Date): Arguments {
  return toArguments({ "x-stream-offset": typeof from === "number" ? BigInt(from) : from });
}

/** AMQP can't ask for the offset of a stream's first or last message, or of a time, so this reads it. */
async function probe(
  connection: Connection,
  stream: string,
  at: string | Date,
): Promise<number | undefined> {
  const session = new Session(connection);
  let offset: number | undefined;
  await session.ask(`read stream ${quote(stream)}`, async (channel) => {
    // "last" starts at the last chunk, which may hold many messages.
    await channel.prefetch(at === "last" ? 65_535 : 1);
    await channel.consume(stream, (message) => {
      if (message && (at === "last" || offset === undefined)) {
        offset = offsetOf(message as unknown as RawMessage);
      }
    }, { arguments: startingAt(at) });
    // Messages mostly come before the answer to a later request. If none has, it waits a little.
    await channel.prefetch(1);
    for (let waited = 0; offset === undefined && waited < 100; waited += 20) await sleep(20);
  }).finally(() => session.close());
  return offset;
}
