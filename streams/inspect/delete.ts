import { countsOnceConsumersLeft, type QueueCounts } from "../amqp/counts.ts";
import { mayBeQuorum } from "../amqp/topology.ts";
import type { BusContext } from "../consume/context.ts";
import { scanQueue } from "./scan.ts";

/**
 * Deletes a queue that has no messages and no consumers. If it has some, gives their counts.
 * A quorum queue refuses AMQP's own if-empty, and a count of 0 may be made up, so this consumes.
 */
export async function deleteIfEmpty(
  bus: BusContext,
  name: string,
): Promise<QueueCounts | undefined> {
  // A quorum queue counts a consumer that has stopped until its last acknowledgements have landed.
  const counts = await bus.consuming.run((session) => countsOnceConsumersLeft(session, name, 0));
  if (!counts) return undefined;
  if (counts.messageCount + counts.consumerCount > 0) return counts;
  const spec = { name, durable: true, arguments: {}, explicit: [] };
  return await scanQueue(bus, spec, async (scan) => {
    const { reader, queue } = scan;
    const isQuorum = mayBeQuorum(queue);
    if (isQuorum && ((await scan.consume(1)).length > 0 || reader.otherConsumers > 0)) {
      return { messageCount: scan.depth, consumerCount: reader.otherConsumers };
    }
    const options = { ifEmpty: !isQuorum, ifUnused: !isQuorum };
    await bus.topology.remove(reader.connection.shared, "Queue", name, options);
  });
}
