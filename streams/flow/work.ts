// Lets code that a handler starts, such as a publish or a subscription, find that handler's call.
import { AsyncLocalStorage } from "node:async_hooks";

/** A call of a handler. */
export interface Work<C> {
  /** The claim on its input, until the call has ended. */
  readonly claim: C | undefined;
  /** Something that it waited for was ended by `close()`, so its own end proves nothing. */
  cutShort(): void;
}

const storage = new AsyncLocalStorage<Work<unknown>>();

/** The call that the running code belongs to, also after an `await`. */
export function currentWork<C>(): Work<C> | undefined {
  return storage.getStore() as Work<C> | undefined;
}

export function asPartOf<T>(work: Work<unknown>, run: () => T): T {
  return storage.run(work, run);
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
