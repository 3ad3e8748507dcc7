// Keeps one subscriber supplied from the broker, through lost channels and connections.
//
//   starting ──▶ running ⇄ recovering
//       └───────────┴──────────┴──▶ draining: stopped, until its work is done ──▶ gone
import { ChannelLimitError, type Connection, Session } from "../amqp/connection.ts";
import { ConsumerChannel } from "../amqp/consumer_channel.ts";
import type { ReconnectingConnection } from "../amqp/reconnecting.ts";
import { explain, isConsumerTimeout, isStream, replyText } from "../amqp/refusals.ts";
import type { Declared } from "../amqp/topology.ts";
import { outsideEmission } from "../flow/emission.ts";
import { currentCall } from "../flow/handler_call.ts";
import { linkOf } from "../flow/rxjs_internals.ts";
import { PrefetchWindow } from "../flow/window.ts";
import type { PublishContext } from "../publish/send.ts";
import { quote, WarrenError } from "../support/errors.ts";
import { endStream } from "../support/events.ts";
import type { Subscriber } from "../support/rx.ts";
import { abortable, backoffDelay, sleep } from "../support/time.ts";
import { Inbox } from "./inbox.ts";
import { SubscriptionReporter } from "./reporter.ts";
import { ProgressMonitor } from "./monitor.ts";
import { PrefetchSizer } from "./sizer.ts";
import type { Receiver, ReceiverContext, SourceOptions, SourceTopology } from "./source.ts";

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

export class BrokerSubscription {
  state: "starting" | "running" | "recovering" | "draining" = "starting";
  /** Resolves when it has ended, its work is done and its channel is closed. */
  readonly done: Promise<void>;
  readonly reporter: SubscriptionReporter;
  channel: ConsumerChannel | undefined;
  /** Set while its queue is declared and bound. */
  declared: { connection: Connection; queue: Declared } | undefined;
  #context: ReceiverContext;
  #receiver: Receiver;
  #sizer: PrefetchSizer;
  #inbox: Inbox;
  #monitor: ProgressMonitor;
  #started = Promise.withResolvers<void>();
  #bindAttempted = Promise.withResolvers<void>();
  #stopped = new AbortController();
  #error: { error: unknown } | undefined;
  /** The handler's call that subscribed, if one did. */
  #owner = currentCall();

  constructor(
    readonly bus: SubscribeContext,
    readonly source: SourceTopology,
    { prefetch, limit, signal }: SourceOptions,
    subscriber: Subscriber<unknown>,
    makeReceiver: (context: ReceiverContext) => Receiver,
  ) {
    const { name, exchange = name } = source;
    const origin = { name, report: bus.report, middleware: bus.tracers.aroundHandlersOf(name) };
    const window = new PrefetchWindow(prefetch ?? 1, origin, prefetch !== undefined);
    const reporter = this.reporter = new SubscriptionReporter(name, exchange, bus.report);
    const context = this.#context = { window, pipeline: linkOf(subscriber), reporter };
    const receiver = this.#receiver = makeReceiver(context);
    this.#sizer = new PrefetchSizer(window, context.pipeline, receiver);
    this.#monitor = new ProgressMonitor(context, receiver, () => this.#review());
    this.#inbox = new Inbox(context, receiver, this.#sizer, limit, () => this.#monitor.wake());
    // The microtask lets a short-lived subscriber leave before anything is declared.
    this.done = Promise.resolve().then(() => this.#run());
    subscriber.add(() => this.#stop());
    bus.subscriptions.add(this);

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
    return this.state === "draining" ? this.#error ?? this.#context.pipeline.failure : undefined;
  }

  /** Why it does less work than it should, if it does. */
  get trouble(): "stalled" | "paused" | undefined {
    if (this.#monitor.isStalled) return "stalled";
    return this.state === "running" && this.#monitor.isPaused ? "paused" : undefined;
  }

  /** Completes the stream, and has the handlers give back the work that they haven't started. */
  drain(closing = false): void {
    if (closing && this.state !== "draining") this.#owner?.noteCutShort();
    this.#stop();
    this.#context.window.interrupt("shuttingDown");
    this.#inbox.complete();
  }

  /** Stops waiting for the work that is still running, and aborts its signals. */
  abandonWork(): void {
    this.#context.window.interrupt("closed");
  }

  #stop(): void {
    this.state = "draining";
    this.#stopped.abort();
    this.#started.resolve();
    this.#bindAttempted.resolve();
    this.#inbox.stop();
    this.channel?.flushSoon();
  }

  async #run(): Promise<void> {
    const { signal } = this.#stopped;
    const { window, pipeline } = this.#context;
    let session: Session | undefined;
    for (let failures = 0; !signal.aborted;) {
      try {
        session = new Session(await this.bus.consuming.connection(signal));
        const queue = await this.#declare(session);
        while (true) await this.#consume(session, queue, () => failures = 0);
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
        if (failures++ % 10 === 0) this.reporter.reportInterruption(error);
        await sleep(backoffDelay(failures), signal);
      }
    }
    await this.#receiver.waitForSettlement?.(this.#inbox.completed);
    if (session) await this.#leave(session);
    await window.until(() => window.holds === 0 || window.state === "closed");
    this.#monitor.stop();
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

  async #declare(session: Session): Promise<Declared> {
    const { connection } = session;
    if (this.state === "starting" && connection.hitChannelLimit) {
      await this.bus.subscriptions.untilRecoveriesTried();
    }
    const queue = await this.source.declare(session);
    this.declared = { connection, queue };
    if (this.state === "starting") this.reporter.noteUpToDate(new Date());
    await this.#receiver.open(queue, session, this.state === "recovering");
    if (this.#receiver.isExhausted) this.#inbox.complete();
    this.#bindAttempted.resolve();
    return queue;
  }

  /**
   * Consumes on one channel. It throws if the channel is lost or the subscription stops. It returns
   * after it has closed a channel that the inbox abandoned, to requeue its backlog.
   */
  async #consume(session: Session, { name }: Declared, onRunning: () => void): Promise<void> {
    const [inbox, receiver, { window }] = [this.#inbox, this.#receiver, this.#context];
    const { mayBeQuorum, singleActive } = receiver.traits;
    const { connection } = session;
    const { signal } = this.#stopped;
    // Work from earlier channels counts, or each reconnect could add a whole window to the memory.
    await abortable(Promise.race([window.until(inbox.needsMore), connection.lost]), signal);
    if (receiver.durable && !singleActive) await this.bus.subscriptions.untilUnusedRequeued(name);
    const channel = new ConsumerChannel(await session.channel(), {
      connection,
      queue: name,
      mayBeQuorum,
      singleActive,
      arguments: () => receiver.arguments?.() ?? {},
      recipient: inbox,
      sizer: this.#sizer,
    });
    signal.throwIfAborted();
    this.channel = channel;
    const lost = channel.ended.then((error) => {
      if (isConsumerTimeout(error)) receiver.onConsumerTimeout?.(channel);
      inbox.channelLost();
      throw error;
    });
    const ended = Promise.race([channel.abandoned, lost]);
    ended.catch(() => {});
    await channel.start().catch((error) => {
      throw /rabbit_stream_queue/.test(replyText(error)) && receiver.durable
        ? isStream(name)
        : explain(error, `consume from queue ${quote(name)}`);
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

  /** Slow work brings no acknowledgement that would prompt a change of prefetch, so this does. */
  #review(): void {
    this.#sizer.review(this.channel!.prefetch);
    this.#inbox.review();
    this.channel!.flushSoon();
  }
}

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
