// Keeps one subscriber supplied from the broker, through lost channels and connections.
//
//   starting ──▶ running ⇄ recovering
//       └───────────┴──────────┴──▶ draining: stopped, until its work is done ──▶ gone
import { ChannelLimitError, type Connection, Session } from "../amqp/connection.ts";
import { ConsumerChannel } from "../amqp/consumer_channel.ts";
import type { ReconnectingConnection } from "../amqp/reconnecting.ts";
import { explain, isStream, replyText } from "../amqp/refusals.ts";
import type { Declared } from "../amqp/topology.ts";
import { outsideEmission } from "../flow/emission.ts";
import { currentCall } from "../flow/handler_call.ts";
import type { HandlerStatus } from "../flow/window.ts";
import type { Message } from "../message/message.ts";
import type { PublishContext } from "../publish/send.ts";
import { quote, WarrenError } from "../support/errors.ts";
import { endStream } from "../support/events.ts";
import type { Subscriber } from "../support/rx.ts";
import { abortable, backoffDelay, sleep } from "../support/time.ts";
import { Inbox } from "./inbox.ts";
import type { QueueTraits, Receiver, SourceOptions, SourceTopology } from "./source.ts";

/** What a subscription needs of a bus. */
export interface SubscribeContext extends PublishContext {
  consuming: ReconnectingConnection;
  subscriptions: {
    readonly closing: boolean;
    /** Throws if the bus is closed. */
    add(subscription: BrokerSubscription): void;
    /** Resolves when earlier subscriptions to the queue have requeued what they didn't use. */
    untilUnusedRequeued(queue: string): Promise<unknown>;
    /** Resolves when those that are recovering have had their chance of a channel. */
    untilRecoveriesTried(): Promise<unknown>;
  };
}

/** How often, in milliseconds, a subscription that has work checks its progress. */
const REVIEW_INTERVAL = 250;

export class BrokerSubscription {
  state: "starting" | "running" | "recovering" | "draining" = "starting";
  /** Resolves when it has ended, its work is done and its channel is closed. */
  readonly done: Promise<void>;
  readonly inbox: Inbox;
  readonly counts = { acknowledged: 0, requeued: 0, parked: 0, skipped: 0 };
  channel: ConsumerChannel | undefined;
  /** Set while its queue is declared and bound. */
  declared: { connection: Connection; queue: Declared } | undefined;
  /** When it was last known to have missed nothing. A `gap` starts here. */
  upToDateAt: Date = new Date();
  #started = Promise.withResolvers<void>();
  #bindAttempted = Promise.withResolvers<void>();
  #stopped = new AbortController();
  #error: { error: unknown } | undefined;
  #reviewTimer: ReturnType<typeof setTimeout> | undefined;
  #stalled = { handler: false, deliveries: false };
  /** The handler's call that subscribed, if one did. */
  #owner = currentCall();

