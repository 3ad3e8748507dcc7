import { countsOf, type QueueCounts } from "../amqp/counts.ts";
import { mayBeQuorum } from "../amqp/topology.ts";
import type { BusContext } from "../consume/context.ts";
import { lookAt } from "./look.ts";

/**
 * Deletes a queue that has no messages and no consumers. If it has some, gives their counts.
 * A quorum queue refuses AMQP's own if-empty, and a count of 0 may be made up, so this consumes.
 */
export async function deleteIfEmpty(
  bus: BusContext,
  name: string,
): Promise<QueueCounts | undefined> {
  const counts = await bus.consuming.run((session) => countsOf(session, name));
  if (!counts) return undefined;
  if (counts.messageCount + counts.consumerCount > 0) return counts;
  const spec = { name, durable: true, arguments: {}, explicit: [] };
  return await lookAt(bus, spec, async (look) => {
    const { reader, queue } = look;
    const isQuorum = mayBeQuorum(queue);
    if (isQuorum && ((await look.consume(1)).length > 0 || reader.otherConsumers > 0)) {
      return { messageCount: look.depth, consumerCount: reader.otherConsumers };
    }
    const options = { ifEmpty: !isQuorum, ifUnused: !isQuorum };
    await bus.topology.remove(reader.connection.shared, "Queue", name, options);
  });
}
