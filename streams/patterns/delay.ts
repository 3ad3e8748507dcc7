// Messages that wait in the broker. The names and arguments here are a stored format.
//
// A message expires only at the head of its queue, so each waiting queue has one fixed time. Their
// times double, and a delay is the sum of those that its binary digits pick:
//
//   exchange 4 ──(digit set)──▶ queue 4 ──(expires)──▶ exchange 2 ─ … ─▶ exchange due ──▶ target
//        └──────────(otherwise, as its alternate)─────────▲
import type { Connection, Session } from "../amqp/connection.ts";
import type { Binding } from "../amqp/declarations.ts";
import { changeBindings, exists, type Topology } from "../amqp/topology.ts";
import { withHeaders } from "../message/headers.ts";
import { DELAY_PREFIX, withOrigin } from "../message/raw.ts";
import type { Destination } from "../publish/outgoing.ts";

/** The seconds of each rung, from the top. Together they reach past 30 days. */
const RUNGS = Array.from({ length: 22 }, (_, i) => 2 ** (21 - i));
const TOP = DELAY_PREFIX + RUNGS[0];
const DUE = `${DELAY_PREFIX}due`;
/** The broker keeps a dead letter that reaches no queue for ever, so this one takes and drops them all. */
const SINK = `${DELAY_PREFIX}sink`;
const TARGET = `${DELAY_PREFIX}to`;

/** For how many milliseconds the queues are taken to be there, since looking takes a round trip each. */
const TRUST_QUEUES = 10_000;

/** When each connection last saw all of the queues. */
const ladders = new WeakMap<Connection, Promise<number>>();

/** The way to `final` for messages that have a delay. */
export function delayed(topology: Topology, final: Destination): Destination {
  const kind = final.queue === undefined ? "Exchange" : "Queue";
  const target = `${kind.toLowerCase()} ${final.name}`;
  return {
    id: `delayed ${final.id}`,
    name: final.name,
    label: final.label,
    exchange: TOP,
    final,
    // Deleting the target removes its binding, and the messages would go to the sink alone.
    trustFor: 1000,
    async declare(session) {
      await final.declare(session);
      await ladder(topology, session);
      await changeBindings(session, "bind", [kind, final.name], DUE, matching(TARGET, target));
    },
    // The digits are worked out only now, so that waiting for a connection doesn't add to the delay.
    prepare({ dueAt, key, properties }) {
      const seconds = Math.max(0, Math.ceil((dueAt - performance.now()) / 1000));
      let headers = withHeaders(properties.headers, { [TARGET]: target });
      if (!headers.has("x-original-routing-key")) {
        headers = withOrigin(headers, final.exchange, key);
      }
      const digits: Record<string, boolean> = {};
      for (const rung of RUNGS) {
        if (seconds & rung) digits[DELAY_PREFIX + rung] = true;
        else headers.delete(DELAY_PREFIX + rung);
      }
      properties.headers = withHeaders(headers, digits);
      properties.deliveryMode = 2;
    },
  };
}

/** The binding for messages with this header or, given none, for all. */
function matching(header?: string, value: unknown = true): Binding[] {
  return [{ key: "", headers: { ...header && { [header]: value }, "x-match": "all" } }];
}

/**
 * Declares the ladder once for each connection, and again if a part has been deleted, as an `expires`
 * policy does to idle queues. Messages would skip that part's wait.
 */
function ladder(topology: Topology, session: Session): Promise<unknown> {
  const declare = () => declareLadder(topology, session).then(() => performance.now());
  const check = async (seenAt: number) => {
    if (!await exists(session, "Exchange", TOP)) return declare();
    if (performance.now() - seenAt < TRUST_QUEUES) return seenAt;
    for (const name of [SINK, ...RUNGS.map((rung) => DELAY_PREFIX + rung)]) {
      if (!await exists(session, "Queue", name)) return declare();
    }
    return performance.now();
  };
  const ready = ladders.get(session.connection)?.then(check, declare) ?? declare();
  ladders.set(session.connection, ready);
  return ready;
}

async function declareLadder(topology: Topology, session: Session): Promise<void> {
  const queue = (name: string, args: Record<string, unknown>) => {
    const all = { "x-queue-type": "quorum", ...args };
    return topology.queue(session, { name, durable: true, arguments: all, explicit: [] });
  };
  await topology.exchange(session, { name: DUE, type: "headers" });
  await queue(SINK, { "x-message-ttl": 0 });
  await changeBindings(session, "bind", ["Queue", SINK], DUE, matching());
  let next = DUE;
  for (const rung of RUNGS.toReversed()) {
    const name = DELAY_PREFIX + rung;
    await topology.exchange(session, {
      name,
      type: "headers",
      arguments: { "alternate-exchange": next },
    });
    await queue(name, {
      "x-message-ttl": rung * 1000,
      "x-dead-letter-exchange": next,
      "x-dead-letter-strategy": "at-least-once",
      "x-overflow": "reject-publish",
    });
    await changeBindings(session, "bind", ["Queue", name], name, matching(name));
    next = name;
  }
}
