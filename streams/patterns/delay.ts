// Messages that wait in the broker. The names and arguments here are a stored format.
//
// A message expires only at the head of its queue, so each waiting queue has one fixed time. They
// form a ladder whose times double, and a delay is the sum of those that its binary digits pick:
//
//   exchange 4 ──(digit set)──▶ queue 4 ──(expires)──▶ exchange 2 ─ … ─▶ exchange "due"
//        └──────────(otherwise, as its alternate)─────────▲
//
// From there it goes to an exit queue that belongs to its target alone, and expires at once into
// the target. If the target is full or missing it waits there, where it holds up no other target.
import type { Connection, Session } from "../amqp/connection.ts";
import { type Binding, DELAY_OUT, delayExitName, toDelayedExchange } from "../amqp/declarations.ts";
import { changeBindings, exists, type Kind } from "../amqp/topology.ts";
import type { BusContext } from "../consume/context.ts";
import { deleteIfEmpty } from "../inspect/delete.ts";
import { withHeaders } from "../message/headers.ts";
import { DELAY_PREFIX, DELAY_TARGET, withOrigin } from "../message/raw.ts";
import type { Destination } from "../publish/outgoing.ts";
import { hasCode } from "../support/errors.ts";

/** The seconds of each rung, from the top. Together they reach past 30 days. */
const RUNGS = Array.from({ length: 22 }, (_, i) => 2 ** (21 - i));
const TOP = DELAY_PREFIX + RUNGS[0];
const DUE = `${DELAY_PREFIX}due`;
/** A dead letter that reaches no queue would block those behind it, so this takes and drops them all. */
const SINK = `${DELAY_PREFIX}sink`;
const LADDER_QUEUES = [SINK, ...RUNGS.map((rung) => DELAY_PREFIX + rung)];

/** For how many milliseconds a check of the ladder holds, since it takes a round trip for each queue. */
const LADDER_CHECK_INTERVAL = 10_000;

/** Each connection's latest check of the ladder. */
const ladderChecks = new WeakMap<Connection, { at: number; done: Promise<unknown> }>();

/** The way to `final` for messages that have a delay. */
export function delayed(bus: BusContext, final: Destination): Destination {
  const kind: Kind = final.queue === undefined ? "Exchange" : "Queue";
  const exit = delayExitName(kind, final.name);
  return {
    id: `delayed ${final.id}`,
    name: final.name,
    label: final.label,
    exchange: TOP,
    final,
    // Nothing would tell if the exit queue were deleted, and messages would go to the sink alone.
    redeclareAfter: 1000,
    async declare(session) {
      await final.declare(session);
      await checkLadder(bus, session);
      await declareExit(bus, session, kind, final.name);
    },
    // The digits are worked out only now, so that waiting for a connection doesn't add to the delay.
    prepare({ key, properties }, dueAt) {
      const seconds = Math.max(0, Math.ceil((dueAt - performance.now()) / 1000));
      let headers = withHeaders(properties.headers, { [DELAY_TARGET]: exit });
      if (!headers.has("x-original-routing-key")) {
        headers = withOrigin(headers, final.exchange, key);
      }
      const digits: Record<string, boolean> = {};
      for (const rung of RUNGS) {
        if (seconds & rung) digits[DELAY_PREFIX + rung] = true;
        else headers.delete(DELAY_PREFIX + rung);
      }
      return { ...properties, headers: withHeaders(headers, digits), deliveryMode: 2 };
    },
  };
}

/** The binding for messages with this header or, given none, for all. */
function matching(header?: string, value: unknown = true): Binding[] {
  return [{ key: "", headers: { ...header && { [header]: value }, "x-match": "all" } }];
}

