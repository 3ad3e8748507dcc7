import { quote } from "../support/errors.ts";
import type { Origin } from "../flow/window.ts";
import { backoffDelay } from "../support/time.ts";

/** The `pauseAfter` option: after so many failures in a row, a handler tries one message at a time. */
export class Pause {
  active = false;
  /** When the next message may be tried, on the clock of `performance.now()`. */
  until = 0;
  #failures = 0;
  #tries = 0;

  constructor(readonly after = Infinity) {}

  /** To be called when a message has its first attempt. */
  started(): void {
    if (this.active) this.#tries++;
  }

  /** `forGood` is false if `retryLater` will bring the message back. */
  failed(forGood: boolean, error: unknown, origin: Origin | undefined): void {
    if (forGood && ++this.#failures === this.after) {
      this.active = true;
      const message = `${this.after} messages of ${quote(origin?.name ?? "")} failed in a row. ` +
        "It now takes one at a time, with growing waits, until one succeeds.";
      origin?.report({ type: "paused", source: origin.name, error, message });
    }
    if (this.active) this.until = performance.now() + backoffDelay(this.#tries + 1, 1000, 30_000);
  }

  succeeded(origin: Origin | undefined): void {
    this.#failures = 0;
    if (!this.active) return;
    this.active = false;
    this.#tries = this.until = 0;
    const message = `A message of ${quote(origin?.name ?? "")} succeeded, so its pause is over.`;
    origin?.report({ type: "resumed", source: origin.name, message });
  }
}
