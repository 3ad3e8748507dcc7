import { setImmediate } from "node:timers";

/** The longest delay that timers support. */
export const MAX_DELAY = 2 ** 31 - 1;

/** The longest that a message can wait in the broker for its delay: 30 days. */
export const MAX_POSTPONEMENT = 30 * 24 * 3_600_000;

/** The wait after the nth failure in a row: doubling, capped, and jittered to spread a crowd. */
export function backoffDelay(failures: number, first = 100, cap = 5000): number {
  const delay = Math.min(first * 2 ** Math.min(failures - 1, 30), Math.max(cap, first));
  return delay * (0.75 + Math.random() / 4);
}

/** Settles as `promise` does, unless `signal` aborts first. */
export function abortable<T>(promise: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

/** Waits for `promise`, but no longer than `ms`. */
export function within(ms: number, promise: Promise<unknown>): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(resolve, ms);
    promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** Waits for `ms`, or until `signal` aborts. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal?.aborted ? 0 : ms);
    signal?.addEventListener("abort", wake);
  });
}

/** The most milliseconds that a loop over messages keeps the thread. */
const TIME_SLICE = 10;
let tick: { startedAt: number; date: number } | undefined;

function currentTick(): { startedAt: number; date: number } {
  if (!tick) setImmediate(() => tick = undefined);
  return tick ??= { startedAt: performance.now(), date: Date.now() };
}

/** When this tick of the event loop first asked, which is cheaper to tell than the time. */
export function tickStartedAt(): number {
  return currentTick().startedAt;
}

/** If this tick of the event loop has run long, a promise that lets sockets and timers run first. */
export function yieldIfOverdue(): Promise<void> | undefined {
  // The system clock is the cheaper one, and a step of it only brings a pause forward.
  if (Math.abs(Date.now() - currentTick().date) < TIME_SLICE) return undefined;
  // The first may come in this same tick.
  return new Promise((resolve) => setImmediate(() => setImmediate(resolve)));
}

/** Lets one wait for conditions on some state, whose owner calls `check` when it changes. */
export class Watch {
  #waiters: { condition: () => boolean; resolve: () => void }[] = [];

  until(condition: () => boolean): Promise<void> {
    if (condition()) return Promise.resolve();
    return new Promise((resolve) => this.#waiters.push({ condition, resolve }));
  }

  check(): void {
    for (let i = this.#waiters.length - 1; i >= 0; i--) {
      if (this.#waiters[i].condition()) this.#waiters.splice(i, 1)[0].resolve();
    }
  }
}

/** Tells items that their signal has aborted. A signal is slow with many listeners, so each gets one. */
export class AbortGroups<T> {
  #groups = new Map<AbortSignal, Set<T>>();

  constructor(readonly onAbort: (item: T) => void) {}

  add(signal: AbortSignal, item: T): void {
    const group = this.#groups.get(signal) ?? new Set<T>();
    if (group.size === 0) signal.addEventListener("abort", this);
    this.#groups.set(signal, group.add(item));
  }

  delete(signal: AbortSignal, item: T): void {
    const group = this.#groups.get(signal)!;
    if (!group.delete(item) || group.size > 0) return;
    this.#groups.delete(signal);
    signal.removeEventListener("abort", this);
  }

  handleEvent({ target }: Event): void {
    this.#groups.get(target as AbortSignal)?.forEach((item) => this.onAbort(item));
  }
}

/** Runs the tasks of each key one after another. */
export class KeyedMutex {
  #latest = new Map<string, Promise<unknown>>();

  run<T>(key: string, task: () => Promise<T>): Promise<T> {
    const done = Promise.resolve(this.#latest.get(key)).then(task, task);
    this.#latest.set(key, done);
    return done.finally(() => this.#latest.get(key) === done && this.#latest.delete(key));
  }

  /** Resolves when the tasks so far are over. */
  idle(): Promise<unknown> {
    return Promise.allSettled(this.#latest.values());
  }
}
