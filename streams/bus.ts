import { DEFAULT_HEARTBEAT, type ReconnectingConnection } from "./amqp/reconnecting.ts";
import { Topology } from "./amqp/topology.ts";
import type { Counts } from "./consume/reporter.ts";
import { Registry, type SubscriptionHealth } from "./consume/registry.ts";
import { Upkeep } from "./consume/upkeep.ts";
import type { EventTopic } from "./event_topic.ts";
import { type AnyExchangeOptions, Exchange, type ExchangeOptions, type Topic } from "./exchange.ts";
import { outsideEmission } from "./flow/emission.ts";
import { completeForClose } from "./flow/handler_call.ts";
import type { AsyncCodec } from "./message/codec.ts";
import type { EventCodecs } from "./message/decoder.ts";
import { type Server, type Tracer, Tracers } from "./message/tracer.ts";
import type { BusContext } from "./consume/context.ts";
import { replier, requesterOf } from "./patterns/request.ts";
import { PublishBuffer } from "./publish/buffer.ts";
import { supplyChannels } from "./publish/confirms.ts";
import { Outbox } from "./publish/outbox.ts";
import type { Publisher } from "./publish/publisher.ts";
import { Queue, type QueueOptions } from "./queue.ts";
import { Stream, type StreamOptions } from "./stream.ts";
import { messageOf, WarrenError } from "./support/errors.ts";
import { type BusEvent, endStream, type Reporter } from "./support/events.ts";
import type { Observable } from "./support/rx.ts";
import { KeyedMutex, within } from "./support/time.ts";
import { describe, INSPECT } from "./support/values.ts";

/** `"blocked"` means that a broker alarm has paused publishing. Consuming goes on. */
export type BusState = "connected" | "reconnecting" | "blocked" | "closed";

/** Figures for metrics. The first three are of this moment; the rest count from `connect`. */
export interface BusStats extends Counts {
  /** Subscriptions that are running or finishing their work. */
  subscriptions: number;
  /** Publishes that wait for a confirm. */
  unconfirmed: number;
  /** Their size in bytes, overhead included. */
  bufferedBytes: number;
  /** Publishes that were confirmed. Parking's copies don't count. */
  published: number;
  /** Those of them that reached no queue. */
  unrouted: number;
  /** Recoveries from a lost connection. */
  reconnects: number;
}

/** How a bus is doing, for a readiness probe or for metrics. */
export interface BusHealth {
  /** Whether it is connected, and no subscription has ended in an error. */
  ok: boolean;
  /** Where its connections stand. */
  state: BusState;
  /** Those that are at work, and those that have failed and not been subscribed to again. */
  subscriptions: SubscriptionHealth[];
}

/** @internal */
export interface BusSettings {
  heartbeat: number | undefined;
  drainTimeout: number;
  bufferBytes: number;
  signal?: AbortSignal;
  tracers: Tracer[];
}

/** The way to one broker or cluster, as `connect` gives it. */
export class Bus implements AsyncDisposable {
  #context: BusContext;
  #subscriptions: Registry;
  #reporter: Reporter;
  #state: BusState = "connected";
  #server: Server = { hostname: "", port: 0 };
  #reconnects = 0;
  #closed = Promise.withResolvers<void>();

