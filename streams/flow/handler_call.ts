// Lets code that a handler starts, such as a publish or a subscription, find that handler's call.
import { AsyncLocalStorage } from "node:async_hooks";
import type { Claim } from "./claim.ts";

/**
 * A call of a handler. The runtime keeps it for a while after the call has ended, so it is small,
 * and refers to nothing by then.
 */
export class HandlerCall {
  /** Whether something that it waited for was ended by `close()`, so that its end proves nothing. */
  cutShort = false;

  /** `claim` is that on its input, until the call has ended. */
  constructor(public claim: Claim | undefined) {}

  run<T>(code: () => T): T {
    return storage.run(this, code);
  }
}

const storage = new AsyncLocalStorage<HandlerCall>();

/** The call that the running code belongs to, also after an `await`. */
export function currentCall(): HandlerCall | undefined {
  return storage.getStore();
}

let cuttingOff = false;

/** Whether the completion in progress is the doing of `close()`, and so not a stream's true end. */
export function isCutOff(): boolean {
  return cuttingOff;
}

export function cutOff(completeSources: () => void): void {
  cuttingOff = true;
  try {
    completeSources();
  } finally {
    cuttingOff = false;
  }
}
