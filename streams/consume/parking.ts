// What is done with a delivery that has failed. The headers written here are a stored format.
import type { Verb } from "../amqp/ack_batcher.ts";
import type { Session } from "../amqp/connection.ts";
import { parkedSpec, type QueueSpec, specId } from "../amqp/declarations.ts";
import type { Declared } from "../amqp/topology.ts";
import type { Settlement } from "../flow/settlement.ts";
import { envelopeOf, Message } from "../message/message.ts";
import { deathOf, type RawMessage } from "../message/raw.ts";
import { copyFor, sendCopy } from "../publish/copy.ts";
import { type Destination, toQueue } from "../publish/outgoing.ts";
import { hasCode, quote } from "../support/errors.ts";
import type { BusContext } from "./context.ts";

/** A message in `<queue>.parked`. Its body is the original bytes if the codec can't read it. */
export class ParkedMessage<T> extends Message<T | Uint8Array> {
  /** What a handler threw, or the broker's own reason, such as `delivery_limit`. */
  get reason(): string {
    const death = deathOf(envelopeOf(this)!.raw);
    return String(this.headers["x-failure-reason"] ?? death?.reason ?? "unknown");
  }

  /** When it failed, to the second, if that was noted. */
  get failedAt(): Date | undefined {
    const time = this.headers["x-failure-time"] ?? deathOf(envelopeOf(this)!.raw)?.time;
    return time instanceof Date ? time : undefined;
  }

  /** The stack of the error that a handler threw. */
  get stack(): string | undefined {
    return this.headers["x-failure-stack"]?.toString();
  }
}

/** Changes to a message's headers that remove the record of its failure. */
export const WITHOUT_FAILURE: Record<string, undefined> = Object.fromEntries(
  ["reason", "attempts", "time", "stack"].map((name) => [`x-failure-${name}`, undefined]),
);

/** Copies a failed delivery to where its outcome says, and tells how to settle the original. */
export type ParkOrRetry = (
  raw: RawMessage,
  failed: Settlement,
) => Promise<{ countAs: "parked" | "requeued"; verb: Verb }>;

/** The way to a named queue, which is declared when it is first published to. */
export function queueDestination(bus: BusContext, spec: QueueSpec): Destination {
  return toQueue(spec.name, specId(spec), async (session) => {
    await bus.bound(spec.name);
    return bus.topology.queue(session, spec);
  });
}

/** A queue's arguments can't be changed, so for a parked queue of 0.1.0 only a policy will do. */
export function warnIfOverflowDrops(bus: BusContext, { name, settings }: Declared): void {
  if (!settings || settings["x-overflow"] !== undefined) return;
  bus.warnOnce(
    `Queue ${quote(name)} would drop its oldest messages under a policy that limits its length. ` +
      "To rule that out, run: rabbitmqctl set_policy --priority 100 --apply-to queues " +
      `warren-parked '\\.parked$' '{"overflow":"reject-publish"}'`,
  );
}

/** `delayed` is the way back to `queue` for a message that `retryLater` postpones. */
export function parkOrRetryFrom(
  bus: BusContext,
  queue: string,
  delayed: Destination,
  deadLetter: boolean,
): ParkOrRetry {
  let parked: Destination | undefined;
  return async (raw, failed) => {
    const { outcome, round, error } = failed;
    if (outcome?.type === "postponed") {
      const { delay, reason } = outcome;
      const [attempt, id] = [round + 1, raw.properties.messageId];
      try {
        const copy = copyFor(queue, raw, { "x-retry-round": attempt });
        await sendCopy(bus.outbox, delayed, copy, { hold: failed, delay });
        const message = `Round ${attempt} on a message of ${quote(queue)} failed, and it comes ` +
          `back in ${delay} ms: ${reason}`;
        bus.report({ type: "retrying", source: queue, id, attempt, error, message });
        return { countAs: "requeued", verb: "ack" };
      } catch (refusal) {
        if (!hasCode(refusal, "FORBIDDEN", "REJECTED")) throw refusal;
        bus.warnOnce(`retryLater can't work, so failures are parked at once. ${refusal.message}`);
      }
    }
    // All headers must fit in one frame, and an error may quote a whole body.
    const reason = (outcome as { reason: string }).reason.slice(0, 1000);
    const to = deadLetter ? undefined : parked ??= parkedDestination(bus, queue);
    const id = (to ? await park(bus, to, raw, failed, reason) : raw.properties.messageId) ?? "";
    const which = `message ${quote(id)} of queue ${quote(queue)}`;
    const fate = to ? `Parked ${which} in ${quote(to.name)}` : `Rejected ${which} as a dead letter`;
    bus.report({ type: "parked", queue, id, reason, message: `${fate}: ${quote(reason, 400)}` });
    return { countAs: "parked", verb: to ? "ack" : "deadLetter" };
  };
}

function parkedDestination(bus: BusContext, queue: string): Destination {
  const spec = parkedSpec(queue);
  const declare = async (session: Session) =>
    warnIfOverflowDrops(bus, await bus.topology.queue(session, spec));
  return toQueue(spec.name, `parked ${queue}`, declare);
}

/** Resolves with the copy's id when that is confirmed. */
async function park(
  bus: BusContext,
  to: Destination,
  raw: RawMessage,
  failed: Settlement,
  reason: string,
): Promise<string> {
  const outcome = failed.outcome as { attempts?: number };
  const copy = copyFor(to.name, raw, {
    "x-failure-reason": reason,
    "x-failure-attempts": outcome.attempts ?? 1,
    "x-failure-time": new Date(),
    "x-failure-stack": (failed.error as Error | undefined)?.stack?.toString().slice(0, 4000),
  });
  await sendCopy(bus.outbox, to, copy, { hold: failed }).catch((error) => {
    if (!hasCode(error, "UNENCODABLE")) throw error;
    // Its own headers nearly fill a frame, so only a short reason is added.
    const brief = { ...WITHOUT_FAILURE, "x-failure-reason": reason.slice(0, 40) };
    return sendCopy(bus.outbox, to, copyFor(to.name, raw, brief), { hold: failed });
  });
  return copy.properties.messageId!;
}
