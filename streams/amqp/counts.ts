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

/**
 * A count can't show that a consumer has left if another joins meanwhile, so the wait for that has a
 * limit. It is in answers and not in time, so that it grows when the queue is slow to answer. These
 * take about half a second.
 */
const LEAVING_CHECKS = 10;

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
  leave: () => unknown,
  { consumers = 1, checks = LEAVING_CHECKS } = {},
): Promise<void> {
  const before = (await countsOf(session, queue))?.consumerCount ?? 0;
  await leave();
  await countsOnceConsumersLeft(session, queue, Math.max(0, before - consumers), checks);
}

/** Like `countsOf`, but it asks again a few times while the queue has more consumers than `expected`. */
export async function countsOnceConsumersLeft(
  session: Session,
  queue: string,
  expected: number,
  checks = LEAVING_CHECKS,
): Promise<QueueCounts | undefined> {
  for (let tries = 1;; tries++) {
    const counts = await countsOf(session, queue);
    if (!counts || counts.consumerCount <= expected || tries >= checks) return counts;
    await sleep(backoffDelay(tries, 1, 200));
  }
}
