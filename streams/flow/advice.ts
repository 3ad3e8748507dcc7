// What to do about each mistake in a pipeline. Errors, events and the lint plugin all give this
// advice, and following it must never lose a message.

/** Safe ways to treat one queue's messages differently. */
export const ROUTING = "To route messages by type, use a switch in one handler, or give each key " +
  "a queue of its own.";

export const ADVICE = {
  dropped: "A stock operator dropped a message or its result. If no consumer of the queue needs " +
    "the message, use where() in place of filter(), which removes it for good. " +
    `${ROUTING} To skip repeats, record ids in the handler once the work is done. Before ` +
    "withLatestFrom(), wait for the other source's first value.",
  replaced: "A stock operator replaced a delivery with a value that can't be acknowledged. In " +
    "place of map(), use mapBody(), or work out the value in the handler.",
  keptInBranch: "One branch of share() kept a delivery for later, so another branch could " +
    "acknowledge it too soon. Give that branch a queue of its own, or do its work in handle().",
  branchLeft: "A branch of share() that had a handler or a publisher has left, so the others " +
    "would acknowledge messages that it never got. Give each branch a queue of its own, or stop " +
    "them all together, with the source's limit or signal.",
  keptResult: "A stock operator kept a handler's result for later. Do the rest of the work in " +
    "another handle() or handleBatch(), and put operators such as bufferTime() ahead of the " +
    "first handler. Only if nothing later needs to succeed, put acknowledge() after the handler.",
  hiddenEnd: "A handler's result went to an observer that may be an operator's. After merge(), " +
    "switchMap() or the like, Warren can't tell share(), forEach() and a complete callback apart. " +
    "Subscribe with only next and error, or with a publisher, or write a.pipe(mergeWith(b)).",
  neverRun: "A result holds work that nothing would run or wait for, such as an Observable or a " +
    "Subscription. Return the Observable, the iterator or the promise itself from a handler, as " +
    "in handle((m) => save(m)), and don't subscribe to it yourself.",
  neverAcknowledged: "An operator ahead of the handler skips or replaces deliveries, as " +
    "debounceTime(), reduce() and concatMap() can, so nothing acknowledges them. Do that work " +
    "in the handler, or use listen().",
};
