import { clearTimeout, setTimeout } from "node:timers";
import { WarrenError } from "../support/errors.ts";
import { tickStartedAt } from "../support/time.ts";
import type { Job } from "./job.ts";

/** RabbitMQ's default consumer timeout. */
export const BROKER_TIMEOUT = 30 * 60_000;
/** A handler that has never been slow is stuck after this long. */
const STUCK_AFTER = 15_000;

/** Times one scheduler's jobs, and fails those that take too long. */
export class Watchdog<T> {
  /** How long the slowest call that succeeded took. */
  longestCall = 0;
  #onBus = false;
  #timer: ReturnType<typeof setTimeout> | undefined;

  /** `running` is in the order in which the jobs started. */
  constructor(readonly running: Set<Job<T>>, readonly timeout: number | undefined) {}

  /** Whether one value, over all its attempts, has taken much longer than any before, and than `timeout`. */
  get stuck(): boolean {
    const allowed = Number.isFinite(this.timeout) ? this.timeout! : 0;
    const limit = performance.now() - Math.max(STUCK_AFTER, 3 * this.longestCall, allowed);
    return [...this.running].some(({ items: [{ since }] }) => since > 0 && since < limit);
  }

  /** To be called when values turn out to come from a bus, which sets the default timeout. */
  noteBus(): void {
    this.#onBus = true;
  }

  /** To be called for a job that didn't end at once. */
  watch(job: Job<T>): void {
    job.startedAt = performance.now();
    job.items[0].since ||= job.startedAt;
    if (!this.#timer) this.#wakeFor(job);
  }

  succeeded({ startedAt }: Job<T>): void {
    if (startedAt > 0) this.longestCall = Math.max(this.longestCall, tickStartedAt() - startedAt);
  }

  /** To be called when there is no work. On a bus more is likely, so the timer stays. */
  rest(forGood: boolean): void {
    if (!this.#timer || (this.#onBus && !forGood)) return;
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }

  /** One timer serves all jobs, since the one that started first is always the first to time out. */
  #wakeFor(oldest: Job<T>): void {
    const timeout = this.timeout ?? (this.#onBus ? BROKER_TIMEOUT : Infinity);
    if (timeout === Infinity) return;
    this.#timer = setTimeout(() => {
      const overdue = (job: Job<T>) => job.claim && performance.now() - job.startedAt >= timeout;
      for (const job of [...this.running].filter(overdue)) {
        job.timeOut(new WarrenError("TIMEOUT", `The handler timed out after ${timeout} ms.`));
      }
      this.rest(true);
      const next = [...this.running].find((job) => job.claim);
      if (next) this.#wakeFor(next);
    }, oldest.startedAt + timeout - performance.now());
    // A bus keeps the process alive while it is open, and after that nothing should.
    if (this.#onBus) this.#timer.unref();
  }
}
