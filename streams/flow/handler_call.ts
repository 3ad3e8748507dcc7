// Lets code that a handler starts, such as a publish or a subscription, find that handler's call.
import { AsyncLocalStorage } from "node:async_hooks";
import type { Claim } from "./claim.ts";

/** One call of a handler. AsyncLocalStorage can keep it after the call, so `claim` is cleared then. */
export class HandlerCall {
  /** Whether `close()` completed a source that the handler was reading, so its result is partial. */
  cutShort = false;

  /** `claim` is the claim on the handler's input. It is undefined once the call has ended. */
  constructor(public claim: Claim | undefined) {}

  noteCutShort(): void {
    this.cutShort = true;
  }

  end(): void {
    this.claim = undefined;
  }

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
