import { setTimeout as sleep } from "node:timers/promises";
import { type Bus, connect, handle, json, pull } from "../../mod.ts";
import { type FaultProxy, startProxy } from "../../tests/support/proxy.ts";
import type { Broker } from "../broker/mod.ts";
import { HANDLE_OPTIONS, isDoomed, type Item, misbehave } from "./handlers.ts";
import { OrderCheck } from "./order.ts";
import { RelayProcess } from "./relay_process.ts";
import { CONNECT_OPTIONS, QUEUE_SETTINGS, RELAY, SUBSCRIBER } from "./route.ts";
import { Tally } from "./tally.ts";

export const CLIENTS = ["publisher", "relay", "subscriber"] as const;
export type Client = typeof CLIENTS[number];

/** A pipeline that stands still for this long has lost what is missing, or will never send it. */
const PATIENCE_MS = 120_000;
const POLL_MS = 5;
const PARKED_POLL_MS = 2000;
/** A node that is killed within a second of creating a quorum queue can lose it. */
const NEW_QUEUE_MS = 3000;

const codec = json<Item>();

/** Publisher, relay and subscriber, each with a proxy of its own in front of every node. */
export class Pipeline implements AsyncDisposable {
  readonly tally: Tally;
  readonly order: OrderCheck = new OrderCheck(() => this.tally.offered);
  readonly relay: RelayProcess;
  /** The most memory that this process took, in bytes: publisher, subscriber and proxies. */
  peakMemory = 0;
  #cleanup = new AsyncDisposableStack();
  #released = 0;
  #confirmed = false;
  #failure: unknown;
  #fail = (error: unknown): void => void (this.#failure ??= error);

  /** Starts a pipeline whose publisher is never more than `lead` messages ahead of the subscriber. */
  static async start(
    nodes: Broker[],
    total: number,
    lead: number,
    troublesome: Map<number, Item>,
  ): Promise<Pipeline> {
    const proxies = {} as Record<Client, FaultProxy[]>;
    for (const [index, client] of CLIENTS.entries()) {
      // Each client begins on a different node.
      const inTurn = [...nodes.slice(index), ...nodes.slice(0, index)];
      proxies[client] = await Promise.all(inTurn.map((node) => startProxy(node.port)));
    }
    const pipeline = new Pipeline(nodes, proxies, troublesome, total);
    await pipeline.#run(lead);
    return pipeline;
  }

  private constructor(
    readonly nodes: Broker[],
    readonly proxies: Record<Client, FaultProxy[]>,
    readonly troublesome: Map<number, Item>,
    total: number,
  ) {
    this.tally = new Tally(total);
    this.relay = new RelayProcess(proxies.relay.map((proxy) => proxy.url), this.#fail, () => {
      this.order.began("fault");
      this.order.ended("fault");
    });
    for (const proxy of Object.values(proxies).flat()) this.#cleanup.use(proxy);
  }

  /** The parked numbers that a handler could have dealt with. */
  get parkedInnocents(): number[] {
    return [...this.tally.parked].filter((n) => !isDoomed(this.troublesome.get(n) ?? { n }));
  }

  /** Lets the publisher send the numbers below `count`. */
  release(count: number): void {
    this.#released = count;
  }

  /** Waits for `condition`. Throws if a client fails, or nothing moves for too long. */
  async until(condition: () => boolean): Promise<void> {
    const settled = (): number => this.tally.offered - this.tally.missing;
    let [count, movedAt] = [settled(), Date.now()];
    while (!this.#failure && !condition()) {
      if (settled() > count) [count, movedAt] = [settled(), Date.now()];
      if (Date.now() - movedAt > PATIENCE_MS) {
        throw new Error(`No new message has arrived for ${PATIENCE_MS / 1000} s.`);
      }
      await sleep(POLL_MS);
    }
    if (this.#failure) throw this.#failure;
  }

  /** Waits until every number has arrived or is parked, and the publisher has had every confirm. */
  async finish(): Promise<void> {
    await this.until(() => this.#confirmed && this.tally.missing === 0);
    // What was parked early on must have outlived the faults since.
    this.tally.forgetParked();
    await this.until(() => this.tally.missing === 0);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#cleanup.disposeAsync();
  }

  async #run(lead: number): Promise<void> {
    const subscriber = await this.#connect("subscriber", this.proxies.subscriber);
    for (const { exchange, queue } of [RELAY, SUBSCRIBER]) {
      await subscriber.fanout(exchange).bind(queue, QUEUE_SETTINGS);
    }
    await sleep(NEW_QUEUE_MS);
    subscriber.fanout(SUBSCRIBER.exchange, { codec })
      .consume(SUBSCRIBER.queue)
      .pipe(handle(async (message, context) => {
        const { n } = await misbehave("subscriber", message, context);
        this.order.arrive(n, this.tally.hasArrived(n));
        this.#record(() => this.tally.arrive(n));
      }, HANDLE_OPTIONS))
      .subscribe({ error: this.#fail });
    this.#watchParked(await this.#connect("auditor", this.nodes));

    this.relay.start();
    this.#cleanup.defer(() => this.relay.kill());

    const bus = await this.#connect("publisher", this.proxies.publisher);
    const publisher = bus.fanout(RELAY.exchange, { codec }).publisher();
    pull(this.#items(lead)).subscribe(publisher);
    publisher.done.then(() => this.#confirmed = true, this.#fail);

    const sampler = setInterval(() => {
      this.peakMemory = Math.max(this.peakMemory, Deno.memoryUsage().rss);
    }, 100);
    this.#cleanup.defer(() => clearInterval(sampler));
  }

  /** Keeps looking into both parked queues, and leaves their messages there. */
  async #watchParked(bus: Bus): Promise<void> {
    while (!this.#cleanup.disposed) {
      for (const { queue } of [RELAY, SUBSCRIBER]) {
        // A look fails while nodes are down. If all looks do, the parked numbers count as lost.
        const parked = await bus.queue(queue, { codec }).parked().catch(() => []);
        for (const { body } of parked) this.#record(() => this.tally.park((body as Item).n));
      }
      await sleep(PARKED_POLL_MS);
    }
  }

  /** A number that was never sent fails the soak, where a throw in a handler would only park it. */
  #record(count: () => void): void {
    try {
      count();
    } catch (error) {
      this.#fail(error);
    }
  }

  async #connect(name: string, through: { url: string }[]): Promise<Bus> {
    const urls = through.map(({ url }) => url);
    const bus = await connect(urls, { ...CONNECT_OPTIONS, name });
    bus.events.subscribe(({ type, message }) => {
      // Overlapping faults can stall a queue for a while. One that stays so runs out of patience.
      if (type === "stalled") console.error(`${name}: ${message}`);
    });
    // What close() would reject with, the publisher's `done` reports too.
    this.#cleanup.defer(() => bus.close().catch(() => {}));
    return bus;
  }

  async *#items(lead: number): AsyncGenerator<Item> {
    const { tally } = this;
    while (tally.offered < tally.total && !this.#cleanup.disposed) {
      if (tally.offered < this.#released && tally.missing < lead) {
        const n = tally.offer();
        yield this.troublesome.get(n) ?? { n };
      } else await sleep(POLL_MS);
    }
  }
}
