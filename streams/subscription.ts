import type { Subscriber } from "./rx.ts";
import { type Connection, replyText } from "./amqp/connection.ts";
import { Feed } from "./amqp/feed.ts";
import type { Codec } from "./codec.ts";
import type { Context } from "./context.ts";
import { Deque } from "./deque.ts";
import { checkIntegers, quote, WarrenError } from "./errors.ts";
import { PREFETCH, Window } from "./hold.ts";
import type { RawMessage } from "./raw.ts";
import { abortable, backoffDelay, sleep } from "./time.ts";

/** Options that `listen` and `consume` share. */
export interface SourceOptions {
  /** The size of the window: how many messages may be in this process at once. Default: 256. */
  prefetch?: number;
  /** Completes after this many messages. Unlike `take`, it fetches no more than that. */
  limit?: number;
  /** Completes the stream. Running handlers finish, and work that hasn't started goes back. */
  signal?: AbortSignal;
}

export function checkSourceOptions({ prefetch, limit }: SourceOptions): void {
  checkIntegers({ prefetch }, 1, 65535);
  checkIntegers({ limit }, 0);
}

/** What a subscription needs on the broker. */
export interface Source {
  /** The exchange of a temporary subscription, or the queue of a durable one. */
  name: string;
  exchange?: string;
  codec: Codec<unknown> | undefined;
  options: SourceOptions;
  singleActive?: boolean;
  /** Declares and binds, and returns the queue to consume from. */
  declare(connection: Connection): Promise<string>;
  /** Makes sure that the queue is still bound. Tells whether the exchange had been deleted. */
  rebind?(connection: Connection, queue: string): Promise<boolean>;
}

/** Keeps one subscriber fed from the broker, through whatever befalls its channel. */
export abstract class Subscription {
  /** Resolves at the first bind, or when the subscription ends without one. */
  readonly bound: Promise<void>;
  /** Resolves when it has ended, its work is done and its channel is closed. */
  readonly done: Promise<void>;
  readonly window: Window;
  protected feed: Feed | undefined;
  /** How many more messages the subscriber will take. */
  protected remaining: number;
  /** Whether the stream ran to its limit, so that its work has no deadline. */
  protected exhausted = false;
  /** When the subscription was last known to be missing nothing. */
  protected soundAt: Date = new Date();
  #bound = Promise.withResolvers<void>();
  /** What the broker sent while the window had no room, because a publisher's buffer was full. */
  #early = new Deque<[RawMessage, Feed]>();
  #rebound: PromiseWithResolvers<void> | undefined;
  #everBound = false;
  #stopped = new AbortController();
  #attached: { connection: Connection; queue: string } | undefined;

