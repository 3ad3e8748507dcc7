// Reads one of RabbitMQ's streams. Each new consumer starts at the offset after the last that came.
import { type Connection, Session } from "../amqp/connection.ts";
import { countsOf } from "../amqp/counts.ts";
import { type Arguments, toArguments } from "../amqp/declarations.ts";
import type { Declared } from "../amqp/topology.ts";
import { Listener } from "../consume/listen.ts";
import { MAX_PREFETCH } from "../consume/sizing.ts";
import type { DeliveryChannel, ReceiverContext, SourceOptions } from "../consume/source.ts";
import type { Hold } from "../flow/window.ts";
import type { Decoder } from "../message/decoder.ts";
import { header } from "../message/headers.ts";
import { envelopeOf, Message } from "../message/message.ts";
import type { RawMessage } from "../message/raw.ts";
import { invalid, quote } from "../support/errors.ts";
import { within } from "../support/time.ts";

/** Options for reading a stream. */
export interface ReadOptions extends SourceOptions {
  /**
   * Where to start: the oldest message, the next to come, an offset or a time. Default: `"next"`,
   * or `"first"` with `follow: false`.
   */
  from?: "first" | "next" | number | Date;
  /** Whether to go on with new messages. If not, it completes at the present end. Default: true. */
  follow?: boolean;
}

export function checkReadOptions({ from = "next" }: ReadOptions): void {
  const valid = from instanceof Date
    ? from.getTime() >= 0
    : Number.isSafeInteger(from) && +from >= 0;
  if (!valid && from !== "first" && from !== "next") {
    throw invalid(`from must be "first", "next", an offset or a Date; got ${from}.`);
  }
}

/** A message from a stream. */
export class StreamMessage<T> extends Message<T> {
  /** Its place in the stream. Reading from `offset + 1` goes on after it. */
  readonly offset: number = offsetOf(envelopeOf(this)!.raw);
}

function offsetOf({ properties }: RawMessage): number {
  return Number(header(properties.headers, "x-stream-offset"));
}

export class StreamReader extends Listener {
  protected override readonly Message: typeof Message<unknown> = StreamMessage;
  #from: NonNullable<ReadOptions["from"]>;
  #follow: boolean;
  /** The offset that should come next, once that is known. */
  #expected: number | undefined;
  /** The offset after the last message to read. */
  #end = Infinity;
  #connection: Connection | undefined;
  isExhausted = false;

  constructor(context: ReceiverContext, decoder: Decoder, options: ReadOptions) {
    super(context, decoder);
    const { follow = true, from = follow ? "next" : "first" } = options;
    [this.#from, this.#follow] = [from, follow];
    if (typeof from === "number") this.#expected = from;
  }

  override async open({ name }: Declared, session: Session, isResuming: boolean): Promise<void> {
    const from = this.#from;
    this.#connection = session.connection;
    if (this.#expected === undefined && this.#follow && from !== "next") return;
    const { first, next, atDate } = await offsetsOf(session.connection, name, from);
    // The broker would wait in silence until a stream that was made anew has grown that long.
    if (this.#expected !== undefined && this.#expected > next + 1) {
      this.context.reporter.reportGap(
        `the stream ends before offset ${this.#expected}, so it has been made anew`,
      );
      this.#expected = 0;
    }
    if (this.#expected !== undefined) this.#expected = this.#retained(this.#expected, first);
    if (isResuming) return;
    if (from === "next") this.#expected ??= next;
    if (this.#follow) return;
    this.#end = next;
    this.isExhausted = (from instanceof Date ? atDate : this.#expected ?? 0) >= next;
  }

  arguments(): Arguments {
    return startingAt(this.#expected ?? this.#from);
  }

  /** RabbitMQ 3 sends whole chunks, so a consumer that is being replaced may overlap with the next. */
  isRepeat(raw: RawMessage): boolean {
    const [offset, expected] = [offsetOf(raw), this.#expected];
    if (expected !== undefined && offset < expected) return true;
    // Offsets also skip the broker's own entries, so a jump alone doesn't mean that anything is missing.
    if (expected !== undefined && offset > expected) {
      offsetsOf(this.#connection!, this.context.reporter.name)
        .then(({ first }) => this.#retained(expected, first), () => {});
    }
    this.#expected = offset + 1;
    return false;
  }

  rewindTo(raw: RawMessage): void {
    this.#expected = offsetOf(raw);
  }

  override accept(raw: RawMessage, body: unknown, channel: DeliveryChannel): Hold {
    this.isExhausted = offsetOf(raw) + 1 >= this.#end;
    const hold = super.accept(raw, body, channel);
    this.context.reporter.noteUpToDate((hold.message as Message<unknown>).receivedAt);
    return hold;
  }

  override onDecodeError(raw: RawMessage, error: unknown, channel: DeliveryChannel): void {
    super.onDecodeError(raw, error, channel);
    this.isExhausted = offsetOf(raw) + 1 >= this.#end;
  }

  /** `wanted`, or the stream's `first` offset if retention has dropped that one. */
  #retained(wanted: number, first: number): number {
    if (first <= wanted) return wanted;
    this.context.reporter.reportGap(
      `the stream's retention has dropped offsets ${wanted} to ${first - 1}`,
    );
    return first;
  }
}

function startingAt(from: string | number | Date): Arguments {
  return toArguments({ "x-stream-offset": typeof from === "number" ? BigInt(from) : from });
}

/**
 * AMQP can't tell that a stream is empty, and its count of messages is seconds old. So a stream is
 * taken for empty if the count is 0 and no message comes in this many milliseconds.
 */
const EMPTY_AFTER = 250;
/** If the count isn't 0 and no message comes in this long, the subscription tries again. */
const BROKEN_AFTER = 30_000;

/** AMQP can't ask for a stream's offsets, so this reads its first message and its last chunk. */
function offsetsOf(
  connection: Connection,
  stream: string,
  from?: ReadOptions["from"],
): Promise<{ first: number; next: number; atDate: number }> {
  const session = new Session(connection);
  return session.ask(`read stream ${quote(stream)}`, async (channel) => {
    const reachedEnd = Promise.withResolvers<void>();
    const read = async (at: string | Date, prefetch: number) => {
      const offsets: number[] = [];
      await channel.prefetch(prefetch);
      await channel.consume(stream, (message) => {
        if (message) offsets.push(offsetOf(message as unknown as RawMessage));
        if (at === "last") reachedEnd.resolve();
      }, { arguments: startingAt(at) });
      return offsets;
    };
    const first = await read("first", 1);
    const atDate = from instanceof Date ? await read(from, 1) : [];
    // The broker serves a channel's consumers together, so when this one has messages, all do.
    const last = await read("last", MAX_PREFETCH);
    const { messageCount = 0 } = await countsOf(connection.shared, stream).catch(() => {}) ?? {};
    await within(messageCount + first.length > 0 ? BROKEN_AFTER : EMPTY_AFTER, reachedEnd.promise);
    // The answer comes behind the rest of the chunk.
    await channel.prefetch(1);
    if (last.length === 0 && messageCount > 0) throw new Error("the stream sends nothing");
    const next = 1 + (last.at(-1) ?? -1);
    return { first: first[0] ?? 0, next, atDate: atDate[0] ?? next };
  }).finally(() => session.close());
}
