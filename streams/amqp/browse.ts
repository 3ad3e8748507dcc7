import { quote, WarrenError } from "../errors.ts";
import type { RawMessage } from "../raw.ts";
import { sleep } from "../time.ts";
import { type Connection, explain, replyText } from "./connection.ts";
import { SETTLE_TIME } from "./feed.ts";
import { depthOf } from "./topology.ts";

/**
 * Shows `visit` the first `count` messages of a queue, or until it returns false. Each stays in its
 * place unless `visit` hands `take` a promise, and that promise is fulfilled.
 */
export async function browse(
  connection: Connection,
  queue: string,
  count: number,
  visit: (raw: RawMessage, take: (copied: Promise<unknown>) => void) => boolean,
): Promise<void> {
  const action = `read queue ${quote(queue)}`;
  const fail = (error: unknown): never => {
    const refusal = explain(error, action);
    if (refusal instanceof WarrenError) throw refusal;
    throw new WarrenError("UNREACHABLE", `Cannot ${action}: ${replyText(error)}.`, error);
  };
  const channel = await connection.channel().catch(fail);
  const takes: Promise<unknown>[] = [];
  let remaining = count;
  try {
    for (let seen = 0, more = true; seen < count; seen++) {
      const raw = await channel.get(queue).catch(fail);
      if (!raw) break;
      more &&= visit(raw, (copied) => {
        const taken = copied.then(() => channel.ack(raw)).then(() => remaining--);
        taken.catch(() => {});
        takes.push(taken);
      });
      if (takes.length >= 100) await Promise.all(takes.splice(0)).catch(fail);
      // Messages go back behind those that an earlier look returned. Fetching those too keeps order.
      if (!more && !raw.fields.redelivered) break;
    }
    await Promise.all(takes).catch(fail);
  } finally {
    await Promise.allSettled(takes);
    if (remaining < count) await sleep(SETTLE_TIME);
    await channel.close().catch(() => {});
  }
  // The queue takes messages back in its own time, and the next look must find them there.
  for (let tries = 0; tries < 100; tries++) {
    if ((await depthOf(connection, queue).catch(fail) ?? Infinity) >= remaining) break;
    await sleep(10);
  }
}
