// The UNTRACKED errors. Each gives only advice that can't lose a message in its case.
import { WarrenError } from "../support/errors.ts";
import type { Link } from "./link.ts";

const CAUSES = {
  dropped: "A stock operator dropped a message or its result. In place of filter(), use where(), " +
    "which acknowledges what it drops. Its test must depend on that message alone: to skip " +
    "repeats, record ids in the handler once the work is done. Before withLatestFrom(), wait " +
    "for the other source's first value.",
  replaced: "A stock operator replaced a delivery with a value that can't be acknowledged. In " +
    "place of map(), use mapBody(), or work out the value in the handler.",
  keptInBranch: "One branch of share() kept a delivery for later, so another branch could " +
    "acknowledge it too soon. Give that branch a queue of its own, or do its work in handle().",
  keptResult: "A stock operator kept a handler's result for later. Do the rest of the work in " +
    "another handle() or handleBatch(), and put operators such as bufferTime() ahead of the " +
    "first handler. Only if nothing later needs to succeed, put acknowledge() after the handler.",
  hiddenEnd: "A handler's result went to an observer that may be an operator's. After merge(), " +
    "switchMap() or the like, Warren can't tell share(), forEach() and a complete callback apart. " +
    "Subscribe with only next and error, or with a publisher, or write a.pipe(mergeWith(b)).",
  neverRun: "A handler's result holds an Observable or an iterator that nothing would run. " +
    "Return the Observable or the iterator itself.",
};

export type Cause = keyof typeof CAUSES;

/** Errors the pipeline that begins at `first`. The caller must see that the message is requeued. */
export function raiseUntracked(first: Link, cause: Cause): void {
  const error = new WarrenError("UNTRACKED", `${CAUSES[cause]} The message stays in its queue.`);
  // A retry() would repeat the mistake until the message reached its delivery limit, so the second
  // error goes past every operator, straight to the final observer.
  for (const last of first.downstream().filter((link) => link.next().length === 0)) {
    if (last.hadUntrackedError) last.subscriber.error(error);
    last.hadUntrackedError = true;
  }
  first.subscriber.error(error);
}