/** Declares a queue whose messages expire after `ttl` into `exchange`, and are never lost on the way. */
function declareExpiring(
  { topology }: BusContext,
  session: Session,
  name: string,
  ttl: number,
  exchange?: string,
  key?: string,
): Promise<{ created?: boolean }> {
  const onward = exchange !== undefined && {
    "x-dead-letter-exchange": exchange,
    "x-dead-letter-strategy": "at-least-once",
    "x-overflow": "reject-publish",
    ...key && { "x-dead-letter-routing-key": key },
  };
  const args = { "x-queue-type": "quorum", "x-message-ttl": ttl, ...onward };
  return topology.queue(session, { name, durable: true, arguments: args, explicit: [] });
}

/**
 * A queue's exit expires into it by name, so it may be deleted and made again. An exchange may route
 * a message nowhere, so its exit expires into a shared exchange that also feeds the sink.
 */
async function declareExit(
  bus: BusContext,
  session: Session,
  kind: Kind,
  target: string,
): Promise<void> {
  const exit = delayExitName(kind, target);
  if (kind === "Queue") await declareExpiring(bus, session, exit, 0, "", target);
  else {
    await bus.topology.exchange(session, { name: DELAY_OUT, type: "headers" });
    await changeBindings(session, "bind", ["Queue", SINK], DELAY_OUT, matching());
    await changeBindings(session, "bind", [kind, target], DELAY_OUT, toDelayedExchange(target));
    await declareExpiring(bus, session, exit, 0, DELAY_OUT);
  }
  await changeBindings(session, "bind", ["Queue", exit], DUE, matching(DELAY_TARGET, exit));
  // Messages that version 0.2 delayed name the target itself, and go straight to it.
  const direct = matching(DELAY_TARGET, `${kind.toLowerCase()} ${target}`);
  await changeBindings(session, "bind", [kind, target], DUE, direct);
}

/**
 * Declares the ladder once for each connection, and again if a part has been deleted, as an `expires`
 * policy does to idle queues. Messages would skip that part's wait.
 */
function checkLadder(bus: BusContext, session: Session): Promise<unknown> {
  const last = ladderChecks.get(session.connection);
  const check = async () => {
    if (last && await last.done.then(() => isLadderWhole(session), () => false)) return;
    await declareLadder(bus, session);
  };
  const start = () => {
    const done = check();
    ladderChecks.set(session.connection, { at: performance.now(), done });
    return done;
  };
  if (!last || performance.now() - last.at > LADDER_CHECK_INTERVAL) return start();
  // Publishing to a missing exchange would fail the message, so the top one is always checked.
  return last.done.then(
    async () => await exists(session, "Exchange", TOP) || start(),
    (error) => hasCode(error, "REJECTED") ? Promise.reject(error) : start(),
  );
}

async function isLadderWhole(session: Session): Promise<boolean> {
  for (const name of LADDER_QUEUES) if (!await exists(session, "Queue", name)) return false;
  return await exists(session, "Exchange", TOP);
}

async function declareLadder(bus: BusContext, session: Session): Promise<void> {
  const rungs = RUNGS.toReversed().map((seconds) => ({
    name: DELAY_PREFIX + seconds,
    ttl: seconds * 1000,
    next: seconds === 1 ? DUE : DELAY_PREFIX + seconds / 2,
  }));
  // All queues come before any binding, so that no message can be in a ladder that is given up.
  const created: string[] = [];
  try {
    for (const { name, ttl, next } of [{ name: SINK, ttl: 0, next: undefined }, ...rungs]) {
      if ((await declareExpiring(bus, session, name, ttl, next)).created) created.push(name);
    }
  } catch (error) {
    // Under a vhost's max-queues, half a ladder would take all that is left of the quota.
    if (!hasCode(error, "REJECTED")) throw error;
    for (const name of created) await deleteIfEmpty(bus, name);
    throw error;
  }
  await bus.topology.exchange(session, { name: DUE, type: "headers" });
  await changeBindings(session, "bind", ["Queue", SINK], DUE, matching());
  for (const { name, next } of rungs) {
    const args = { "alternate-exchange": next };
    await bus.topology.exchange(session, { name, type: "headers", arguments: args });
    await changeBindings(session, "bind", ["Queue", name], name, matching(name));
  }
}