  constructor(
    protected readonly context: Context,
    readonly source: Source,
    protected readonly subscriber: Subscriber<unknown>,
  ) {
    const { prefetch = PREFETCH, limit = Infinity, signal } = source.options;
    this.window = new Window(prefetch, source.name, context.tracer);
    this.remaining = limit;
    this.bound = this.#bound.promise;
    // The microtask lets a subclass finish constructing, and a short-lived subscriber leave.
    this.done = Promise.resolve().then(() => this.#run());
    context.subscriptions.add(this);
    if (source.exchange !== undefined) this.#gatePublishes(source.exchange);

    const drain = () => this.drain();
    signal?.addEventListener("abort", drain);
    this.done.then(() => signal?.removeEventListener("abort", drain));
    subscriber.add(() => this.#stop());
    if (context.closing) {
      subscriber.error(new WarrenError("CLOSED", "Cannot subscribe: the bus is closed."));
    } else if (signal?.aborted || limit === 0) subscriber.complete();
  }

  /** After a lost connection, resolves when it has tried to bind again, or has ended. */
  get rebound(): Promise<void> | undefined {
    return this.#rebound?.promise;
  }

  /** Completes the stream, and has operators give back the work that they haven't started. */
  drain(): void {
    this.#stop();
    this.window.draining = true;
    this.window.interrupted.next();
    this.window.check();
    this.subscriber.complete();
  }

  /** Gives up on the work that is still running. */
  abort(): void {
    this.window.closed = true;
    this.window.interrupted.next();
    this.window.check();
  }

  /** Deleting an exchange removes its bindings and tells no consumer, so each must look. */
  async verify(): Promise<void> {
    const { exchange, rebind } = this.source;
    if (!this.#attached || exchange === undefined || this.#stopped.signal.aborted) return;
    const { connection, queue } = this.#attached;
    const startedAt = new Date();
    try {
      if (await rebind?.(connection, queue)) this.reportGap(exchange, "the exchange was deleted");
      else if (await this.isCaughtUp(connection, queue)) this.soundAt = startedAt;
    } catch (error) {
      if (connection.open && !this.#stopped.signal.aborted) this.#reportInterruption(error);
    }
  }

  /** Decodes a message and passes it on. */
  protected abstract receive(raw: RawMessage, feed: Feed): void;
  /** Waits until the channel may close. */
  protected abstract linger(): Promise<unknown>;
  /** How many more messages the broker may send. */
  protected abstract wanted(): number;
  protected abstract isCaughtUp(connection: Connection, queue: string): Promise<boolean>;
  protected channelLost(): void {}
  protected resumed(): void {}
  /** Called when a queue has been declared, but no consumer could be started on it. */
  protected unused(_connection: Connection, _queue: string): void {}

  /** To be called after each emission. */
  protected countEmission(): void {
    if (this.remaining === 0 || --this.remaining > 0) return;
    this.exhausted = true;
    this.subscriber.complete();
  }

  protected reportGap(exchange: string, cause: string): void {
    const [from, to] = [this.soundAt, this.soundAt = new Date()];
    const message = `Messages sent to ${quote(exchange)} from ${from.toISOString()} to ` +
      `${to.toISOString()} may have been missed: ${cause}.`;
    this.context.report({ type: "gap", exchange, from, to, message });
  }

  #stop(): void {
    this.remaining = 0;
    this.#stopped.abort();
    this.#bound.resolve();
    this.#markRebound();
    for (const [raw, feed] of this.#early.drain()) this.receive(raw, feed);
    this.feed?.flush();
  }

  #arrive(raw: RawMessage, feed: Feed): void {
    const inTurn = this.#early.size === 0 && this.window.hasRoom();
    if (inTurn || this.remaining === 0) return this.receive(raw, feed);
    this.#early.push([raw, feed]);
    if (this.#early.size === 1) this.#catchUp();
  }

  async #catchUp(): Promise<void> {
    while (this.#early.size > 0) {
      await this.window.until(this.window.hasRoom);
      const next = this.#early.shift();
      if (next) this.receive(...next);
    }
  }

  #markRebound(): void {
    this.#rebound?.resolve();
    this.#rebound = undefined;
  }

  #gatePublishes(exchange: string): void {
    const { binding } = this.context;
    const gate = Promise.all([binding.get(exchange), this.bound]).then(() => {
      if (binding.get(exchange) === gate) binding.delete(exchange);
    });
    binding.set(exchange, gate);
  }

  async #run(): Promise<void> {
    const { signal } = this.#stopped;
    const verifier = setInterval(() => this.verify(), this.context.heartbeat || 10_000);
    for (let failures = 0; !signal.aborted;) {
      let connection: Connection | undefined;
      try {
        connection = await this.context.link.connection(signal);
        const feed = await this.#attach(connection);
        failures = 0;
        throw await abortable(feed.ended, signal);
      } catch (error) {
        if (signal.aborted) break;
        this.#attached = undefined;
        if (connection?.open) this.#markRebound();
        else this.#rebound ??= Promise.withResolvers();
        // An exchange that Warren may not create can come back, if it was ever there.
        const missing = error instanceof WarrenError && error.code === "NOT_FOUND";
        if (error instanceof WarrenError && !(missing && this.#everBound)) {
          this.subscriber.error(error);
        } else if (connection?.open) {
          if (failures++ % 10 === 0) this.#reportInterruption(error);
          await sleep(backoffDelay(failures), signal);
        }
      }
    }
    clearInterval(verifier);
    await this.linger();
    await this.feed?.close();
    await this.window.until(() => this.window.holds === 0 || this.window.closed);
    this.window.interrupted.complete();
    this.context.subscriptions.delete(this);
  }

  async #attach(connection: Connection): Promise<Feed> {
    const { window } = this;
    const queue = await this.source.declare(connection);
    this.#markRebound();
    if (this.#everBound) this.resumed();
    else this.soundAt = new Date();
    // What is still held from earlier channels counts, or each reconnect could add a windowful.
    await abortable(window.until(window.hasRoom), this.#stopped.signal)
      .catch(() => {});
    // After take(), what the last subscriber didn't use must be back in the queue first.
    for (const { source, remaining, feed } of this.context.subscriptions) {
      if (remaining === 0 && source.name === queue) await feed?.flushed();
    }
    const channel = await connection.channel().catch((error) => {
      this.unused(connection, queue);
      throw error;
    });
    const feed: Feed = new Feed(channel, {
      queue,
      prefetch: window.size,
      wanted: () => Math.max(0, this.wanted() - this.#early.size),
      deliver: (raw) => this.#arrive(raw, feed),
    });
    this.feed = feed;
    this.#attached = { connection, queue };
    feed.ended.then(() => this.channelLost());
    await feed.start().finally(() => feed.started || this.unused(connection, queue));
    this.#everBound = true;
    this.#bound.resolve();
    return feed;
  }

  #reportInterruption(error: unknown): void {
    const source = this.source.name;
    const message = `The subscription to ${quote(source)} was interrupted, and will resume: ` +
      replyText(error);
    this.context.report({ type: "interrupted", source, error, message });
  }
}
