// Goes through a queue's parked messages, to list, return or discard them.
import { parkedSpec, type QueueSpec } from "../amqp/declarations.ts";
import { exists, notFound } from "../amqp/topology.ts";
import type { BusContext } from "../consume/context.ts";
import { warnIfOverflowDrops } from "../consume/parking.ts";
import type { RawMessage } from "../message/raw.ts";
import { sendCopy } from "../publish/copy.ts";
import { newId } from "../publish/ids.ts";
import { toQueue } from "../publish/outgoing.ts";
import { hasCode, messageOf, quote, WarrenError } from "../support/errors.ts";
import type { MaybePromise } from "../support/values.ts";
import { type QueueScan, scanQueue } from "./scan.ts";

/** For how many milliseconds a listing waits to learn that it can publish. */
const MAX_PUBLISH_WAIT = 5000;

/** Runs `work` on a scan of the parked queue of `owner`. Resolves with nothing if there is none. */
export async function scanParked(
  bus: BusContext,
  owner: QueueSpec,
  work: (scan: QueueScan) => Promise<void>,
): Promise<void> {
  const spec = parkedSpec(owner.name);
  const isThere = await bus.consuming.run(async (session) => {
    if (await exists(session, "Queue", spec.name)) return true;
    if (!await exists(session, "Queue", owner.name)) throw notFound("Queue", owner.name);
    await bus.topology.restoreParked(session, await bus.topology.inspectQueue(session, owner));
    return false;
  });
  if (isThere) await scanQueue(bus, spec, work);
}

/** What `eachParked` is going to do. */
export interface ParkedOptions {
  /** Whether `visit` may leave a message parked. If not, at most `limit` are fetched. */
  keepsSome: boolean;
  limit?: number;
  /** Whether `visit` publishes the messages that it removes. */
  publishes?: boolean;
  /** Stops it before the next batch. */
  signal?: AbortSignal;
}

/** Shows each message to `visit`, oldest first, until that returns false. */
export async function eachParked(
  scan: QueueScan,
  { keepsSome, limit = Infinity, publishes = false, signal }: ParkedOptions,
  visit: (raw: RawMessage) => MaybePromise<boolean>,
): Promise<void> {
  if (scan.alwaysRotates) warnIfOverflowDrops(scan.bus, scan.queue);
  if (scan.alwaysRotates && (keepsSome || publishes) && scan.depth > 0) {
    const patience = publishes ? [] : [AbortSignal.timeout(MAX_PUBLISH_WAIT)];
    await checkCanPublish(scan, AbortSignal.any(patience.concat(signal ?? [])))
      .catch((error) => signal?.aborted || Promise.reject(error));
  }
  for (let left = keepsSome ? Infinity : limit; left > 0;) {
    const batch = signal?.aborted ? [] : await scan.nextBatch(left);
    // If no message is kept, nothing needs rotating, so the last batch's confirms could wait till now.
    if (!keepsSome) await scan.acknowledgeRemoved();
    left = batch.length > 0 ? left - batch.length : 0;
    for (const raw of batch) {
      if (await visit(raw)) continue;
      left = 0;
      break;
    }
    if (keepsSome || left === 0) await scan.endBatch();
  }
}

/** Rotating takes publishing, so this first sends empty messages to no queue, to see them confirmed. */
async function checkCanPublish({ bus, queue }: QueueScan, signal: AbortSignal): Promise<void> {
  const nowhere = { ...toQueue("", "nowhere", () => Promise.resolve()), skipsRoutingCheck: true };
  try {
    // An alarm blocks a connection only after it has published once.
    for (const key of [newId(), newId()]) {
      const empty = { key, content: new Uint8Array(), properties: {} };
      await sendCopy(bus.outbox, nowhere, empty, { signal });
    }
  } catch (error) {
    const silent = hasCode(error, "ABORTED");
    const cause = silent
      ? "The broker confirms no publish, as happens during an alarm."
      : messageOf(error);
    const name = quote(queue.name);
    throw new WarrenError(
      silent ? "REJECTED" : (error as WarrenError).code,
      `Cannot look at queue ${name}, since that takes publishing its messages again. ${cause}`,
      error,
    );
  }
}
