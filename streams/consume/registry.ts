// A bus's subscriptions, and what can be said of them all.
import { messageOf, WarrenError } from "../support/errors.ts";
import { type Counts, noCounts } from "./reporter.ts";
import type { BrokerSubscription } from "./subscription.ts";

/** How one subscription is doing. */
export interface SubscriptionHealth extends Counts {
  /** Its queue, or the exchange of a `listen()`. */
  name: string;
  /**
   * `"stalled"`: a handler is stuck, or nothing acknowledges its deliveries. `"paused"`: see
   * `pauseAfter`. `"failed"`: its stream ended in an error.
   */
  state: "starting" | "running" | "stalled" | "paused" | "recovering" | "draining" | "failed";
  /** How many messages the broker may send it at once. */
  window: number;
  /** How many it has that aren't finished. */
  unfinished: number;
  /** How many milliseconds ago the oldest of those came; 0 if there is none. */
  oldestUnfinished: number;
  /** Why it failed. */
  error?: string;
}

export class Registry {
  readonly active: Set<BrokerSubscription> = new Set();
  #closing = false;
  /** The latest subscription of each name that ended in an error, until another takes its place. */
  #failed = new Map<string, { error: unknown; health: SubscriptionHealth }>();
  #past = noCounts();
  /** Those that a later subscription of the same name has taken the place of. */
  #replaced = new WeakSet<BrokerSubscription>();

  /** `onAdd` is called for each new subscription. */
  constructor(readonly onAdd: (subscription: BrokerSubscription) => void) {}

  get closing(): boolean {
    return this.#closing;
  }

  /** Takes no more subscriptions. */
  close(): void {
    this.#closing = true;
  }

  add(subscription: BrokerSubscription): void {
    if (this.closing) throw new WarrenError("CLOSED", "Cannot subscribe: the bus is closed.");
    const name = identityOf(subscription);
    for (const other of this.active) {
      if (identityOf(other) === name && other.state === "draining") this.#replaced.add(other);
    }
    this.active.add(subscription);
    this.#failed.delete(name);
    this.onAdd(subscription);
    subscription.done.then(() => {
      const failure = this.#failureOf(subscription);
      if (failure) this.#failed.set(name, { ...failure, health: this.#healthOf(subscription) });
      this.#past = sum([this.#past, subscription.reporter.counts]);
      this.active.delete(subscription);
    });
  }

  get counts(): Counts {
    return sum([this.#past, ...[...this.active].map((it) => it.reporter.counts)]);
  }

  health(): SubscriptionHealth[] {
    const failed = [...this.#failed.values()].map(({ health }) => ({ ...health }));
    return [...[...this.active].map((it) => this.#healthOf(it)), ...failed];
  }

  async ready(): Promise<void> {
    await Promise.all([...this.active].map((subscription) => subscription.started));
    const [failure] = [
      ...this.#failed.values(),
      ...[...this.active].flatMap((it) => this.#failureOf(it) ?? []),
    ];
    if (failure) throw failure.error;
  }

  /** After `take()`, what the last subscriber didn't use must be back before the next one starts. */
  untilUnusedRequeued(queue: string): Promise<unknown> {
    const stopped = [...this.active].filter((it) =>
      it.state === "draining" && it.source.name === queue
    );
    return Promise.all(stopped.map((it) => it.channel?.stopped()));
  }

  untilRecoveriesTried(): Promise<unknown> {
    return Promise.all([...this.active].map((it) => it.state === "recovering" && it.bindAttempted));
  }

  /** The error to report, unless a newer subscription has the same name. RxJS's `timeout()` is no failure. */
  #failureOf(subscription: BrokerSubscription): { error: unknown } | undefined {
    const { failure } = subscription;
    const error = Object(failure?.error);
    const timedOut = error.name === "TimeoutError" && "info" in error;
    return timedOut || this.#replaced.has(subscription) ? undefined : failure;
  }

  #healthOf(subscription: BrokerSubscription): SubscriptionHealth {
    const { source: { name }, state, trouble, channel } = subscription;
    const failure = this.#failureOf(subscription);
    const now = performance.now();
    const live = channel?.lost ? undefined : channel;
    return {
      name,
      state: failure ? "failed" : trouble ?? state,
      window: live?.prefetch ?? 0,
      unfinished: live?.batcher.unfinished ?? 0,
      oldestUnfinished: Math.ceil(now - (live?.batcher.oldestAt ?? now)),
      ...subscription.reporter.counts,
      ...failure && { error: messageOf(failure.error) },
    };
  }
}

/** Listeners to one exchange are different subscriptions if they ask for different messages. */
function identityOf({ source }: BrokerSubscription): string {
  return `${source.name} ${source.temporary?.bindings ?? ""}`;
}

function sum(all: Counts[]): Counts {
  const total = { ...all[0] };
  for (const counts of all.slice(1)) {
    for (const name of Object.keys(total) as (keyof Counts)[]) total[name] += counts[name];
  }
  return total;
}
