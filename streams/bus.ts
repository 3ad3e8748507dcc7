import type { Observable } from "./rx.ts";
import { supplyChannels } from "./amqp/confirms.ts";
import type { Link } from "./amqp/link.ts";
import type { Context } from "./context.ts";
import type { Bindings } from "./declarations.ts";
import { messageOf, WarrenError } from "./errors.ts";
import { type BusEvent, Reporter } from "./events.ts";
import { type AnyExchangeOptions, Exchange, type ExchangeOptions } from "./exchange.ts";
import { cutOff } from "./hold.ts";
import { Outbox } from "./outbox.ts";
import { Queue, type QueueOptions } from "./queue.ts";
import { within } from "./time.ts";
import type { Tracer } from "./tracer.ts";

/** `"blocked"` means that a broker alarm has paused publishing. Consuming goes on. */
export type BusState = "connected" | "reconnecting" | "blocked" | "closed";

/** Figures for metrics. The first three are of this moment; the rest count from `connect`. */
export interface BusStats {
  /** Subscriptions that are running or finishing their work. */
  subscriptions: number;
  /** Publishes that wait for a confirm. */
  unconfirmed: number;
  /** Their size in bytes, overhead included. */
  bufferedBytes: number;
  /** Publishes that were confirmed. */
  published: number;
  /** Those of them that reached no queue. */
  unrouted: number;
  /** Messages that subscriptions took. */
  received: number;
  /** Deliveries acknowledged as done. */
  acknowledged: number;
  /** Deliveries that an operator or `requeue()` put back. */
  requeued: number;
  /** Deliveries parked. */
  parked: number;
  /** Messages that `listen` couldn't decode. */
  skipped: number;
  /** Recoveries from a lost connection. */
  reconnects: number;
}

/** @internal */
export interface BusSettings {
  url: string;
  heartbeat: number;
  drainTimeout: number;
  bufferBytes: number;
  signal?: AbortSignal;
  tracer?: Tracer;
}

/** The way to one broker or cluster, as `connect` gives it. */
export class Bus implements AsyncDisposable {
  #context: Context;
  #publishing: Link;
  #reporter = new Reporter();
  #state: BusState = "connected";
  #reconnects = 0;
  #closed = Promise.withResolvers<void>();

  /** @internal */
  constructor(consuming: Link, publishing: Link, settings: BusSettings) {
    const { bufferBytes, signal, ...shared } = settings;
    const report = (event: BusEvent) => this.#reporter.report(event);
    const warn = (message: string) => report({ type: "warning", message });
    this.#publishing = publishing;
    this.#context = {
      link: consuming,
      outbox: new Outbox(bufferBytes, warn, () => this.#placesTaken()),
      report,
      counts: { received: 0, acknowledged: 0, requeued: 0, parked: 0, skipped: 0 },
      subscriptions: new Set(),
      publishers: new Set(),
      binding: new Map(),
      browsing: new Map(),
      closing: false,
      ...shared,
    };
    consuming.onChange = publishing.onChange = (error) => this.#update(error);
    consuming.onRefused = (error) => warn(`Still reconnecting. ${error.message}`);
    this.#update();

    // If a publish finds its exchange deleted, subscribers must be bound again before the resend.
    const { outbox, subscriptions } = this.#context;
    supplyChannels(
      publishing,
      outbox,
      () => Promise.all([...subscriptions].map((s) => s.verify())),
    );
    signal?.addEventListener("abort", () => this.close(), { signal: consuming.signal });
    if (signal?.aborted) this.close();
  }

  /** Where the bus stands now, for health checks. */
  get state(): BusState {
    return this.#state;
  }

  /** What happens to the bus. While nobody subscribes, events go to `console.warn`. */
  get events(): Observable<BusEvent> {
    return this.#reporter.events.asObservable();
  }

  /** Settles as `close()` does, whoever calls that. */
  get closed(): Promise<void> {
    return this.#closed.promise;
  }

  /** Figures for metrics. */
  stats(): BusStats {
    const { subscriptions, outbox, counts } = this.#context;
    return {
      subscriptions: subscriptions.size,
      unconfirmed: outbox.size,
      bufferedBytes: outbox.bytes,
      ...outbox.counts,
      ...counts,
      reconnects: this.#reconnects,
    };
  }

