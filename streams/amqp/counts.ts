// Counts a queue's messages and consumers with a passive declare.
//
// If a quorum queue doesn't answer the broker within 250 ms, or has no leader, the broker makes up
// 0 messages and 0 consumers. So only a count above 0 proves anything.
import { quote } from "../support/errors.ts";
import { backoffDelay, sleep } from "../support/time.ts";
import type { Session } from "./connection.ts";
import { replyCode } from "./refusals.ts";

export interface QueueCounts {
  /** Messages that are ready. Those that consumers haven't acknowledged are left out. */
  messageCount: number;
  /** On a quorum queue, this includes whoever still has a message from `basic.get` or a cancelled consumer. */
  consumerCount: number;
}

/** An answer that takes this many milliseconds more than a round trip may be a made-up one. */
const SUSPICIOUSLY_SLOW = 200;

/** For how many milliseconds to wait for consumers to leave, since others may join meanwhile. */
const MAX_LEAVING_TIME = 10_000;

/**
 * Resolves with `undefined` if there is no such queue. It asks again for as long as the broker gives
 * up waiting for the queue. Zeros can still be made up while the queue has no leader.
 */
export function countsOf(session: Session, queue: string): Promise<QueueCounts | undefined> {
  const ask = () =>
    session.ask(`use queue ${quote(queue)}`, async (channel) => {
      const askedAt = performance.now();
      const counts = await channel.checkQueue(queue);
      const answeredAt = performance.now();
      const took = answeredAt - askedAt;
      if (counts.messageCount + counts.consumerCount > 0 || took < SUSPICIOUSLY_SLOW) return counts;
      // basic.qos doesn't involve the queue, so it measures the round trip alone.
      await channel.prefetch(1);
      const roundTrip = performance.now() - answeredAt;
      return took - roundTrip < SUSPICIOUSLY_SLOW ? counts : undefined;
    });
  return ask().then(
    (counts) => counts ?? countsOf(session, queue),
    (error) => replyCode(error) === 404 ? undefined : Promise.reject(error),
  );
}

/**
 * Runs `leave`, which requeues all that `consumers` of a quorum queue's consumers have, and waits
 * until the queue has taken that back. The broker confirms neither basic.nack nor what a closed
 * channel returns, but the queue counts a consumer until it has no message left.
 */
export async function untilRequeued(
  session: Session,
  queue: string,
  consumers: number,
  leave: () => unknown,
): Promise<void> {
  const count = async () => (await countsOf(session, queue))?.consumerCount ?? 0;
  const expected = Math.max(0, await count() - consumers);
  await leave();
  const deadline = performance.now() + MAX_LEAVING_TIME;
  for (let tries = 1; await count() > expected && performance.now() < deadline; tries++) {
    await sleep(backoffDelay(tries, 1, 200));
  }
}
