// Looks at a queue's messages, and takes those that the caller moves or discards.
//
// The others go back. A quorum queue counts that as a delivery, drops a message past a limit that a
// policy can set unseen, and serves returned messages first, in the order of their return. So where
// going back could cost a message or its place, the whole queue is renewed instead: each message
// is copied to the back, and acknowledged once the copy is confirmed.
import { AckBatcher } from "../amqp/ack_batcher.ts";
import type { Channel, Connection } from "../amqp/connection.ts";
import { sendSettled, SETTLE_TIME } from "../amqp/consumer_channel.ts";
import { explain, replyText } from "../amqp/refusals.ts";
import { countsOf } from "../amqp/topology.ts";
import { asBuffer } from "../message/bytes.ts";
import { deliveryCount, type RawMessage } from "../message/raw.ts";
import { quote, WarrenError } from "../support/errors.ts";
import { sleep } from "../support/time.ts";

/** Has a message leave the queue once the promise, that of its copy's confirm, is fulfilled. */
export type Take = (copied: Promise<unknown>) => void;

export interface Look {
  connection: Connection;
  queue: string;
  /** How many messages the queue had at the start. No more than that are looked at. */
  depth: number;
  /** Returns false once it has seen enough. */
  visit(raw: RawMessage, take: Take): Promise<boolean>;
  renewal?: Renewal;
}

/** For a queue that counts deliveries. */
export interface Renewal {
  /** The number of earlier deliveries from which it must be renewed, whatever that takes. */
  dueAt: number;
  /** Whether messages come and go, so that renewing could mix new ones in with the old. */
  live: boolean;
  possible(): Promise<boolean>;
  copy(raw: RawMessage): Promise<unknown>;
}

/** A queue of this depth is quickly renewed, and a look at more than this is costly to follow. */
const SMALL = 1000;
const QUIET_TIME = 100;
const MAX_PENDING = 100;
/** A quorum queue shuffles fetched messages if many more than this go back at once. */
const RETURNED_AT_ONCE = 25;

export async function browse(look: Look): Promise<void> {
  const action = `read queue ${quote(look.queue)}`;
  try {
    const browser = new Browser(look, await look.connection.channel());
    await browser.run().finally(() => browser.close());
  } catch (error) {
    if (!(error as { code?: unknown })?.code && look.connection.open) throw error;
    const refusal = explain(error, action);
    if (refusal instanceof WarrenError) throw refusal;
    throw new WarrenError("UNREACHABLE", `Cannot ${action}: ${replyText(error)}.`, error);
  }
}

class Browser {
  #look: Look;
  #channel: Channel;
  #batcher = new AckBatcher();
  /** How many of the messages that were there at the start have not been fetched. */
  #unseen: number;
  /** What has been fetched and must stay in the queue, in order. */
  #kept = new Set<RawMessage>();
  #pending: Promise<unknown>[] = [];
  #taken = 0;
  #failure: { error: unknown } | undefined;

  constructor(look: Look, channel: Channel) {
    this.#look = look;
    this.#channel = channel;
    this.#unseen = look.depth;
  }