  /** An exchange that gives every message to every subscriber. */
  fanout<T = unknown>(
    name: string,
    options?: ExchangeOptions<T>,
  ): Exchange<T, { keys?: never; headers?: never }> {
    return new Exchange(this.#context, name, { ...options, type: "fanout" });
  }

  /** An exchange whose subscribers choose messages by patterns on their keys. */
  topic<T = unknown>(
    name: string,
    options?: ExchangeOptions<T>,
  ): Exchange<T, Pick<Bindings, "keys">> {
    return new Exchange(this.#context, name, { ...options, type: "topic" });
  }

  /** An exchange of any type. */
  exchange<T = unknown>(name: string, options: AnyExchangeOptions<T> = {}): Exchange<T> {
    return new Exchange(this.#context, name, options);
  }

  /** A work queue, or the queue of a durable subscription. */
  queue<T = unknown>(name: string, options: QueueOptions<T> = {}): Queue<T> {
    return new Queue(this.#context, name, options);
  }

  /** Resolves once every subscription made so far is bound, or has ended. */
  async ready(): Promise<void> {
    await Promise.all([...this.#context.subscriptions].map((subscription) => subscription.bound));
  }

  /**
   * Stops the sources, lets running handlers finish, waits for confirms and disconnects, all
   * within `drainTimeout`. Rejects if a publish stayed unconfirmed.
   */
  close(): Promise<void> {
    if (!this.#context.closing) {
      this.#context.closing = true;
      this.#closed.resolve(this.#drain());
    }
    return this.closed;
  }

  /** Closes the bus at the end of an `await using` block. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #drain(): Promise<void> {
    const { link, outbox, subscriptions, publishers, drainTimeout } = this.#context;
    const deadline = Date.now() + drainTimeout;
    const left = () => Math.max(0, deadline - Date.now());

    // The last tenth is kept for confirms, so that one stuck handler doesn't cost any.
    const drained = Promise.all([...subscriptions].map((subscription) => subscription.done));
    cutOff(() => [...subscriptions].forEach((subscription) => subscription.drain()));
    await within(drainTimeout * 0.9, drained);
    for (const subscription of subscriptions) subscription.abort();

    for (const publisher of publishers) publisher.unsubscribe();
    outbox.seal();
    await within(left(), Promise.all([outbox.until(() => outbox.size === 0), drained]));

    const count = outbox.size;
    const error = new WarrenError(
      "UNCONFIRMED",
      `The bus closed with ${count} ${count === 1 ? "publish" : "publishes"} unconfirmed, while ` +
        `it was ${this.#state}. They may or may not have reached the broker.`,
    );
    outbox.close(error);
    this.#state = "closed";
    await within(left(), Promise.all([link.close(), this.#publishing.close()]));
    link.destroy();
    this.#publishing.destroy();
    this.#reporter.events.complete();
    if (count > 0) throw error;
  }

  #placesTaken(): number {
    return [...this.#context.subscriptions].reduce((sum, { window }) => sum + window.taken, 0);
  }

  /** Derives the state from the two connections, and reports a change. */
  #update(error?: unknown): void {
    const { link, report } = this.#context;
    const [before, sending] = [this.#state, this.#publishing.current];
    if (before === "closed") return;
    if (!link.current || !sending) {
      this.#state = "reconnecting";
      if (before === "reconnecting") return;
      const message = `Lost the connection to the broker (${messageOf(error)}). Reconnecting.`;
      return report({ type: "disconnected", error, message });
    }
    const reason = sending.blocked;
    this.#state = reason === undefined ? "connected" : "blocked";
    if (before === "reconnecting") {
      this.#reconnects++;
      const address = link.current.label;
      report({ type: "connected", address, message: `Connected again, to ${address}.` });
    }
    if (reason !== undefined && before !== "blocked") {
      report({ type: "blocked", reason, message: `The broker has paused publishing: ${reason}.` });
    } else if (reason === undefined && before === "blocked") {
      report({ type: "unblocked", message: "The broker takes messages again." });
    }
  }
}
