import { setTimeout as sleep } from "node:timers/promises";
import { type Bus, connect, handle, json, pull } from "../../mod.ts";
import { type FaultProxy, startProxy } from "../../tests/support/proxy.ts";
import type { Broker } from "../broker/mod.ts";
import { RelayProcess } from "./relay_process.ts";
import { CONNECT_OPTIONS, RELAY, SUBSCRIBER } from "./route.ts";
import { Tally } from "./tally.ts";

export const CLIENTS = ["publisher", "relay", "subscriber"] as const;
export type Client = typeof CLIENTS[number];

/** A pipeline that stands still for this long has lost what is missing, or will never send it. */
const PATIENCE_MS = 120_000;
const POLL_MS = 5;

/** Publisher, relay and subscriber, each with a proxy of its own in front of every node. */
export class Pipeline implements AsyncDisposable {
  readonly tally: Tally;
  readonly relay: RelayProcess;
  /** The most memory that this process took, in bytes: publisher, subscriber and proxies. */
  peakMemory = 0;
  #cleanup = new AsyncDisposableStack();
  #released = 0;
  #confirmed = false;
  #failure: unknown;
  #fail = (error: unknown): void => void (this.#failure ??= error);

  /** Starts a pipeline whose publisher is never more than `lead` messages ahead of the subscriber. */
  static async start(nodes: Broker[], total: number, lead: number): Promise<Pipeline> {
    const proxies = {} as Record<Client, FaultProxy[]>;
    for (const [index, client] of CLIENTS.entries()) {
      // Each client begins on a different node.
      const inTurn = [...nodes.slice(index), ...nodes.slice(0, index)];
      proxies[client] = await Promise.all(inTurn.map((node) => startProxy(node.port)));
    }
    const pipeline = new Pipeline(nodes, proxies, total);
    await pipeline.#run(lead);
    return pipeline;
  }

  private constructor(
    readonly nodes: Broker[],
    readonly proxies: Record<Client, FaultProxy[]>,
    total: number,
  ) {
    this.tally = new Tally(total);
    this.relay = new RelayProcess(proxies.relay.map((proxy) => proxy.url), this.#fail);
    for (const proxy of Object.values(proxies).flat()) this.#cleanup.use(proxy);
  }

  /** Lets the publisher send the numbers below `count`. */
  release(count: number): void {
    this.#released = count;
  }

  /** Waits for `condition`. Throws if a client fails, or nothing moves for too long. */
  async until(condition: () => boolean): Promise<void> {
    let [arrived, movedAt] = [this.tally.arrived, Date.now()];
    while (!this.#failure && !condition()) {
      if (this.tally.arrived > arrived) [arrived, movedAt] = [this.tally.arrived, Date.now()];
      if (Date.now() - movedAt > PATIENCE_MS) {
        throw new Error(`No new message has arrived for ${PATIENCE_MS / 1000} s.`);
      }
      await sleep(POLL_MS);
    }
    if (this.#failure) throw this.#failure;
  }

  /** Waits until every number has arrived, and the publisher has had every confirm. */
  finish(): Promise<void> {
    return this.until(() => this.#confirmed && this.tally.missing === 0);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#cleanup.disposeAsync();
  }

  async #run(lead: number): Promise<void> {
    const subscriber = await this.#connect("subscriber");
    for (const { exchange, queue } of [RELAY, SUBSCRIBER]) {
      await subscriber.fanout(exchange).bind(queue);
    }
    subscriber.fanout(SUBSCRIBER.exchange, { codec: json<{ n: number }>() })
      .consume(SUBSCRIBER.queue)
      .pipe(handle((message) => this.tally.arrive(message.body.n)))
      .subscribe({ error: this.#fail });

    this.relay.start();
    this.#cleanup.defer(() => this.relay.kill());

    const publisher = (await this.#connect("publisher")).fanout(RELAY.exchange).publisher();
    pull(this.#numbers(lead)).subscribe(publisher);
    publisher.done.then(() => this.#confirmed = true, this.#fail);

    const sampler = setInterval(() => {
      this.peakMemory = Math.max(this.peakMemory, Deno.memoryUsage().rss);
    }, 100);
    this.#cleanup.defer(() => clearInterval(sampler));
  }

  async #connect(name: Client): Promise<Bus> {
    const urls = this.proxies[name].map((proxy) => proxy.url);
    const bus = await connect(urls, { ...CONNECT_OPTIONS, name });
    bus.events.subscribe(({ type, message }) => {
      if (type === "parked" || type === "stalled") this.#fail(new Error(`${name}: ${message}`));
    });
    // What close() would reject with, the publisher's `done` reports too.
    this.#cleanup.defer(() => bus.close().catch(() => {}));
    return bus;
  }

  async *#numbers(lead: number): AsyncGenerator<number> {
    const { tally } = this;
    while (tally.offered < tally.total && !this.#cleanup.disposed) {
      if (tally.offered < this.#released && tally.missing < lead) yield tally.offer();
      else await sleep(POLL_MS);
    }
  }
}
