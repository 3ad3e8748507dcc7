import { quote, WarrenError } from "../support/errors.ts";
import type { MaybePromise } from "../support/values.ts";
import { asSent, type AsyncCodec, decode } from "./codec.ts";
import type { Envelope } from "./message.ts";
import { originOf, type RawMessage } from "./raw.ts";

/** A codec for each routing key. */
export type EventCodecs = Record<string, AsyncCodec<unknown>>;

/** Chooses the codec of an exchange's or queue's messages: one for all, one for each key, or none. */
export class Decoder {
  constructor(readonly codec?: AsyncCodec<unknown>, readonly events?: EventCodecs) {}

  /** Throws if there is a codec for each key, but none for this one. */
  codecFor(key: string, code: "UNENCODABLE" | "UNDECODABLE"): AsyncCodec<unknown> | undefined {
    if (!this.events) return this.codec;
    if (Object.hasOwn(this.events, key)) return this.events[key];
    const known = Object.keys(this.events).map((it) => quote(it)).join(", ");
    throw new WarrenError(
      code,
      `There is no codec for key ${quote(key)}. The events are ${known}.`,
    );
  }

  codecOf(raw: RawMessage): AsyncCodec<unknown> | undefined {
    return this.events ? this.codecFor(originOf(raw).key, "UNDECODABLE") : this.codec;
  }

  decode(raw: RawMessage): MaybePromise<unknown> {
    return decode(this.codecOf(raw), raw);
  }

  /** For looking at a message, which must not fail: a body that can't be read stays bytes. */
  async show<M>(Kind: new (body: never, envelope: Envelope) => M, raw: RawMessage): Promise<M> {
    try {
      return new Kind(await this.decode(raw) as never, { raw, codec: this.codecOf(raw) });
    } catch {
      return new Kind(decode(asSent, raw) as never, { raw, codec: asSent });
    }
  }
}
