// Takes each value of one subscription to its outcome.
//
//   waiting ──▶ running ──▶ done, or failed for good
//      ▲           ├──▶ backing off, in its slot ──┐
//      └───────────┴───────────────────────────────┘
//
// An item leaves through its claim exactly once: `done`, `fail`, or `requeue` if it is unwanted.
import { Claim } from "../flow/claim.ts";
import { claimAt } from "../flow/claiming.ts";
import { currentEmission, outsideEmission } from "../flow/emission.ts";
import type { HandlerStatus, Link } from "../flow/link.ts";
import { linkOf, stageLink, subscribeLink } from "../flow/rxjs_internals.ts";
import { TrackedObservable } from "../flow/tracked.ts";
import { DEFAULT_WINDOW, Hold } from "../flow/window.ts";
import type { Origin, PrefetchWindow } from "../flow/window.ts";
import { type Message, remember } from "../message/message.ts";
import { hasCode, invalid, messageOf, quote, WarrenError } from "../support/errors.ts";
import { endStream } from "../support/events.ts";
import { later, type Observable, type OperatorFunction, Subscriber } from "../support/rx.ts";
import { backoffDelay, MAX_DELAY } from "../support/time.ts";
import { NONE } from "../support/values.ts";
import { type Handler, Job, type JobOwner } from "./job.ts";
import { Item, KeyQueues } from "./key_queues.ts";
import { checkHandleOptions, type HandleOptions, laterWaits } from "./options.ts";
import { Pause } from "./pause.ts";
import { Throttle } from "./throttle.ts";
import { BROKER_TIMEOUT, Watchdog } from "./watchdog.ts";

/** How the three operators differ. */
interface Policy<T> {
  handler: Handler<T>;
  size?: number;
  within?: number;
  /** Whether a value replaces those that wait under its key. */
  latest?: boolean;
}

/** How many values may wait where no window bounds them. */
const MAX_WAITING = 100_000;

export function schedule<T, R>(
  policy: Policy<T>,
  options: HandleOptions<T>,
): OperatorFunction<T, R> {
  checkHandleOptions(options);
  return (source) =>
    new TrackedObservable((subscriber) =>
      new Scheduler(subscriber, policy, options).follow(source)
    );
}

