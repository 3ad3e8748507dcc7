// Bounds the memory that unconfirmed messages take.
import type { Hold, PrefetchWindow } from "../flow/window.ts";
import { WarrenError } from "../support/errors.ts";
import { NONE } from "../support/values.ts";
import type { Destination, Payload } from "./outgoing.ts";

/** About what a message's objects take on the heap, beyond its body and headers. */
const OVERHEAD = 512;

/** One message's part of the buffer. */
export interface Charge {
  readonly bytes: number;
  /** The hold whose share it counts against, if it came from a Warren source. */
  readonly sender: Hold | undefined;
  /** The windows that wait for it, because it found the buffer full. */
  readonly paused: PrefetchWindow[];
}

export class PublishBuffer {
  #bytes = 0;
  /** The share of all the messages that come from no Warren source. */
  #bytesWithoutSender = 0;

  constructor(readonly capacity: number) {}

  get bytes(): number {
    return this.#bytes;
  }

  /**
   * A full buffer pauses the message's source. A sender that can't be paused is refused once its own
   * messages fill the buffer.
   */
  charge(to: Destination, { content, properties }: Payload, holds: Hold[]): Charge {
    let bytes = OVERHEAD + content.length;
    properties.headers?.forEach((field) => bytes += 128 + field.length);
    const sender = holds.at(-1);
    const share = sender?.unconfirmedBytes ?? this.#bytesWithoutSender;
    if (share > 0 && share + bytes > this.capacity) {
      throw new WarrenError(
        "BUFFER_FULL",
        `Cannot publish to ${to.label}: unconfirmed messages fill bufferBytes ` +
          `(${this.capacity}). Await each publish, or use pull(), which waits for room.`,
      );
    }
    const paused = this.#bytes + bytes > this.capacity ? holds.map((hold) => hold.window) : NONE;
    const charge = { bytes, sender, paused };
    this.#count(charge, 1);
    return charge;
  }

  refund(charge: Charge): void {
    this.#count(charge, -1);
  }

  #count({ bytes, sender, paused }: Charge, sign: 1 | -1): void {
    this.#bytes += sign * bytes;
    if (sender) sender.countUnconfirmed(sign * bytes);
    else this.#bytesWithoutSender += sign * bytes;
    for (const window of paused) window.countOverflow(sign);
  }
}
