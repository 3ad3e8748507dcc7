// Decides whether, and how, a queue can be looked at without harm.
import type { Session } from "./amqp/connection.ts";
import { parkedSpec, type QueueSpec } from "./amqp/declarations.ts";
import { countsOf, exists, type Found, notFound, parksByItself } from "./amqp/topology.ts";
import { browse, type Look, type Take } from "./consume/browse.ts";
import { checkParked } from "./consume/parking.ts";
import type { RawMessage } from "./message/raw.ts";
import type { Parts } from "./parts.ts";
import { renewalOf, sendCopy } from "./publish/copy.ts";
import { quote, WarrenError } from "./support/errors.ts";

/** `"parked"` is a look at the queue's parked queue. */
export type Purpose = "peek" | "move" | "parked";

/** Returns false once it has seen enough. */
export type Visit = (raw: RawMessage, take: Take, depth: number) => Promise<boolean>;

/** Warren's consumers grow suspicious of a message that has been delivered more often than this. */
const HARMLESS_DELIVERIES = 2;

/** One look at a time, since each hides from the others what it has fetched. */
export function lookAt(bus: Parts, spec: QueueSpec, purpose: Purpose, visit: Visit): Promise<void> {
  const { name } = purpose === "parked" ? parkedSpec(spec.name) : spec;
  const look = async () => {
    const plan = await bus.link.run((session) => prepare(bus, session, spec, purpose));
    if (plan) await browse({ ...plan, visit: (raw, take) => visit(raw, take, plan.depth) });
  };
  const turn = Promise.resolve(bus.looks.get(name)).then(look, look);
  bus.looks.set(name, turn);
  return turn.finally(() => bus.looks.get(name) === turn && bus.looks.delete(name));
}

async function prepare(
  bus: Parts,
  session: Session,
  owner: QueueSpec,
  purpose: Purpose,
): Promise<Omit<Look, "visit"> | undefined> {
  const { topology, outbox } = bus;
  const { connection } = session;
  const spec = purpose === "parked" ? parkedSpec(owner.name) : owner;
  const queue = spec.name;
  const counts = await countsOf(session, queue);
  if (!counts) {
    if (purpose !== "parked" || !await exists(session, "Queue", owner.name)) {
      throw notFound("Queue", owner.name);
    }
    return void await topology.restoreParked(session, await topology.inspectQueue(session, owner));
  }
  if (counts.messageCount === 0 && purpose !== "peek") return undefined;

  const found = await topology.inspectQueue(
    session,
    queue.endsWith(".parked") ? parkedSpec(queue.slice(0, -7)) : spec,
  );
  const isParked = purpose === "parked" || found.settings?.["x-delivery-limit"] === 2 ** 31 - 1;
  if (purpose === "parked") checkParked(bus, found);
  const look = { connection, queue, depth: counts.messageCount };
  const type = found.settings?.["x-queue-type"];
  if (type === "stream") throw cannot(found, "it is a stream. Use bus.stream(name).read({ from })");
  if (type === "classic" || (purpose === "move" && !isParked)) return look;
  if (!isParked && !parksByItself(found) && !connection.isAtLeast(4, 3)) {
    throw cannot(
      found,
      "a quorum queue counts each look as a delivery, and drops a message past its delivery limit. " +
        "Warren can keep that from happening only on queues that it has made",
    );
  }
  const to = {
    id: `renew ${queue}`,
    name: queue,
    label: `queue ${quote(queue)}`,
    exchange: "",
    queue,
  };
  const declare = () => Promise.resolve();
  const copy = (raw: RawMessage) => sendCopy(outbox, { ...to, declare }, renewalOf(queue, raw));
  const limit = Number(found.settings?.["x-delivery-limit"] ?? Infinity);
  const from = isParked ? 1 : Math.min(HARMLESS_DELIVERIES, limit);
  return { ...look, renewal: { from, restores: isParked, copy } };
}

function cannot({ name }: Found, why: string): WarrenError {
  return new WarrenError("REJECTED", `Cannot look at queue ${quote(name)}: ${why}.`);
}
