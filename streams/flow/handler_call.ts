// Lets code that a handler starts, such as a publish or a subscription, find that handler's call.
import { AsyncLocalStorage } from "node:async_hooks";
import type { Claim } from "./claim.ts";

/** The runtime keeps this for a while after the call has ended, so by then it refers to nothing. */
export class HandlerCall {
  /** Whether `close()` completed a source that the handler was reading, so its result is partial. */
  cutShort = false;

  /** `claim` is the claim on the handler's input. It is undefined once the call has ended. */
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

let completingForClose = false;

/** Whether the completion in progress comes from `close()`, and so isn't a stream's true end. */
export function isCompletingForClose(): boolean {
  return completingForClose;
}

export function completeForClose(completeSources: () => void): void {
  completingForClose = true;
  try {
    completeSources();
  } finally {
    completingForClose = false;
  }
}
