import type { QueueSpec } from "../amqp/declarations.ts";
import type { BusContext } from "../consume/context.ts";
import { asSent } from "../message/codec.ts";
import { Message } from "../message/message.ts";
import type { Destination } from "../publish/outgoing.ts";
import { publish } from "../publish/send.ts";
import { scanQueue } from "./scan.ts";

/** Options for `moveTo`. */
export interface MoveOptions {
  /** At most this many. */
  limit?: number;
  /** The routing key, in place of each message's own. */
  key?: string;
  /** Whether a message that reaches no queue stops the move. Default: true. */
  mandatory?: boolean;
  /** Stops the move after the messages that are on their way. */
  signal?: AbortSignal;
  /** Called after each confirm. */
  onProgress?: (moved: number, total: number) => void;
}

/** Moves the messages that a queue has now, and gives their number. */
export function move(
  bus: BusContext,
  from: QueueSpec,
  to: Destination,
  { limit = Infinity, key, mandatory = true, signal, onProgress }: MoveOptions,
): Promise<number> {
  // An exchange may route one message nowhere, and later ones must not get past that.
  const oneAtATime = mandatory && to.queue === undefined;
  return scanQueue(bus, from, async (scan) => {
    const options = { key, mandatory, signal: scan.reader.signal };
    let moved = 0;
    let failure: { error: unknown } | undefined;
    const count = () => {
      moved++;
      // A throw must not keep a message whose copy is confirmed from being removed.
      try {
        onProgress?.(moved, Math.min(scan.depth, limit));
      } catch (error) {
        failure ??= { error };
      }
    };
    while (moved < limit && !signal?.aborted) {
      const batch = await scan.nextBatch(oneAtATime ? 1 : limit - moved);
      if (batch.length === 0) break;
      for (const raw of batch) {
        const value = new Message(undefined, { raw, codec: asSent });
        const confirmed = publish(
          bus,
          { to, codec: undefined, value, options },
          scan.reader.newHold(),
        );
        scan.reader.removeAfter(raw, confirmed.then(count));
      }
      await scan.endBatch();
      if (failure) throw failure.error;
    }
    return moved;
  });
}