  constructor(
    readonly bus: SubscribeContext,
    readonly source: SourceTopology,
    options: SourceOptions,
    subscriber: Subscriber<unknown>,
    makeReceiver: (subscription: BrokerSubscription) => Receiver,
  ) {
    const { name } = source;
    const { report, tracer, server } = bus;
    const trace = tracer &&
      ((messages: unknown[], run: () => unknown) =>
        tracer.process(name, messages as Message<unknown>[], run, server()));
    this.inbox = new Inbox(subscriber, options, { name, report, trace });
    this.inbox.receiver = makeReceiver(this);
    this.inbox.onArrival = () => this.#reviewSoon();
    // The microtask lets a short-lived subscriber leave before anything is declared.
    this.done = Promise.resolve().then(() => this.#run());
    subscriber.add(() => this.#stop());
    bus.subscriptions.add(this);

    const { signal, limit } = options;
    const drain = () => this.drain();
    signal?.addEventListener("abort", drain);
    this.done.then(() => signal?.removeEventListener("abort", drain));
    if (signal?.aborted || limit === 0) subscriber.complete();
  }

  /** Resolves when it first runs, or has ended without running. */
  get started(): Promise<void> {
    return this.#started.promise;
  }

  /** Resolves when it has tried to bind on the present connection, or has ended. */
  get bindAttempted(): Promise<void> {
    return this.#bindAttempted.promise;
  }

  /** The error that ended its stream, at the source or further on. */
  get failure(): { error: unknown } | undefined {
    return this.state === "draining" ? this.#error ?? this.inbox.pipeline.failure : undefined;
  }

  /** Why it does less work than it should, if it does. */
  get trouble(): "stalled" | "paused" | undefined {
    if (this.#stalled.handler || this.inbox.receiver.checkForStall?.() === "stalled") {
      return "stalled";
    }
    return this.state === "running" && this.#hasHandler("paused") ? "paused" : undefined;
  }

  /** Completes the stream, and has the handlers give back the work that they haven't started. */
  drain(closing = false): void {
    if (closing && this.state !== "draining" && this.#owner) this.#owner.cutShort = true;
    this.#stop();
    this.inbox.window.interrupt("shuttingDown");
    this.inbox.complete();
  }

  reportGap(cause: string): void {
    const exchange = this.source.exchange ?? this.source.name;
    const [from, to] = [this.upToDateAt, this.upToDateAt = new Date()];
    const message = `Messages sent to ${quote(exchange)} from ${from.toISOString()} to ` +
      `${to.toISOString()} may have been missed: ${cause}.`;
    this.bus.report({ type: "gap", exchange, from, to, message });
  }

  reportStall(cause: string): void {
    const queue = this.source.name;
    this.bus.report({ type: "stalled", queue, message: `On ${quote(queue)}, ${cause}` });
  }

  reportInterruption(error: unknown): void {
    const source = this.source.name;
    const message = `The subscription to ${quote(source)} was interrupted, and will resume: ` +
      replyText(error);
    this.bus.report({ type: "interrupted", source, error, message });
  }

  #stop(): void {
    this.state = "draining";
    this.#stopped.abort();
    this.#started.resolve();
    this.#bindAttempted.resolve();
    this.inbox.stop();
    this.channel?.flushSoon();
  }

  async #run(): Promise<void> {
    const { signal } = this.#stopped;
    const { window, receiver, pipeline } = this.inbox;
    let session: Session | undefined;
    for (let failures = 0; !signal.aborted;) {
      try {
        session = new Session(await this.bus.consuming.connection(signal));
        const [queue, traits] = await this.#declare(session);
        while (true) await this.#consume(session, queue, traits, () => failures = 0);
      } catch (error) {
        if (signal.aborted) break;
        await this.#leave(session!);
        if (signal.aborted) break;
        const { open } = session!.connection;
        if (open) this.#bindAttempted.resolve();
        else this.#bindAttempted = renewed(this.#bindAttempted);
        if (this.#isFatal(error)) {
          this.#error = { error };
          outsideEmission(() => endStream(() => pipeline.subscriber.error(error), this.bus.report));
          break;
        }
        if (this.state === "running" || isInExclusiveUse(error)) this.state = "recovering";
        if (!open) continue;
        if (failures++ % 10 === 0) this.reportInterruption(error);
        await sleep(backoffDelay(failures), signal);
      }
    }
    await receiver.waitForSettlement?.();
    if (session) await this.#leave(session);
    await window.until(() => window.holds === 0 || window.state === "closed");
    clearTimeout(this.#reviewTimer);
    window.interrupted.complete();
  }

  /**
   * Whether to error the stream. Network errors and "in exclusive use" are always retried. NOT_FOUND
   * and the channel limit are retried only if the subscription has run before.
   */
  #isFatal(error: unknown): boolean {
    if (!(error instanceof WarrenError) || isInExclusiveUse(error)) return false;
    return this.state === "starting" ||
      !(error.code === "NOT_FOUND" || error instanceof ChannelLimitError);
  }

  async #declare(session: Session): Promise<[Declared, QueueTraits]> {
    const { connection } = session;
    if (this.state === "starting" && connection.hitChannelLimit) {
      await this.bus.subscriptions.untilRecoveriesTried();
    }
    const queue = await this.source.declare(session);
    this.declared = { connection, queue };
    if (this.state === "starting") this.upToDateAt = new Date();
    const traits = await this.inbox.receiver.open(queue, session);
    this.#bindAttempted.resolve();
    return [queue, traits];
  }

