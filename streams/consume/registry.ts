// A bus's subscriptions, and what can be said of them all.
import { messageOf, WarrenError } from "../support/errors.ts";
import type { Counts, Subscription } from "./subscription.ts";

/** How one subscription is doing. */
export interface SubscriptionHealth extends Counts {
  /** Its queue, or the exchange of a `listen()`. */
  name: string;
  /** `"stalled"` means that a handler is stuck; `"failed"`, that its stream ended in an error. */
  state: "starting" | "running" | "stalled" | "recovering" | "draining" | "failed";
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
  readonly active: Set<Subscription> = new Set();
  closing = false;
  /** The latest subscription of each name that ended in an error, until another takes its place. */
  #failed = new Map<string, { error: unknown; health: SubscriptionHealth }>();
  #past: Counts = { received: 0, acknowledged: 0, requeued: 0, parked: 0, skipped: 0 };
  /** Those that a later subscription of the same name has taken the place of. */
  #replaced = new WeakSet<Subscription>();

  add(subscription: Subscription): void {
    if (this.closing) throw new WarrenError("CLOSED", "Cannot subscribe: the bus is closed.");
    const name = identityOf(subscription);
    for (const other of this.active) {
      if (identityOf(other) === name && other.state === "draining") this.#replaced.add(other);
    }
    this.active.add(subscription);
    this.#failed.delete(name);
    subscription.done.then(() => {
      const failure = this.#failureOf(subscription);
      if (failure) this.#failed.set(name, { ...failure, health: this.#healthOf(subscription) });
      this.#past = sum([this.#past, tally(subscription)]);
      this.active.delete(subscription);
    });
  }

  get counts(): Counts {
    return sum([this.#past, ...[...this.active].map(tally)]);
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
  returned(queue: string): Promise<unknown> {
    const stopped = [...this.active].filter((it) =>
      it.state === "draining" && it.wiring.name === queue
    );
    return Promise.all(stopped.map((it) => it.channel?.flushed()));
  }

  resumed(): Promise<unknown> {
    return Promise.all([...this.active].map((it) => it.state === "recovering" && it.bound));
  }

  /** A failure counts until the name is subscribed to again. RxJS's `timeout()` is a way to stop. */
  #failureOf(subscription: Subscription): { error: unknown } | undefined {
    const { failure } = subscription;
    const error = Object(failure?.error);
    const timedOut = error.name === "TimeoutError" && "info" in error;
    return timedOut || this.#replaced.has(subscription) ? undefined : failure;
  }

  #healthOf(subscription: Subscription): SubscriptionHealth {
    const { wiring: { name }, state, stalled, channel } = subscription;
    const failure = this.#failureOf(subscription);
    const now = performance.now();
    const live = channel?.lost ? undefined : channel;
    return {
      name,
      state: failure ? "failed" : stalled ? "stalled" : state,
      window: live?.prefetch ?? 0,
      unfinished: live?.batcher.unfinished ?? 0,
      oldestUnfinished: Math.ceil(now - (live?.batcher.oldest ?? now)),
      ...tally(subscription),
      ...failure && { error: messageOf(failure.error) },
    };
  }
}

/** Listeners to one exchange are different subscriptions if they ask for different messages. */
function identityOf({ wiring }: Subscription): string {
  return `${wiring.name} ${wiring.selection ?? ""}`;
}

function tally({ inbox, counts }: Subscription): Counts {
  return { received: inbox.received, ...counts };
}

function sum(all: Counts[]): Counts {
  const total = { ...all[0] };
  for (const counts of all.slice(1)) {
    for (const name of Object.keys(total) as (keyof Counts)[]) total[name] += counts[name];
  }
  return total;
}
