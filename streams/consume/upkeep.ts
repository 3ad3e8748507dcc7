// Deleting an exchange or a parked queue tells no consumer, so the bus must look from time to time.
// It makes one request at a time, which is then the most that a user's own request waits for, and
// the number of requests about an idle exchange doesn't depend on how many subscribe to it.
import { countsOf, exists } from "../amqp/topology.ts";
import { sleep, Turns } from "../support/time.ts";
import type { Subscription } from "./subscription.ts";

/** How many of one exchange's subscriptions are bound again in each round. */
const MENDED_PER_ROUND = 2;

/** What the last round saw of a subscription. */
interface Note {
  received: number;
  mendedAt: number;
  /** Whether it was silent, and was bound again. */
  hopeful: boolean;
}

export class Upkeep {
  #turns = new Turns();
  #notes = new WeakMap<Subscription, Note>();

  constructor(readonly subscriptions: Set<Subscription>) {}

  async run(interval: number, signal: AbortSignal): Promise<void> {
    await sleep(interval, signal);
    while (!signal.aborted) {
      const names = new Set([...this.subscriptions].map(subjectOf));
      for (const name of names) await this.#turns.take(name, () => this.#check(name, true));
      await sleep(interval, signal);
    }
  }

  /** Resolves when the subscriptions to an exchange or queue are bound, so none misses a publish. */
  async bound(name: string): Promise<void> {
    const group = [...this.subscriptions].filter((it) =>
      subjectOf(it) === name || it.wiring.name === name
    );
    await Promise.all(group.map((subscription) => subscription.bound));
    await this.#turns.take(name, () => this.#check(name, false));
  }

  async #check(name: string, routine: boolean): Promise<void> {
    const group = [...this.subscriptions].filter((it) => subjectOf(it) === name && isUp(it));
    const startedAt = new Date();
    const bound = group.find(({ wiring }) => wiring.exchange === name)?.attached;
    const deleted = !!bound &&
      !await exists(bound.connection.shared, "Exchange", name).catch(() => true);
    if (!deleted && !routine) return;

    const isBusy = (it: Subscription) => it.inbox.received !== this.#noteOn(it).received;
    // Someone else may have made the exchange anew. That shows when binding again wakes one up.
    const sweep = deleted || group.some((it) => this.#noteOn(it).hopeful && isBusy(it));
    group.sort((a, b) => this.#noteOn(a).mendedAt - this.#noteOn(b).mendedAt);
    for (const [i, subscription] of group.entries()) {
      const [note, busy] = [this.#noteOn(subscription), isBusy(subscription)];
      const due = sweep || i < MENDED_PER_ROUND;
      note.received = subscription.inbox.received;
      note.hopeful = due && !busy && !sweep;
      if (due) note.mendedAt = performance.now();
      try {
        if (!isUp(subscription)) continue;
        const { connection, queue } = subscription.attached!;
        if (due) await subscription.wiring.mend?.(connection.shared, queue, deleted);
        if (deleted) subscription.reportGap("the exchange was deleted");
        else if (bound && !await isBehind(subscription, busy)) subscription.upToDateAt = startedAt;
      } catch (error) {
        if (isUp(subscription)) subscription.reportInterruption(error);
      }
    }
  }

  #noteOn(subscription: Subscription): Note {
    const note = this.#notes.get(subscription) ?? { received: 0, mendedAt: 0, hopeful: false };
    this.#notes.set(subscription, note);
    return note;
  }
}

function subjectOf({ wiring }: Subscription): string {
  return wiring.exchange ?? wiring.name;
}

function isUp({ state, attached }: Subscription): boolean {
  return state !== "draining" && !!attached?.connection.open;
}

/** What waits in a temporary queue is lost with it, so only an empty one has missed nothing. */
async function isBehind(
  { attached, wiring, channel }: Subscription,
  busy: boolean,
): Promise<boolean> {
  const { connection, queue } = attached!;
  if (queue.name === wiring.name || (!busy && channel?.batcher.unfinished === 0)) return false;
  return (await countsOf(connection.shared, queue.name))?.messageCount !== 0;
}