  /**
   * Consumes on one channel. It throws if the channel is lost or the subscription stops. It returns
   * after it has closed the channel to requeue a backlog that was too large.
   */
  async #consume(
    session: Session,
    queue: Declared,
    traits: QueueTraits,
    onRunning: () => void,
  ): Promise<void> {
    const { inbox, inbox: { window, receiver } } = this;
    const { connection } = session;
    const { signal } = this.#stopped;
    // Work from earlier channels counts, or each reconnect could add a whole window to the memory.
    await abortable(Promise.race([window.until(inbox.needsMore), connection.lost]), signal);
    if (receiver.durable && !traits.singleActive) {
      await this.bus.subscriptions.untilUnusedRequeued(queue.name);
    }
    const channel = new ConsumerChannel(await session.channel(), {
      connection,
      queue: queue.name,
      mayBeQuorum: traits.mayBeQuorum,
      singleActive: traits.singleActive,
      arguments: () => receiver.arguments?.() ?? {},
    }, inbox);
    signal.throwIfAborted();
    this.channel = channel;
    inbox.attach(channel, traits);
    const overflowed = new Promise<void>((resolve) => inbox.onOverflow = resolve);
    const lost = channel.ended.then((error) => (inbox.detach(), Promise.reject(error)));
    const ended = Promise.race([overflowed, lost]);
    ended.catch(() => {});
    await channel.start().catch((error) => {
      throw /rabbit_stream_queue/.test(replyText(error)) && receiver.durable
        ? isStream(queue.name)
        : explain(error, `consume from queue ${quote(queue.name)}`);
    });
    if (this.state !== "draining") this.state = "running";
    this.#started.resolve();
    onRunning();
    await abortable(ended, signal);

    // The inbox has discarded its backlog. Closing the channel requeues that, with whatever is in
    // flight, in order. The running work must be acknowledged first, or it would come again too.
    await abortable(Promise.race([window.until(() => window.holds === 0), lost]), signal);
    await channel.close({ anotherMayFollow: true });
  }

  /** Closes the channel, and deletes the queue if that is temporary. */
  async #leave(session: Session): Promise<void> {
    const queue = this.source.temporary && this.declared?.queue.name;
    this.declared = undefined;
    if (queue) {
      await session.ask("delete a temporary queue", (it) => it.deleteQueue(queue)).catch(() => {});
    }
    await this.channel?.close({ anotherMayFollow: !this.bus.subscriptions.closing });
    await session.close();
  }

  #hasHandler(state: HandlerStatus["state"]): boolean {
    return [...this.inbox.window.handlers].some((handler) => handler.state === state);
  }

  #reviewSoon(): void {
    this.#reviewTimer ??= setTimeout(() => this.#review(), REVIEW_INTERVAL);
  }

  #review(): void {
    const { inbox } = this;
    const deliveries = inbox.receiver.checkForStall?.() ?? "idle";
    const stalled = { handler: this.#hasHandler("stalled"), deliveries: deliveries === "stalled" };
    for (const cause of ["handler", "deliveries"] as const) {
      if (stalled[cause] && !this.#stalled[cause]) this.reportStall(STALLS[cause]);
    }
    this.#stalled = stalled;
    inbox.reviewPrefetch();
    this.#reviewTimer = undefined;
    if (inbox.window.holds > 0 || deliveries !== "idle") this.#reviewSoon();
  }
}

export const STALLS = {
  handler:
    "a handler is making no progress. Later messages may have to wait until it succeeds, or " +
    "runs out of attempts or of its timeout.",
  deliveries:
    "deliveries are not being acknowledged. Each must reach handle() or a publisher, or " +
    "have its ack() called. If the pipeline has a handler, an operator before it skips or replaces " +
    "deliveries, as debounceTime(), reduce() and concatMap() can. Do that work in the handler, or " +
    "use listen().",
};

/** Whether another client consumes the queue exclusively, which lasts only until that one leaves. */
function isInExclusiveUse(error: unknown): boolean {
  return /in exclusive use/.test(replyText(error));
}

/** A promise for the next bind. Whoever still waits for the last one gets that instead. */
function renewed(last: PromiseWithResolvers<void>): PromiseWithResolvers<void> {
  const next = Promise.withResolvers<void>();
  next.promise.then(last.resolve);
  return next;
}
