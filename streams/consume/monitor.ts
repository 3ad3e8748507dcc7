import { ADVICE } from "../flow/advice.ts";
import type { HandlerStatus } from "../flow/link.ts";
import type { Receiver, ReceiverContext } from "./source.ts";

/** How often, in milliseconds, a subscription that has work checks its progress. */
const REVIEW_INTERVAL = 250;

export const STALLS = {
  handler: "a handler is making no progress. Later messages may have to wait until it succeeds, " +
    "or runs out of attempts or of its timeout.",
  deliveries: "deliveries are not being acknowledged. Each must reach handle() or a publisher, " +
    `or have its ack() called. If the pipeline has a handler: ${ADVICE.neverAcknowledged}`,
};

/** Looks at a subscription a few times a second while it has work, and reports a stall. */
export class ProgressMonitor {
  #timer: ReturnType<typeof setTimeout> | undefined;
  #stalled = { handler: false, deliveries: false };

  /** `onReview` is called at each look. */
  constructor(
    readonly context: ReceiverContext,
    readonly receiver: Receiver,
    readonly onReview: () => void,
  ) {}

  get isStalled(): boolean {
    return this.#stalled.handler || this.receiver.checkForStall?.() === "stalled";
  }

  get isPaused(): boolean {
    return this.#hasHandler("paused");
  }

  /** To be called when work arrives. */
  wake(): void {
    this.#timer ??= setTimeout(() => this.#review(), REVIEW_INTERVAL);
  }

  stop(): void {
    clearTimeout(this.#timer);
  }

  #review(): void {
    const { window, reporter } = this.context;
    const deliveries = this.receiver.checkForStall?.() ?? "idle";
    const stalled = { handler: this.#hasHandler("stalled"), deliveries: deliveries === "stalled" };
    for (const cause of ["handler", "deliveries"] as const) {
      if (stalled[cause] && !this.#stalled[cause]) reporter.reportStall(STALLS[cause]);
    }
    this.#stalled = stalled;
    this.onReview();
    this.#timer = undefined;
    if (window.holds > 0 || deliveries !== "idle") this.wake();
  }

  #hasHandler(state: HandlerStatus["state"]): boolean {
    return [...this.context.window.handlers].some((handler) => handler.state === state);
  }
}
