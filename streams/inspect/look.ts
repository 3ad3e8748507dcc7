// Decides whether, and how, a queue can be looked at without harm.
import type { Session } from "../amqp/connection.ts";
import { parkedSpec, type QueueSpec } from "../amqp/declarations.ts";
import { withLock } from "./lock.ts";
import { countsOf, exists, notFound, parksByItself } from "../amqp/topology.ts";
import { browse, type Look, type Renewal, type Take } from "./browse.ts";
import { checkParked } from "../consume/parking.ts";
import type { RawMessage } from "../message/raw.ts";
import type { BusContext } from "../consume/context.ts";
import { obstacleToPublishing, renewalOf, sendCopy, toQueue } from "../publish/copy.ts";
import { quote, WarrenError } from "../support/errors.ts";
import { backoffDelay, sleep, within } from "../support/time.ts";

/** A peek puts messages back, a move publishes them, and a discard does neither. */
export type Purpose = "peek" | "move" | "discard";

/** Returns false once it has seen enough. */
export type Visit = (raw: RawMessage, take: Take, depth: number) => Promise<boolean>;

/** Below this delivery limit, ordinary looking would use up much of what a message's handlers need. */
const AMPLE_LIMIT = 100;

/** For how many milliseconds a peek waits to learn that it can publish. */
const PATIENCE = 5000;

/** For how many milliseconds a look that was cut off waits for its messages to be made safe. */
const RESCUE_TIME = 10_000;

/** Looks at `owner`, or with `parked`, at its parked queue. */
export async function lookAt(
  bus: BusContext,
  owner: QueueSpec,
  { parked = false, purpose }: { parked?: boolean; purpose: Purpose },
  visit: Visit,
): Promise<void> {
  const spec = parked ? parkedSpec(owner.name) : owner;
  let look: Look | undefined;
  const prepare = async (session: Session): Promise<Look | undefined> => {
    const depth = (await countsOf(session, spec.name))?.messageCount;
    if (depth === undefined) {
      if (!parked || !await exists(session, "Queue", owner.name)) {
        throw notFound("Queue", owner.name);
      }
      await bus.topology.restoreParked(session, await bus.topology.inspectQueue(session, owner));
    }
    if (!depth && (parked || purpose !== "peek")) return undefined;
    return {
      connection: session.connection,
      queue: spec.name,
      depth: depth!,
      renewal: await renewalFor(bus, session, spec, parked, purpose),
      visit: (raw, take) => visit(raw, take, depth!),
    };
  };
  try {
    await alone(bus, spec.name, async () => {
      look = await bus.link.run(prepare);
      if (!look) return;
      const { connection, renewal } = look;
      if (renewal && !renewal.live && purpose !== "discard" && !connection.isAtLeast(4, 3)) {
        await checkRenewable(bus, spec.name, purpose === "peek" ? PATIENCE : undefined);
      }
      await browse(look);
    });
  } finally {
    if (look?.inDoubt?.length) await within(RESCUE_TIME, rescue(bus, look));
  }
}

/** What a look has fetched is hidden: another could take it for dropped, or the queue for empty. */
export function alone(bus: BusContext, queue: string, work: () => Promise<void>): Promise<void> {
  const lock = queue.replace(/\.parked$/, ".#look");
  return bus.looks.take(queue, () => lock === queue ? work() : withLock(bus.link, lock, work));
}

/** Finishes a look that lost its connection, as soon as there is one again. */
async function rescue(bus: BusContext, look: Look): Promise<void> {
  const { signal } = bus.link;
  for (let tries = 1; look.inDoubt?.length && !signal.aborted; tries++) {
    try {
      await bus.link.connection(signal);
      await alone(bus, look.queue, async () => {
        look.connection = await bus.link.connection(signal);
        await browse(look);
      });
    } catch {
      await sleep(backoffDelay(tries), signal);
    }
  }
}

/** Nothing but a copy can save a parked message that a policy's delivery limit makes the queue drop. */
async function checkRenewable(
  { outbox }: BusContext,
  queue: string,
  patience?: number,
): Promise<void> {
  const obstacle = await obstacleToPublishing(outbox, patience);
  if (!obstacle) return;
  const message = `Cannot look at queue ${quote(queue)}: a policy's delivery limit could drop ` +
    `what is looked at, and Warren couldn't send it again. ${obstacle.message}`;
  throw new WarrenError(obstacle.code, message, obstacle);
}

/** How to keep a queue's count of deliveries from costing a message. It throws if nothing can. */
async function renewalFor(
  { topology, outbox, ...bus }: BusContext,
  session: Session,
  spec: QueueSpec,
  parked: boolean,
  purpose: Purpose,
): Promise<Renewal | undefined> {
  const { name } = spec;
  const likely = name.endsWith(".parked") ? parkedSpec(name.slice(0, -".parked".length)) : spec;
  const found = await topology.inspectQueue(session, likely);
  const { "x-queue-type": type, "x-delivery-limit": limit = 20 } = found.settings ?? {};
  const isParked = parked || limit === likely.arguments["x-delivery-limit"] && likely !== spec;
  const refuse = (why: string) =>
    new WarrenError("REJECTED", `Cannot look at queue ${quote(name)}: ${why}.`);
  if (type === "stream") throw refuse("it is a stream. Use bus.stream(name).read({ from })");
  if (type === "classic") return undefined;
  if (isParked) checkParked(bus, found);
  // From RabbitMQ 4.3, a message that is returned in this way isn't counted.
  else if (purpose === "peek" && !session.connection.isAtLeast(4, 3)) {
    const why = "a quorum queue counts each look as a delivery, and";
    if (!parksByItself(found)) {
      throw refuse(`${why} this one may drop a message past its delivery limit`);
    }
    if (Number(limit) < AMPLE_LIMIT) throw refuse(`${why} its delivery limit is only ${limit}`);
  }
  // A look creates nothing, so a copy for a queue that has been deleted must fail.
  const to = toQueue(name, `renew ${name}`, async (sending) => {
    if (!await exists(sending, "Queue", name)) throw notFound("Queue", name, "It was deleted.");
  });
  return {
    dueAt: isParked ? Infinity : Math.max(1, Math.floor(Number(limit) / 2)),
    live: !isParked,
    possible: async () => !await obstacleToPublishing(outbox, PATIENCE),
    copy: (raw) => sendCopy(outbox, to, renewalOf(name, raw)),
  };
}
