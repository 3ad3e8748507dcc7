// Keeps one subscriber fed from the broker, through whatever befalls its channel.
//
//   starting ──▶ running ⇄ recovering
//       └───────────┴──────────┴──▶ draining: stopped, until its work is done ──▶ gone
import { type Connection, NO_MORE_CHANNELS, Session } from "../amqp/connection.ts";
import { ConsumerChannel } from "../amqp/consumer_channel.ts";
import type { Arguments } from "../amqp/declarations.ts";
import type { ReconnectingConnection } from "../amqp/reconnecting.ts";
import { explain, isStream, replyText } from "../amqp/refusals.ts";
import type { Declared } from "../amqp/topology.ts";
import { during } from "../flow/downstream.ts";
import { currentCall } from "../flow/handler_call.ts";
import type { Message } from "../message/message.ts";
import type { RawMessage } from "../message/raw.ts";
import type { Server, Tracer } from "../message/tracer.ts";
import { quote, WarrenError } from "../support/errors.ts";
import { endStream, type Report } from "../support/events.ts";
import type { Subscriber } from "../support/rx.ts";
import { abortable, backoffDelay, sleep } from "../support/time.ts";
import { Inbox, type Limits, type Receiver, type SourceOptions } from "./inbox.ts";

/** What has become of a subscription's messages. */
export interface Counts {
  /** Messages that subscriptions took. */
  received: number;
  /** Deliveries acknowledged as done. */
  acknowledged: number;
  /** Deliveries that an operator or `requeue()` put back, or that `retryLater` sent round. */
  requeued: number;
  /** Deliveries parked. */
  parked: number;
  /** Messages that `listen` or `read` couldn't decode. */
  skipped: number;
}

/** What a subscription needs of a bus. */
export interface Subscribing {
  /** The consuming connection, which a broker alarm never blocks. */
  link: ReconnectingConnection;
  report: Report;
  tracer?: Tracer;
  server(): Server;
  /** Hears of each new subscription. It throws if the bus is closed. */
  register(subscription: Subscription): void;
  /** Resolves when what earlier subscriptions to a queue didn't use is back in it. */
  returned(queue: string): Promise<unknown>;
  /** Resolves when those that are recovering have had their chance of a channel. */
  resumed(): Promise<unknown>;
}

/** What a subscription needs on the broker. */
export interface Wiring {
  /** The exchange of a temporary subscription, or else the queue. */
  name: string;
  exchange?: string;
  /** What tells a temporary subscription from others to its exchange. */
  selection?: string;
  /** Declares and binds the queue to consume from. */
  declare(session: Session): Promise<Declared>;
  /** Makes again what may have been deleted since. */
  mend?(session: Session, queue: Declared, exchangeDeleted: boolean): Promise<unknown>;
}

/** One kind of source: a durable subscription, a temporary one, or the reader of a stream. */
export interface SourceKind extends Receiver {
  /** Called before each new channel starts to consume. */
  open(queue: Declared, session: Session): Promise<Limits> | Limits;
  /** The arguments of each new consumer. */
  arguments?(): Arguments;
  /** Sees each message as it arrives. */
  arrived?(raw: RawMessage): void;
  /** Waits until the channel may close. */
  linger?(): Promise<unknown>;
}

const REVIEW_INTERVAL = 250;

export class Subscription {
  state: "starting" | "running" | "recovering" | "draining" = "starting";
  /** Whether a handler is stuck. */
  stalled = false;
  /** Resolves when it first runs, or has ended without. */
  readonly started: Promise<void>;
  /** Resolves when it has ended, its work is done and its channel is closed. */
  readonly done: Promise<void>;
  readonly inbox: Inbox;
  readonly counts = { acknowledged: 0, requeued: 0, parked: 0, skipped: 0 };
  channel: ConsumerChannel | undefined;
  /** Set while it is bound. */
  attached: { connection: Connection; queue: Declared } | undefined;
  /** When it was last known to be missing nothing. */
  upToDateAt: Date = new Date();
  #kind!: SourceKind;
  #subscriber: Subscriber<unknown>;
  #started = Promise.withResolvers<void>();
  #bound = Promise.withResolvers<void>();
  #stopped = new AbortController();
  #error: { error: unknown } | undefined;
  #reviewer: ReturnType<typeof setTimeout> | undefined;
  /** The handler that subscribed, if one did. */
  #owner = currentCall();

