// A lock across processes. It is an exclusive queue, so it goes with its holder's connection.
import { quote, WarrenError } from "../support/errors.ts";
import { backoffDelay, sleep } from "../support/time.ts";
import type { ReconnectingConnection } from "../amqp/reconnecting.ts";
import { replyCode } from "../amqp/refusals.ts";

/** Longer than the broker takes to notice that a holder's link is dead. */
const PATIENCE = 60_000;
const OPTIONS = { exclusive: true, durable: false, arguments: { "x-queue-type": "classic" } };

/** Runs `work` while no other connection holds `name`. Whoever may not create it goes without. */
export async function withLock<T>(
  link: ReconnectingConnection,
  name: string,
  work: () => Promise<T>,
): Promise<T> {
  const action = `wait for ${quote(name)}`;
  const deadline = performance.now() + PATIENCE;
  for (let tries = 1; performance.now() < deadline; tries++) {
    const { connection, refusal } = await link.run(async (session) => {
      const refusal = await session.ask(action, (it) => it.assertQueue(name, OPTIONS))
        .then(() => undefined, (error) => replyCode(error) ?? Promise.reject(error));
      return { connection: session.connection, refusal };
    });
    if (refusal === 405) {
      await sleep(backoffDelay(tries, 20, 1000), link.signal);
      continue;
    }
    try {
      return await work();
    } finally {
      if (!refusal) {
        await connection.shared.ask(action, (it) => it.deleteQueue(name)).catch(() => {});
      }
    }
  }
  throw new WarrenError("REJECTED", `Another process has held ${quote(name)} for a minute.`);
}