  /** @internal */
  constructor(
    consuming: ReconnectingConnection,
    publishing: ReconnectingConnection,
    reporter: Reporter,
    settings: BusSettings,
  ) {
    const { bufferBytes, heartbeat, drainTimeout, signal, tracers } = settings;
    this.#reporter = reporter;
    const report = (event: BusEvent) => outsideEmission(() => this.#reporter.report(event));
    const warn = (message: string) => report({ type: "warning", message });
    const warned = new Set<string>();
    const outbox = new Outbox(new PublishBuffer(bufferBytes), warn);
    // Later publishes then wait for a new subscription to be bound, so that it misses none.
    this.#subscriptions = new Registry(({ reporter: { name, exchange } }) =>
      outbox.redeclare([name, exchange])
    );
    const upkeep = new Upkeep(this.#subscriptions.active);
    this.#context = {
      consuming,
      publishing,
      outbox,
      tracers: new Tracers(tracers, () => this.#server, warn),
      report,
      drainTimeout,
      subscriptions: this.#subscriptions,
      topology: new Topology(),
      publishers: new Set(),
      scans: new KeyedMutex(),
      state: () => this.#state,
      bound: (name) => upkeep.bound(name),
      warnOnce: (message) => warned.has(message) || (warned.add(message), warn(message)),
    };
    for (const { changes } of [consuming, publishing]) changes.subscribe((it) => this.#update(it));
    this.#update();

    supplyChannels(publishing, outbox);
    upkeep.run(heartbeat || DEFAULT_HEARTBEAT, consuming.signal);
    signal?.addEventListener("abort", () => this.close(), { signal: consuming.signal });
    if (signal?.aborted) this.close();
  }

  /** The host and port of the node that it is, or last was, connected to. */
  get server(): Server {
    return this.#server;
  }

  /** Where its connections stand. */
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
    const { outbox } = this.#context;
    return {
      subscriptions: this.#subscriptions.active.size,
      unconfirmed: outbox.size,
      bufferedBytes: outbox.buffer.bytes,
      ...outbox.counts,
      ...this.#subscriptions.counts,
      reconnects: this.#reconnects,
    };
  }

  /** How the bus and each of its subscriptions are doing. It is plain data, and asks nothing of the broker. */
  health(): BusHealth {
    const [state, subscriptions] = [this.#state, this.#subscriptions.health()];
    const up = (state === "connected" || state === "blocked") && !this.#subscriptions.closing;
    return { ok: up && subscriptions.every((it) => it.state !== "failed"), state, subscriptions };
  }

  /** An exchange that gives every message to every subscriber. */
  fanout<T = unknown>(
    name: string,
    options?: ExchangeOptions<T>,
  ): Exchange<T, { keys?: never; headers?: never }> {
    return new Exchange(this.#context, name, { ...options, type: "fanout" });
  }

  /** A topic exchange with a codec for each key, so that a message's key tells its body's type. */
  topic<E extends EventCodecs>(
    name: string,
    options: { events: E; durable?: boolean },
  ): EventTopic<E>;
  /** An exchange whose subscribers choose messages by patterns on their keys. */
  topic<T = unknown>(
    name: string,
    options?: ExchangeOptions<T>,
  ): Topic<T>;
  topic(name: string, options?: ExchangeOptions<unknown>): unknown {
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

  /** A stream, which keeps its messages after they are read. */
  stream<T = unknown>(name: string, options: StreamOptions<T> = {}): Stream<T> {
    return new Stream(this.#context, name, options);
  }

  /**
   * An Observer that sends each value as the reply to the request that it was made from. The
   * request is acknowledged once that is confirmed. A reply to a caller that has left is dropped.
   */
  replier<T = unknown>({ codec }: { codec?: AsyncCodec<T> } = {}): Publisher<T> {
    return replier(this.#context, codec);
  }

  /** Resolves once every subscription made so far is running or has ended. Rejects if one failed. */
  ready(): Promise<void> {
    return this.#subscriptions.ready();
  }

  /**
   * Stops the sources, lets running handlers finish, waits for confirms and disconnects, all
   * within `drainTimeout`. Rejects if a publish stayed unconfirmed.
   */
  close(): Promise<void> {
    if (!this.#subscriptions.closing) {
      this.#subscriptions.close();
      this.#closed.resolve(this.#drain());
    }
    return this.closed;
  }

  /** Closes the bus at the end of an `await using` block. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #drain(): Promise<void> {
    const { consuming, publishing, outbox, publishers, scans, drainTimeout, report } =
      this.#context;
    const subscriptions = [...this.#subscriptions.active];
    const deadline = performance.now() + drainTimeout;
    const left = () => Math.max(0, deadline - performance.now());

    // The last tenth is kept for confirms, so that one stuck handler doesn't cost any.
    const drained = Promise.all([scans.idle(), ...subscriptions.map((it) => it.done)]);
    completeForClose(() => subscriptions.forEach((subscription) => subscription.drain(true)));
    await within(drainTimeout * 0.9, drained);
    for (const subscription of subscriptions) subscription.abandonWork();

    for (const publisher of publishers) endStream(() => publisher.unsubscribe(), report);
    requesterOf(this.#context).failAll(
      new WarrenError("CLOSED", "The bus closed before a reply came."),
    );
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
    await within(left(), Promise.all([consuming.close(), publishing.close()]));
    consuming.destroy();
    publishing.destroy();
    this.#reporter.close();
    if (count > 0) throw error;
  }

  /** @internal */
  [INSPECT](): string {
    const { hostname, port } = this.#server;
    return describe("Bus", { server: `${hostname}:${port}`, state: this.#state });
  }

  /** Derives the state from the two connections, and reports a change. */
  #update(error?: unknown): void {
    const { consuming, publishing, report } = this.#context;
    const [before, sending] = [this.#state, publishing.current];
    if (before === "closed") return;
    if (!consuming.current || !sending) {
      this.#state = "reconnecting";
      if (before === "reconnecting") return;
      const cause = error ? ` (${messageOf(error)})` : "";
      const message = `Lost the connection to the broker${cause}. Reconnecting.`;
      return report({ type: "disconnected", error, message });
    }
    const { hostname, port, label: address } = consuming.current.address;
    const reason = sending.blocked;
    this.#server = { hostname, port };
    this.#state = reason === undefined ? "connected" : "blocked";
    if (before === "reconnecting") {
      this.#reconnects++;
      report({ type: "connected", address, message: `Connected again, to ${address}.` });
    }
    if (reason !== undefined && before !== "blocked") {
      report({ type: "blocked", reason, message: `The broker has paused publishing: ${reason}.` });
    } else if (reason === undefined && before === "blocked") {
      report({ type: "unblocked", message: "The broker takes messages again." });
    }
  }
}
