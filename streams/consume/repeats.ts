// Notices messages that would come back for ever, in ways that the broker may not count.
import type { Settlement } from "../flow/settlement.ts";
import { envelopeOf } from "../message/message.ts";
import type { RawMessage } from "../message/raw.ts";
import { quote } from "../support/errors.ts";
import { sha256 } from "../support/values.ts";
import type { SubscriptionReporter } from "./reporter.ts";

/** Once is not enough, since a healthy message can time out after a long wait in the prefetch. */
const MAX_TIMED_OUT_RUNS = 2;

/** A message that the program requeues this often is unlikely to succeed by that. */
const REQUEUES_BEFORE_WARNING = 5;

/** Beyond this many messages, a tally forgets the one that it counted first. */
const MAX_MESSAGES = 10_000;

export class RepeatGuard {
  #timedOutRuns = new MessageTally();
  #requeues = new MessageTally();
  #hasWarned = false;

  constructor(readonly reporter: SubscriptionReporter) {}

  /** Throws if the message must be parked, and not be handled again. */
  check(raw: RawMessage): void {
    const runs = raw.fields.redelivered ? this.#timedOutRuns.of(raw) : 0;
    if (runs < MAX_TIMED_OUT_RUNS) return;
    // If it is unparked, it gets a new start.
    this.#timedOutRuns.set(raw, 0);
    throw new Error(
      `It was still unfinished at the broker's consumer timeout, after ${runs} runs. Make the ` +
        "job shorter, or raise the queue's x-consumer-timeout.",
    );
  }

  /**
   * The consumer timeout has ended a channel with these deliveries, oldest first. The broker went by
   * the oldest, but any that a handler was working on may be too long as well.
   */
  timedOut([oldest, ...others]: Iterable<Settlement>): void {
    const atWork = others.filter((it) => it.attempt > 0 && !it.outcome);
    const runs = (oldest ? [oldest, ...atWork] : [])
      // Waiting for a confirm, or for the end of an outage, is no fault of the message.
      .filter((it) => it.unconfirmedBytes === 0 && !it.retriesForever)
      .map((it) => {
        const { raw } = envelopeOf(it.message)!;
        // Each attempt on the oldest counts as a run. Any other message counts once.
        const now = it === oldest ? Math.max(1, it.attempt) : 1;
        return { raw, count: this.#timedOutRuns.of(raw) + now };
      });
    for (const { raw, count } of runs) this.#timedOutRuns.set(raw, count);
  }

  requeuedByHand(raw: RawMessage): void {
    if (this.#hasWarned) return;
    const count = 1 + (raw.fields.redelivered ? this.#requeues.of(raw) : 0);
    this.#requeues.set(raw, count);
    if (count < REQUEUES_BEFORE_WARNING) return;
    this.#hasWarned = true;
    const message =
      `A message of ${quote(this.reporter.name)} has been requeued ${count} times, and ` +
      "comes straight back each time. If it keeps failing, call park() in place of requeue(), or " +
      "throw in handle() and give the option retryLater.";
    this.reporter.report({ type: "warning", message });
  }
}

/** Counts something for each message, from one delivery of it to the next. */
class MessageTally {
  #counts = new Map<string, number>();

  of(raw: RawMessage): number {
    return this.#counts.size > 0 && this.#counts.get(identityOf(raw)) || 0;
  }

  set(raw: RawMessage, count: number): void {
    this.#counts.set(identityOf(raw), count);
    const [oldest] = this.#counts.keys();
    if (this.#counts.size > MAX_MESSAGES) this.#counts.delete(oldest);
  }
}

/** Other clients may send no id, and forwarded messages may share one, so the body counts too. */
function identityOf({ properties, content }: RawMessage): string {
  return `${properties.messageId} ${sha256(content)}`;
}
