import { WarrenError } from "../support/errors.ts";
import { ADVICE } from "./advice.ts";
import type { Link } from "./link.ts";

export type Mistake = keyof typeof ADVICE;

/** The last links of the pipelines that have had an UNTRACKED error. */
const warned = new WeakSet<Link>();

/** Errors the pipeline that begins at `first`. The caller must see that the message is requeued. */
export function raiseUntracked(first: Link, mistake: Mistake): void {
  const error = new WarrenError("UNTRACKED", `${ADVICE[mistake]} The message stays in its queue.`);
  // A retry() would repeat the mistake until the message reached its delivery limit, so the second
  // error goes past every operator, straight to the final observer. So does the first if a branch
  // has left, since the others would retry without it.
  for (const last of first.downstream().filter((link) => link.next().length === 0)) {
    if (warned.has(last) || mistake === "branchLeft") last.subscriber.error(error);
    warned.add(last);
  }
  first.subscriber.error(error);
}