class Scheduler<T> implements JobOwner<T>, HandlerStatus {
  readonly output: Link;
  #stage = new Subscriber<T>({
    next: (value) => this.#receive(value),
    error: (error: unknown) => {
      // A mistake in the pipeline must show at once, however long the accepted work takes.
      if (hasCode(error, "UNTRACKED")) this.subscriber.error(error);
      else this.#stop(() => this.subscriber.error(error));
    },
    complete: () => this.#stop(() => this.subscriber.complete()),
  });
  #input: Link;
  #queues: KeyQueues<T>;
  #throttle: Throttle;
  #pause: Pause;
  /** The jobs that outlasted their handler's return, and the one whose handler is being called. */
  #running = new Set<Job<T>>();
  #calling: Job<T> | undefined;
  #items = 0;
  #pumpState: "idle" | "pumping" | "throttled" = "idle";
  /** How to end the stream when the work is done, once the source has ended. */
  #end: (() => void) | undefined;
  #watchdog: Watchdog<T>;
  /** The subscription that values last came from, if they come from the broker. */
  #origin: Origin | undefined;
  /** Windows that work went back to. Running any later value of theirs would break the order. */
  #drainedWindows = new WeakSet<PrefetchWindow>();
  #mustGoBack = ({ window }: Hold) => window.state !== "open" && this.#drainedWindows.has(window);
  /** How many places the latest value took, as the result of a batch takes many. */
  #placesEach = 1;

  constructor(
    readonly subscriber: Subscriber<unknown>,
    readonly policy: Policy<T>,
    readonly options: HandleOptions<T>,
  ) {
    const { size = 1, within = 0 } = policy;
    this.output = linkOf(subscriber);
    this.#input = stageLink(this.#stage, this.output, { handler: this });
    this.#queues = new KeyQueues({ ordered: !!options.by, size, within }, () => this.#pump());
    this.#pause = new Pause(options.pauseAfter);
    this.#throttle = new Throttle(this.#pause, options.rate);
    this.#watchdog = new Watchdog(this.#running, options.timeout);
  }

  follow(source: Observable<T>): void {
    // Added first, so that even a source that emits synchronously stops with the subscriber.
    this.subscriber.add(this.#stage);
    this.subscriber.add(() => {
      this.#throttle.stop();
      this.#interrupt();
    });
    subscribeLink(source, this.#input);
  }

  get capacity(): number {
    const { concurrency = 1, by } = this.options;
    if (this.#pause.active) return 1;
    // A free slot while values wait means that they are all of busy keys, so it must look further.
    const further = this.#queues.size * (this.#running.size < concurrency ? 2 : 1);
    return this.slots + (by ? Math.min(further, this.#lookahead) : 0);
  }

  /** What it takes to keep every slot busy. One batch fills while another is handled. */
  get slots(): number {
    const { size = 1, latest } = this.policy;
    if (latest) return 0;
    return (this.options.concurrency ?? 1) * (size > 1 ? 2 * size : 1) * this.#placesEach;
  }

  /** If they were all of one key, the last must still be handled well within the broker's timeout. */
  get #lookahead(): number {
    return Math.min(DEFAULT_WINDOW, Math.floor(BROKER_TIMEOUT / 3 / this.#watchdog.longestCall));
  }

  get keepsOrder(): boolean {
    const { concurrency = 1, by } = this.options;
    return concurrency === 1 || !!by;
  }

  get state(): HandlerStatus["state"] {
    if (this.#watchdog.stuck) return "stalled";
    return this.#pause.active ? "paused" : "running";
  }

  succeeded(job: Job<T>): void {
    this.#watchdog.succeeded(job);
    this.#pause.succeeded(this.#origin);
    for (const item of job.items) this.#leave(item).done();
    this.#finish(job, NONE);
  }

  failed(job: Job<T>, error: unknown): void {
    let waits: readonly number[] | undefined;
    try {
      if (this.#retry(job, error)) return;
      waits = laterWaits(this.options, error);
    } catch (optionError) {
      this.subscriber.error(optionError);
    }
    if (this.subscriber.closed) return this.unfinished(job);
    for (const item of job.items) {
      const comesBack = item.claim.deliveries.some(({ round }) => round < (waits?.length ?? 0));
      if (item.claim.canPark) this.#pause.failed(!comesBack, error, this.#origin);
      this.#fail(item, error, waits);
    }
    this.#finish(job, NONE);
  }

  /** Puts a job's items back at the head of their queue, if they are still wanted. */
  unfinished(job: Job<T>): void {
    job.cancelBackoff?.();
    job.cancelBackoff = undefined;
    const { back = NONE, again = NONE } = Object.groupBy(
      job.items,
      (item) => this.#isUnwanted(item) ? "back" : "again",
    );
    for (const item of back) this.#requeue(item);
    for (const item of again) {
      // The next attempt must not see what this one did to the body.
      item.value = item.restore?.() ?? item.value;
      // Waiting for its turn in a pause doesn't count toward a stall.
      if (this.#pause.active) item.since = 0;
    }
    this.#finish(job, again);
  }

  #receive(value: T): void {
    let claim = claimAt(this.#input, value);
    if (this.policy.latest && !claim.canPark) claim = withoutPlaces(claim);
    const item = new Item(value, claim.countAsHandling(1));
    item.untouched = currentEmission()?.isStraightFromSource(this.#input) ?? false;
    const { holds } = claim;
    this.#items++;
    for (const { window } of holds) {
      if (window.origin && !window.handlers.has(this)) this.#watch(window);
    }
    const refusal = this.#refusal(item);
    if (refusal || item.claim.lost || holds.some(this.#mustGoBack)) {
      this.#requeue(item);
      return refusal && this.#stop(() => this.subscriber.error(refusal));
    }
    let key: unknown;
    try {
      key = this.options.by?.(value);
    } catch (error) {
      return this.#fail(item, error);
    }
    if (this.policy.latest) this.#queues.evict(key).forEach((it) => this.#leave(it).release());
    this.#queues.add(item, key);
    this.#placesEach = holds.length > 1 ? holds.filter((it) => it.window.origin).length || 1 : 1;
    // Once all that a source can have out is waiting here, no more will come to fill a batch.
    if (this.policy.size && holds[0] && this.#queues.places >= this.#mostFrom(holds[0].window)) {
      this.#queues.flush();
    }
    this.#pump();
  }

  /** A window that sizes itself stops at this handler's capacity. A fixed one goes on until it is full. */
  #mostFrom({ size, hasFixedSize }: PrefetchWindow): number {
    return hasFixedSize ? size : Math.min(size, this.slots + this.#lookahead);
  }

  #watch(window: PrefetchWindow): void {
    this.#origin = window.origin;
    this.#watchdog.noteBus();
    window.handlers.add(this);
    const watching = window.interrupted.subscribe(() => this.#interrupt());
    watching.add(() => window.handlers.delete(this));
    this.subscriber.add(watching);
  }

  #refusal({ claim }: Item<T>): WarrenError | undefined {
    if (this.policy.latest && claim.canPark) {
      return invalid(
        "handleLatest() drops values, so it refuses a Delivery, and what is made of one. " +
          "Use listen(), or put acknowledge() before it.",
      );
    }
    if (this.#items <= MAX_WAITING || claim.holds.some((hold) => hold.slowsSource)) {
      return undefined;
    }
    return new WarrenError(
      "BUFFER_FULL",
      `More than ${MAX_WAITING} values are waiting for a handler, from a source that Warren ` +
        "can't slow. Read it with pull(), and keep operators such as delay() after it.",
    );
  }

  /** A loop, not recursion, since synchronous handlers finish before `run` returns. */
  #pump(): void {
    if (this.#pumpState === "pumping") return;
    if (this.#pumpState === "idle") {
      this.#pumpState = "pumping";
      const wait = this.#startJobs();
      this.#pumpState = wait ? "throttled" : "idle";
      wait?.then(() => {
        this.#pumpState = "idle";
        this.#pump();
      });
    }
    if (this.#items > 0) return;
    this.#watchdog.rest(this.subscriber.closed);
    if (!this.#end || this.subscriber.closed) return;
    outsideEmission(() => endStream(this.#end!, this.#origin?.report));
  }

  #startJobs(): Promise<unknown> | undefined {
    const { concurrency = 1 } = this.options;
    while (this.#running.size < (this.#pause.active ? 1 : concurrency)) {
      const { first } = this.#queues;
      const wait = first && this.#throttle.admit(first.claim);
      const next = wait ? undefined : this.#queues.next(this.#pause.active ? 1 : Infinity);
      if (!next) return wait;
      if (next.items[0].attempt === 1) this.#pause.started();
      const job = new Job(this, next.queue, next.items);
      if (job.claim!.canPark || this.options.attempts) {
        for (const item of next.items) item.restore = remember(item.value, item.untouched);
      }
      this.#calling = job;
      job.run(this.policy.handler);
      if (!this.#calling) continue;
      this.#calling = undefined;
      this.#running.add(job);
      this.#watchdog.watch(job);
    }
  }

  /** Splits a failed batch, or waits and tries again. Tells whether it did either. */
  #retry(job: Job<T>, error: unknown): boolean {
    const { items, items: [first] } = job;
    const { retryLater, backoff = 200 } = this.options;
    const { attempts = first.claim.canPark && !retryLater ? 3 : 1 } = this.options;
    const allowed = typeof attempts === "function" ? attempts(error) : attempts;
    if (items.length > 1 && allowed !== Infinity) {
      first.attempt = 1;
      first.retryBatchSize = items.length >> 1;
      items[first.retryBatchSize].retryBatchSize = items.length - first.retryBatchSize;
      this.unfinished(job);
      return true;
    }
    if (!(first.attempt < allowed)) return false;
    if (items.every((item) => this.#isUnwanted(item))) {
      this.unfinished(job);
      return true;
    }
    const wait = typeof backoff === "function"
      ? Math.min(backoff(first.attempt, error), MAX_DELAY)
      : backoffDelay(first.attempt, backoff, 30_000);
    const attempt = first.attempt++;
    for (const { claim } of items) claim.deliveries.forEach((it) => it.noteRetry(allowed));
    first.retryBatchSize = items.length;
    job.cancelBackoff = later(wait, () => this.unfinished(job));
    reportRetry(first.claim.holds[0], attempt, wait, error);
    return true;
  }

  #finish(job: Job<T>, again: Item<T>[]): void {
    if (job === this.#calling) this.#calling = undefined;
    else this.#running.delete(job);
    this.#queues.finish(job.queue, again);
    this.#pump();
  }

  /** Takes no more input, and calls `end` once the work that was accepted is done. */
  #stop(end: () => void): void {
    this.#end ??= end;
    this.#stage.unsubscribe();
    this.#queues.flush();
    this.#pump();
  }

  /** Reacts to a source that has stopped or lost its channel, or a subscriber that has left. */
  #interrupt(): void {
    for (const item of this.#queues.remove((item) => this.#isUnwanted(item))) this.#requeue(item);
    for (const job of [...this.#running].concat(this.#calling ?? [])) {
      job.interrupt();
      if (job.cancelBackoff && job.items.every((item) => this.#isUnwanted(item))) {
        this.unfinished(job);
      }
    }
    this.#pump();
  }

  #isUnwanted({ claim }: Item<T>): boolean {
    return this.subscriber.closed || claim.lost || claim.shuttingDown;
  }

  #fail(item: Item<T>, error: unknown, retryLater?: readonly number[]): void {
    if (!this.#leave(item).fail({ error, attempts: item.attempt, retryLater })) {
      outsideEmission(() => this.subscriber.error(error));
    }
  }

  #requeue(item: Item<T>): void {
    for (const { window } of item.claim.holds) {
      if (window.state !== "open") this.#drainedWindows.add(window);
    }
    this.#leave(item).requeue();
  }

  #leave({ claim }: Item<T>): Claim {
    this.#items--;
    return claim.countAsHandling(-1);
  }
}

/** A claim that takes no place: it slows nothing, but `close()` waits for the handler. */
function withoutPlaces(claim: Claim): Claim {
  const holds = claim.holds.map(({ window, message }) => new Hold(window, message, 0));
  const placeless = new Claim(holds, NONE, { lineage: claim.lineage });
  claim.release();
  return placeless;
}

function reportRetry(hold: Hold | undefined, attempt: number, wait: number, error: unknown): void {
  if (!hold?.window.origin) return;
  const { name: source, report } = hold.window.origin;
  const { id } = hold.message as Message<unknown> | undefined ?? {};
  const message =
    `Attempt ${attempt} on a message of ${quote(source)} failed, and the next is in ` +
    `${Math.round(wait)} ms: ${messageOf(error)}`;
  report({ type: "retrying", source, id, attempt, error, message });
}