  constructor(
    readonly bus: Subscribing,
    readonly wiring: Wiring,
    options: SourceOptions,
    subscriber: Subscriber<unknown>,
    makeKind: (subscription: Subscription, inbox: Inbox) => SourceKind,
  ) {
    const { name } = wiring;
    const { report, tracer, server } = bus;
    const trace = tracer &&
      ((messages: unknown[], run: () => unknown) =>
        tracer.process(name, messages as Message<unknown>[], run, server()));
    this.#subscriber = subscriber;
    this.inbox = new Inbox(
      subscriber,
      options,
      { name, report, trace },
      (inbox) => this.#kind = makeKind(this, inbox),
    );
    this.started = this.#started.promise;
    // The microtask lets a short-lived subscriber leave before anything is declared.
    this.done = Promise.resolve().then(() => this.#run());
    subscriber.add(() => this.#stop());
    bus.register(this);

    const { signal, limit } = options;
    const drain = () => this.drain();
    signal?.addEventListener("abort", drain);
    this.done.then(() => signal?.removeEventListener("abort", drain));
    if (signal?.aborted || limit === 0) subscriber.complete();
  }

  /** Resolves when it has tried to bind on the present connection, or has ended. */
  get bound(): Promise<void> {
    return this.#bound.promise;
  }

  /** The error that ended its stream, at the source or further on. */
  get failure(): { error: unknown } | undefined {
    return this.state === "draining" ? this.#error ?? this.inbox.end.failure : undefined;
  }

  /** Completes the stream, and has operators give back the work that they haven't started. */
  drain(closing = false): void {
    if (closing && this.state !== "draining" && this.#owner) this.#owner.cutShort = true;
    this.#stop();
    this.inbox.window.interrupt("draining");
    this.inbox.complete();
  }

  reportGap(cause: string): void {
    const exchange = this.wiring.exchange ?? this.wiring.name;
    const [from, to] = [this.upToDateAt, this.upToDateAt = new Date()];
    const message = `Messages sent to ${quote(exchange)} from ${from.toISOString()} to ` +
      `${to.toISOString()} may have been missed: ${cause}.`;
    this.bus.report({ type: "gap", exchange, from, to, message });
  }

  reportInterruption(error: unknown): void {
    const source = this.wiring.name;
    const message = `The subscription to ${quote(source)} was interrupted, and will resume: ` +
      replyText(error);
    this.bus.report({ type: "interrupted", source, error, message });
  }

  #stop(): void {
    this.state = "draining";
    this.#stopped.abort();
    this.#started.resolve();
    this.#bound.resolve();
    this.inbox.stop();
    this.channel?.flush();
  }

  async #run(): Promise<void> {
    const { signal } = this.#stopped;
    const { window } = this.inbox;
    for (let failures = 0; !signal.aborted;) {
      let session: Session | undefined;
      try {
        session = new Session(await this.bus.link.connection(signal));
        const channel = await this.#attach(session);
        failures = 0;
        throw await abortable(channel.ended, signal);
      } catch (error) {
        if (!this.channel || this.channel.lost) await this.#abandon(session);
        if (signal.aborted) break;
        if (session!.connection.open) this.#bound.resolve();
        else this.#bound = renewed(this.#bound);
        if (this.#isFatal(error)) {
          this.#error = { error };
          during(undefined, () => endStream(() => this.#subscriber.error(error), this.bus.report));
          break;
        }
        if (this.state === "running") this.state = "recovering";
        if (!session!.connection.open) continue;
        if (failures++ % 10 === 0) this.reportInterruption(error);
        await sleep(backoffDelay(failures), signal);
      }
    }
    await this.#kind.linger?.();
    await this.channel?.close();
    await window.until(() => window.holds === 0 || window.state === "closed");
    clearTimeout(this.#reviewer);
    window.interrupted.complete();
  }

  /** What has once worked can come back: someone else's exchange, or a channel that was in use. */
  #isFatal(error: unknown): boolean {
    if (!(error instanceof WarrenError)) return false;
    return this.state === "starting" ||
      !(error.code === "NOT_FOUND" || error.message.startsWith(NO_MORE_CHANNELS));
  }

  async #attach(session: Session): Promise<ConsumerChannel> {
    const { inbox } = this;
    if (this.state === "starting" && session.connection.rationed) await this.bus.resumed();
    const queue = await this.wiring.declare(session);
    this.attached = { connection: session.connection, queue };
    if (this.state === "starting") this.upToDateAt = new Date();
    const limits = await this.#kind.open(queue, session);
    this.#bound.resolve();
    // What is still held from earlier channels counts, or each reconnect could add a windowful.
    if (!inbox.needsMore()) {
      const hungry = inbox.window.until(inbox.needsMore);
      await abortable(Promise.race([hungry, session.connection.lost]), this.#stopped.signal);
    }
    await this.bus.returned(queue.name);
    this.#stopped.signal.throwIfAborted();
    const channel = new ConsumerChannel(await session.channel(), {
      queue: queue.name,
      type: queue.settings?.["x-queue-type"],
      arguments: () => this.#kind.arguments?.() ?? {},
    }, {
      prefetch: (current) => inbox.prefetch(current),
      wanted: () => inbox.wanted(),
      deliver: (raw) => {
        this.#reviewer ??= setTimeout(() => this.#review(), REVIEW_INTERVAL);
        this.#kind.arrived?.(raw);
        inbox.deliver(raw);
      },
    });
    this.channel = channel;
    inbox.attach(channel, limits);
    channel.ended.then(() => inbox.detach());
    await channel.start().catch((error) => {
      throw /rabbit_stream_queue/.test(replyText(error)) && this.#kind.durable
        ? isStream(queue.name)
        : explain(error, `consume from queue ${quote(queue.name)}`);
    });
    if (this.state === "draining") await this.#deleteTemporary(session);
    else this.state = "running";
    this.#started.resolve();
    return channel;
  }

  async #abandon(session: Session | undefined): Promise<void> {
    const deleted = this.#deleteTemporary(session);
    this.attached = undefined;
    await deleted;
    await session?.close();
  }

  /** Closing a channel doesn't delete a temporary queue that never had a consumer. */
  async #deleteTemporary(session: Session | undefined): Promise<void> {
    const queue = this.attached?.queue.name;
    if (!queue?.startsWith("amq.gen-") || this.#kind.durable) return;
    await session?.ask("delete a temporary queue", (it) => it.deleteQueue(queue)).catch(() => {});
  }

  #review(): void {
    const { inbox, inbox: { window }, wiring: { name: queue } } = this;
    const stalled = [...window.workers].some((worker) => worker.stuck);
    if (stalled && !this.stalled) {
      const message = `On ${quote(queue)}, a handler is making no progress. It keeps its slot ` +
        "until it succeeds, or runs out of attempts or of its timeout.";
      this.bus.report({ type: "stalled", queue, message });
    }
    this.stalled = stalled;
    inbox.review();
    const oversized = !inbox.fixed && !window.opaque && this.state === "running" &&
      this.channel!.prefetch >= 3 * Math.max(1, window.capacity);
    this.#reviewer = window.holds > 0 || oversized
      ? setTimeout(() => this.#review(), REVIEW_INTERVAL)
      : undefined;
  }
}

/** A promise for the next bind. Whoever still waits for the last one gets that instead. */
function renewed(last: PromiseWithResolvers<void>): PromiseWithResolvers<void> {
  const next = Promise.withResolvers<void>();
  next.promise.then(last.resolve);
  return next;
}
