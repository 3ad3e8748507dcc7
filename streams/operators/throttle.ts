import type { Claim } from "../flow/claim.ts";
import { currentEmission } from "../flow/emission.ts";
import { MAX_DELAY, sleep, yieldIfOverdue } from "../support/time.ts";
import type { Pause } from "./pause.ts";

/** Timers fire late. A call may make up this many milliseconds, or high rates couldn't be reached. */
const SLACK = 5;

/** Tells a scheduler when its next call must wait although a slot is free. */
export class Throttle {
  #interval: number;
  #nextAt = 0;
  #stopped: AbortController | undefined;

  constructor(readonly pause: Pause, rate = Infinity) {
    this.#interval = (1000 + SLACK) / rate;
  }

  /** What to wait for before asking again, or nothing if the call may start now. */
  admit({ holds }: Claim): Promise<unknown> | undefined {
    // More results would only add to a publishing buffer that is full.
    const full = holds.find((hold) => hold.window.overflows > 0)?.window;
    if (full) return full.until(() => full.overflows === 0);
    // The source of a value that is only now being emitted has just asked the same. A test delivery's
    // window has no limit, and yielding would take it out of a TestScheduler's virtual time.
    const isFromSource = holds[0]?.window.size < Infinity;
    const turn = isFromSource && currentEmission()?.arrivals !== 1 ? yieldIfOverdue() : undefined;
    if (turn || (this.#interval === 0 && !this.pause.active)) return turn;
    const [now, dueAt] = [performance.now(), Math.max(this.#nextAt, this.pause.until)];
    if (now < dueAt) {
      const { signal } = this.#stopped ??= new AbortController();
      return sleep(Math.min(dueAt - now, MAX_DELAY), signal);
    }
    this.#nextAt = Math.max(this.#nextAt, now - SLACK) + this.#interval;
  }

  stop(): void {
    this.#stopped?.abort();
  }
}