  async run(): Promise<void> {
    try {
      for (let more = true, raw; more && !this.#failure && (raw = await this.#fetch());) {
        const fetched = raw;
        more = await this.#look.visit(raw, (copied) => this.#take(fetched, copied));
        if (this.#pending.length >= MAX_PENDING) await this.#confirmed();
      }
    } finally {
      await this.#confirmed();
      await this.#putBack();
    }
    if (this.#failure) throw this.#failure.error;
  }

  async close(): Promise<void> {
    if (this.#taken > 0) await sleep(SETTLE_TIME);
    await this.#channel.close().catch(() => {});
  }

  async #fetch(): Promise<RawMessage | undefined> {
    const raw = this.#unseen > 0 &&
      await this.#channel.get(this.#look.queue) as unknown as RawMessage;
    if (!raw) return void (this.#unseen = 0);
    this.#unseen--;
    this.#batcher.open(raw.fields.deliveryTag);
    this.#kept.add(raw);
    return raw;
  }

  #take(raw: RawMessage, copied: Promise<unknown>): void {
    this.#pending.push(copied.then(() => {
      this.#kept.delete(raw);
      this.#taken++;
      this.#batcher.finish(raw.fields.deliveryTag, "ack");
      sendSettled(this.#channel, this.#batcher);
    }, (error) => this.#failure ??= { error }));
  }

  async #confirmed(): Promise<void> {
    await Promise.all(this.#pending.splice(0));
  }

  async #putBack(): Promise<void> {
    const { renewal, depth } = this.#look;
    if (!renewal || this.#kept.size === 0) return void await this.#return();
    // Messages go back behind those that an earlier look returned. Fetching those too keeps order.
    for (let last = [...this.#kept].at(-1); last?.fields.redelivered;) last = await this.#fetch();
    const count = [...this.#kept].reduce((most, raw) => Math.max(most, deliveryCount(raw)), 0);
    // Once is safe under any limit, which a policy can set unseen.
    const atRisk = count > 0;
    const affordable = depth <= Math.max(SMALL, 10 * this.#kept.size);
    const advisable = affordable && (atRisk || this.#kept.size > SMALL / 10);
    const worthIt = count >= renewal.dueAt || advisable && (!renewal.live || await this.#isQuiet());
    if (worthIt && await renewal.possible()) await this.#renew();
    const returned = [...this.#kept];
    if (!await this.#return() && atRisk && !renewal.live) await this.#restore(returned);
  }

  /** Whether nothing has come or gone since the look began, nor does for a moment more. */
  async #isQuiet(): Promise<boolean> {
    await sleep(QUIET_TIME);
    return await this.#depth() === this.#unseen;
  }

  async #depth(): Promise<number> {
    const { connection, queue } = this.#look;
    return (await countsOf(connection.shared, queue))?.messageCount ?? Infinity;
  }

  /** The queue has dropped some of what went back, so that is renewed from memory, with the rest. */
  async #restore(returned: RawMessage[]): Promise<void> {
    this.#unseen = await this.#depth();
    await Promise.all(returned.map((raw) => this.#look.renewal!.copy(raw)));
    for (let raw; (raw = await this.#fetch()) && returned.some((it) => isSame(it, raw!));) {
      this.#take(raw, Promise.resolve());
    }
    await this.#confirmed();
    await this.#renew();
    await this.#return();
  }

  /** All of a batch is fetched before any of it is copied, which makes room in a queue that is full. */
  async #renew(): Promise<void> {
    const failure = this.#failure;
    this.#failure = undefined;
    while (!this.#failure && this.#kept.size + this.#unseen > 0) {
      while (this.#kept.size < SMALL && await this.#fetch());
      for (const raw of this.#kept) this.#take(raw, this.#look.renewal!.copy(raw));
      await this.#confirmed();
    }
    // What couldn't be copied goes back in the ordinary way.
    this.#failure = failure;
  }

  /** Returns what is kept. Tells whether the queue then had it all back. */
  async #return(): Promise<boolean> {
    const kept = [...this.#kept];
    this.#kept.clear();
    let allBack = true;
    while (kept.length > 0) {
      const some = kept.splice(0, RETURNED_AT_ONCE);
      const expected = await this.#depth() + some.length;
      for (const raw of some) this.#batcher.finish(raw.fields.deliveryTag, "return");
      sendSettled(this.#channel, this.#batcher);
      // The queue takes messages back in its own time, and the next look must find them there.
      const deadline: number = performance.now() + (allBack ? 1000 : 50);
      while (await this.#depth() < expected && performance.now() < deadline) await sleep(2);
      allBack &&= performance.now() < deadline;
    }
    return allBack;
  }
}

function isSame(a: RawMessage, b: RawMessage): boolean {
  return b.fields.redelivered && a.properties.messageId === b.properties.messageId &&
    asBuffer(a.content).equals(b.content);
}
