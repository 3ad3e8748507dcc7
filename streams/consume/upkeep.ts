// The broker tells no consumer when an exchange, a binding or a parked queue is deleted, so the bus
// checks once a heartbeat. It makes one request at a time, so that a user's own request never waits
// for more than one of these, and an idle exchange costs the same however many subscribe to it.
import { countsOf } from "../amqp/counts.ts";
import { exists } from "../amqp/topology.ts";
import { quote } from "../support/errors.ts";
import { KeyedMutex, sleep } from "../support/time.ts";
import type { BrokerSubscription } from "./subscription.ts";

/** How many of one exchange's subscriptions are bound again in each round. */
const REBOUND_PER_ROUND = 2;

/** A listener is falling behind when its backlog in the broker has grown for this many rounds. */
const ROUNDS_OF_GROWTH = 2;

/** What the last round saw of a subscription. */
class LastRound {
  received = 0;
  reboundAt = 0;
  /** Whether it had got nothing, and was bound again. */
  reboundWhileIdle = false;
  backlog = 0;
  roundsOfGrowth = 0;
}

export class Upkeep {
  #mutex = new KeyedMutex();
  #lastRounds = new WeakMap<BrokerSubscription, LastRound>();

  constructor(readonly subscriptions: Set<BrokerSubscription>) {}

  async run(interval: number, signal: AbortSignal): Promise<void> {
    await sleep(interval, signal);
    while (!signal.aborted) {
      const names = new Set([...this.subscriptions].map(subjectOf));
      for (const name of names) await this.#mutex.run(name, () => this.#check(name, true));
      await sleep(interval, signal);
    }
  }

  /** Resolves when the subscriptions to an exchange or queue are bound, so none misses a publish. */
  async bound(name: string): Promise<void> {
    const group = [...this.subscriptions]
      .filter((it) => subjectOf(it) === name || it.source.name === name);
    await Promise.all(group.map((subscription) => subscription.bindAttempted));
    await this.#mutex.run(name, () => this.#check(name, false));
  }

  /** Unless it is `routine`, the check ends when the exchange is found to exist. */
  async #check(name: string, routine: boolean): Promise<void> {
    const group = [...this.subscriptions].filter((it) => subjectOf(it) === name && isUp(it));
    const startedAt = new Date();
    const bound = group.find(({ source }) => source.exchange === name)?.declared;
    const deleted = !!bound &&
      !await exists(bound.connection.shared, "Exchange", name).catch(() => true);
    if (!deleted && !routine) return;

    const isBusy = (it: BrokerSubscription) =>
      it.reporter.counts.received !== this.#lastOf(it).received;
    // Someone else may have deleted and remade the exchange. If binding an idle subscription again
    // has brought it messages, that is likely, so all the others are bound again too.
    const all = deleted || group.some((it) => this.#lastOf(it).reboundWhileIdle && isBusy(it));
    group.sort((a, b) => this.#lastOf(a).reboundAt - this.#lastOf(b).reboundAt);
    for (const [i, subscription] of group.entries()) {
      const [last, busy] = [this.#lastOf(subscription), isBusy(subscription)];
      const due = all || i < REBOUND_PER_ROUND;
      last.received = subscription.reporter.counts.received;
      last.reboundWhileIdle = due && !busy && !all;
      if (due) last.reboundAt = performance.now();
      try {
        if (!isUp(subscription)) continue;
        const { connection, queue } = subscription.declared!;
        if (due) await subscription.source.restore?.(connection.shared, queue, deleted);
        if (deleted) subscription.reporter.reportGap("the exchange was deleted");
        // What waits in a temporary queue is lost with it, so only an empty one has missed nothing.
        else if (!await this.#backlogOf(subscription, busy)) {
          subscription.reporter.noteUpToDate(startedAt);
        }
      } catch (error) {
        if (isUp(subscription)) subscription.reporter.reportInterruption(error);
      }
    }
  }

  /** Counts what waits in the broker for a listener, and warns if that keeps growing. */
  async #backlogOf(subscription: BrokerSubscription, busy: boolean): Promise<number> {
    const { declared, source: { name, temporary }, channel, reporter } = subscription;
    if (!temporary || !declared) return 0;
    const idle = !busy && channel?.batcher.unfinished === 0;
    const counts = idle
      ? undefined
      : await countsOf(declared.connection.shared, declared.queue.name);
    const [last, backlog] = [this.#lastOf(subscription), counts?.messageCount ?? 0];
    if (backlog === 0) last.roundsOfGrowth = 0;
    const grew = backlog > last.backlog && !temporary.bounded;
    if (grew && ++last.roundsOfGrowth === ROUNDS_OF_GROWTH) {
      const message = `A listener to ${quote(name)} keeps falling behind, and ${backlog} ` +
        "messages wait for it in the broker. Give listen() a maxLength, or use handleLatest().";
      reporter.report({ type: "warning", message });
    }
    return last.backlog = backlog;
  }

  #lastOf(subscription: BrokerSubscription): LastRound {
    const last = this.#lastRounds.get(subscription) ?? new LastRound();
    this.#lastRounds.set(subscription, last);
    return last;
  }
}

function subjectOf({ source }: BrokerSubscription): string {
  return source.exchange ?? source.name;
}

function isUp({ state, declared }: BrokerSubscription): boolean {
  return state !== "draining" && !!declared?.connection.open;
}
