import { quote, WarrenError } from "../errors.ts";
import type { RawMessage } from "../raw.ts";
import { sleep } from "../time.ts";
import { type Connection, explain, replyText } from "./connection.ts";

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
    for (let seen = 0; seen < count; seen++) {
      const raw = await channel.get(queue).catch(fail);
      if (!raw) break;
      const more = visit(raw, (copied) => {
        const taken = copied.then(() => channel.ack(raw)).then(() => remaining--);
        taken.catch(() => {});
        takes.push(taken);
      });
      if (takes.length >= 100) await Promise.all(takes.splice(0)).catch(fail);
      if (!more) break;
    }
    await Promise.all(takes).catch(fail);
  } finally {
    await Promise.allSettled(takes);
    try {
      channel.nackAll(true);
      // The queue takes messages back in its own time, and the next look must find them there.
      for (let tries = 0; tries < 100; tries++) {
        if ((await channel.checkQueue(queue)).messageCount >= remaining) break;
        await sleep(10);
      }
      await channel.close();
    } catch {
      // The channel is gone, which has put the messages back too.
    }
  }
}
