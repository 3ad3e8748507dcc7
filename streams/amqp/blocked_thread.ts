import { clearInterval, setInterval } from "node:timers";

const CHECK_INTERVAL = 500;

/** For how many milliseconds after a block a lost connection is put down to it. */
const AFTERMATH = 5000;

/** Notices when the thread has been blocked, by a timer that comes late. */
export class BlockedThreadWatch {
  #checkedAt = performance.now();
  #block = { duration: 0, endedAt: 0 };

  constructor(stop: AbortSignal) {
    const timer = setInterval(() => this.recentBlock(), CHECK_INTERVAL).unref();
    stop.addEventListener("abort", () => clearInterval(timer));
  }

  /** How many milliseconds the longest block of the last few seconds took. */
  recentBlock(): number {
    const now = performance.now();
    const duration = now - this.#checkedAt;
    this.#checkedAt = now;
    if (duration > this.#block.duration || now - this.#block.endedAt > AFTERMATH) {
      this.#block = { duration, endedAt: now };
    }
    return this.#block.duration;
  }
}
