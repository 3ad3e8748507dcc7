// What one scan has fetched is hidden from another, so scans of a queue take turns.
import { ownerOfParked } from "../amqp/declarations.ts";
import { replyCode } from "../amqp/refusals.ts";
import type { BusContext } from "../consume/context.ts";
import { quote, WarrenError } from "../support/errors.ts";
import { backoffDelay, sleep } from "../support/time.ts";

/** Longer than the broker takes to notice that the holder's connection is dead. */
const MAX_WAIT = 60_000;
const OPTIONS = { exclusive: true, durable: false, arguments: { "x-queue-type": "classic" } };

/** Runs `work` when this bus's earlier scans of the queue are over. A parked queue is also locked. */
export function exclusively<T>(bus: BusContext, queue: string, work: () => Promise<T>): Promise<T> {
  const owner = ownerOfParked(queue);
  return bus.scans.run(queue, () => owner ? withLock(bus, `${owner}.#look`, work) : work());
}

/**
 * Keeps other processes out while `work` runs. The lock is an exclusive queue, so it ends with its
 * connection. A user who may not create it goes without.
 */
async function withLock<T>(bus: BusContext, name: string, work: () => Promise<T>): Promise<T> {
  const action = `wait for ${quote(name)}`;
  const deadline = performance.now() + MAX_WAIT;
  for (let tries = 1; performance.now() < deadline; tries++) {
    const { session, refusal } = await bus.consuming.run(async (session) => {
      const refusal = await session.ask(action, (it) => it.assertQueue(name, OPTIONS))
        .then(() => undefined, (error) => replyCode(error) ?? Promise.reject(error));
      return { session, refusal };
    });
    // 405 means that another connection has the lock. After any other refusal, work goes on without it.
    if (refusal !== 405) {
      const unlock = () => session.ask(action, (it) => it.deleteQueue(name)).catch(() => {});
      return await work().finally(() => refusal || unlock());
    }
    await sleep(backoffDelay(tries, 20, 1000), bus.consuming.signal);
  }
  throw new WarrenError("REJECTED", `Another process has held ${quote(name)} for a minute.`);
}
