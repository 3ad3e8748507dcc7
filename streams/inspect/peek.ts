import type { QueueSpec } from "../amqp/declarations.ts";
import { deliveryLimitOf, mayBeQuorum, parksByItself } from "../amqp/topology.ts";
import type { BusContext } from "../consume/context.ts";
import { MAX_PREFETCH } from "../consume/sizing.ts";
import { deathOf, type RawMessage } from "../message/raw.ts";
import { quote, WarrenError } from "../support/errors.ts";
import { type QueueScan, scanQueue } from "./scan.ts";
import { eachParked } from "./parked.ts";

/** Below this delivery limit, a few looks would use up much of what a message's handlers need. */
const AMPLE_LIMIT = 100;

/** Fetches the first `limit` messages of a queue, and requeues them. */
export function peek(
  bus: BusContext,
  spec: QueueSpec,
  { limit, force }: { limit: number; force: boolean },
): Promise<RawMessage[]> {
  return scanQueue(bus, spec, async (scan) => {
    const shown: RawMessage[] = [];
    if (scan.alwaysRotates) {
      await eachParked(scan, { keepsSome: true }, (raw) => shown.push(raw) < limit);
      return shown;
    }
    if (!force) refuseIfUnsafe(scan);
    const { queue, reader } = scan;
    // With no delivery limit, RabbitMQ 3 puts a basic.nack's message at the back of a quorum queue.
    // What one consumer had when its channel closed stays at the front.
    const hasNoLimit = deliveryLimitOf(queue, reader.connection) === Infinity;
    if (mayBeQuorum(queue) && hasNoLimit && scan.canConsume) {
      return await scan.consume(Math.min(limit, MAX_PREFETCH));
    }
    let last: RawMessage | undefined;
    while (shown.length < limit && (last = await scan.next())) shown.push(last);
    // A quorum queue puts requeued messages behind those that were requeued before. Fetching all of
    // those too keeps the order.
    while (mayBeQuorum(queue) && last && wasRequeued(last)) last = await scan.next();
    return shown;
  });
}

function refuseIfUnsafe({ queue, reader }: QueueScan): void {
  const limit = deliveryLimitOf(queue, reader.connection);
  if (!mayBeQuorum(queue) || (parksByItself(queue) && limit >= AMPLE_LIMIT)) return;
  const danger = parksByItself(queue)
    ? `its delivery limit is only ${limit}`
    : "this one may drop a message at its delivery limit";
  throw new WarrenError(
    "REJECTED",
    `Cannot look at queue ${quote(queue.name)}: a quorum queue counts each look as a delivery, ` +
      `and ${danger}. To look anyway, give force: true, or --force to the subscriber. That uses ` +
      "one delivery of each message shown, and of any redelivered ones right behind them.",
  );
}

/** A dead letter that was rejected in another queue arrives marked as redelivered, so it tells nothing. */
function wasRequeued(raw: RawMessage): boolean {
  return raw.fields.redelivered && !/rejected|delivery_limit/.test(`${deathOf(raw)?.reason}`);
}
