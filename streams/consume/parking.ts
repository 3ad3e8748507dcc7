// What is done with a delivery that has failed. The headers written here are a stored format.
import type { Session } from "../amqp/connection.ts";
import { parkedSpec } from "../amqp/declarations.ts";
import type { Declared, Topology } from "../amqp/topology.ts";
import type { Outcome, Settlement } from "../flow/settlement.ts";
import { envelopeOf, Message } from "../message/message.ts";
import { deathOf, type RawMessage } from "../message/raw.ts";
import { copyFor, sendCopy, toQueue } from "../publish/copy.ts";
import type { Outbox } from "../publish/outbox.ts";
import type { Destination } from "../publish/outgoing.ts";
import { hasCode, quote } from "../support/errors.ts";
import type { Report } from "../support/events.ts";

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

/** The changes to a parked message's headers when it returns to its queue. */
export const FORGIVEN: Record<string, undefined> = Object.fromEntries(
  ["reason", "attempts", "time", "stack"].map((name) => [`x-failure-${name}`, undefined]),
);

/** Resolves, once the copy is confirmed, with what to count the message as. */
export type Removal = (
  raw: RawMessage,
  settlement: Settlement,
  outcome: Outcome,
) => Promise<"parked" | "requeued">;

/** What parking needs of a bus. */
export interface Parking {
  outbox: Outbox;
  topology: Topology;
  report: Report;
  /** Reports a warning, unless the bus has reported the same before. */
  warnOnce(message: string): void;
}

/** A queue's arguments can't be changed, so for one that lacks this only a policy will do. */
export function checkParked(
  { warnOnce }: Pick<Parking, "warnOnce">,
  { name, settings }: Declared,
): void {
  if (!settings || settings["x-overflow"] !== undefined) return;
  warnOnce(
    `Queue ${quote(name)} would drop its oldest messages under a policy that limits its length. ` +
      "To rule that out, run: rabbitmqctl set_policy --priority 100 --apply-to queues " +
      `warren-parked '\\.parked$' '{"overflow":"reject-publish"}'`,
  );
}

/** `later` is the way back to the queue for a message that must wait first. */
export function removal(bus: Parking, queue: string, later: Destination): Removal {
  return async (raw, settlement, outcome) => {
    if (outcome.type === "postponed") {
      const copy = copyFor(queue, raw, { "x-retry-round": settlement.round + 1 });
      try {
        await sendCopy(bus.outbox, later, copy, { hold: settlement, delay: outcome.delay });
        return "requeued";
      } catch (error) {
        if (!hasCode(error, "FORBIDDEN")) throw error;
        bus.warnOnce(`retryLater can't work, so failures are parked at once. ${error.message}`);
      }
    }
    await park(bus, queue, raw, settlement, outcome as Outcome & { reason: string });
    return "parked";
  };
}

async function park(
  bus: Parking,
  queue: string,
  raw: RawMessage,
  settlement: Settlement,
  outcome: { reason: string; attempts?: number },
): Promise<void> {
  const spec = parkedSpec(queue);
  const declare = async (session: Session) =>
    checkParked(bus, await bus.topology.queue(session, spec));
  const to = toQueue(spec.name, `parked ${queue}`, declare);
  // All headers must fit in one frame, and an error may quote a whole body.
  const reason = outcome.reason.slice(0, 1000);
  const copy = copyFor(to.name, raw, {
    "x-failure-reason": reason,
    "x-failure-attempts": outcome.attempts ?? 1,
    "x-failure-time": new Date(),
    "x-failure-stack": (settlement.error as Error | undefined)?.stack?.toString().slice(0, 4000),
  });
  await sendCopy(bus.outbox, to, copy, { hold: settlement }).catch((error) => {
    if (!hasCode(error, "UNENCODABLE")) throw error;
    // Its own headers nearly fill a frame, so it goes with as little added as can be.
    const brief = copyFor(to.name, raw, { ...FORGIVEN, "x-failure-reason": reason.slice(0, 40) });
    return sendCopy(bus.outbox, to, brief, { hold: settlement });
  });
  const id = copy.properties.messageId!;
  const message = `Parked message ${quote(id)} of queue ${quote(queue)} in ${quote(to.name)}: ` +
    quote(reason, 200);
  bus.report({ type: "parked", queue, id, reason, message });
}
