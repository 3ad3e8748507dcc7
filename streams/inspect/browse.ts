// Looks at a queue's messages, and takes those that the caller moves or discards.
//
// The others go back. A quorum queue counts that as a delivery, drops a message past a limit that a
// policy can set unseen, and serves returned messages first, in the order of their return. So where
// going back could cost a message or its place, the whole queue is renewed instead: each message
// is copied to the back, and acknowledged once the copy is confirmed. A deep parked queue would take
// too long, so its messages are kept in memory until they are seen to be back.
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
  /**
   * A lost connection returns what was fetched on it, which the queue counts like any return. That
   * is noted here, and the next `browse` of this look only makes sure that it is back.
   */
  inDoubt?: RawMessage[];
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
/** How often to return messages to a queue so busy that their return can't be seen. */
const MAX_RETURNS = 10;

export async function browse(look: Look): Promise<void> {
  const action = `read queue ${quote(look.queue)}`;
  let browser: Browser | undefined;
  try {
    browser = new Browser(look, await look.connection.channel());
    await browser.run();
    look.inDoubt = undefined;
  } catch (error) {
    if (browser) look.inDoubt = look.connection.open ? undefined : browser.atStake;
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
  /** What has gone back, and hasn't been seen to be in the queue again. */
  #returned: RawMessage[];
  #pending: Promise<unknown>[] = [];
  #taken = 0;
  #failure: { error: unknown } | undefined;

  constructor(look: Look, channel: Channel) {
    this.#look = look;
    this.#returned = [...look.inDoubt ?? []];
    this.#channel = channel;
    this.#unseen = look.depth;
  }

  /** The messages that the queue would drop for good, if it dropped any at their return. */
  get atStake(): RawMessage[] {
    const { renewal } = this.#look;
    if (!renewal || renewal.live) return [];
    return this.#returned.length > 0 ? this.#returned : [...this.#kept];
  }

  async run(): Promise<void> {
    try {
      if (this.#look.inDoubt) await this.#verify();
      else await this.#visit().finally(() => this.#putBack());
    } finally {
      await this.#close();
    }
    if (this.#failure) throw this.#failure.error;
  }

  async #visit(): Promise<void> {
    try {
      for (let more = true, raw; more && !this.#failure && (raw = await this.#fetch());) {
        const fetched = raw;
        more = await this.#look.visit(raw, (copied) => this.#take(fetched, copied));
        if (this.#pending.length >= MAX_PENDING) await this.#confirmed();
      }
    } finally {
      await this.#confirmed();
    }
  }

  async #close(): Promise<void> {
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
    if (!renewal || this.#kept.size === 0) return await this.#return();
    // The return of a few can't be told from the arrival of as many.
    const tooFew = () => !renewal.live && this.#kept.size < RETURNED_AT_ONCE;
    while (tooFew() && await this.#fetch());
    // Messages go back behind those that an earlier look returned. Fetching those too keeps order.
    for (let last = [...this.#kept].at(-1); last?.fields.redelivered;) last = await this.#fetch();
    const count = mostDeliveries([...this.#kept]);
    // Only a limit of 0 drops a message at its first return, which is too rare to renew for.
    const atRisk = count > 0;
    const affordable = depth <= Math.max(SMALL, 10 * this.#kept.size);
    const advisable = affordable && (atRisk || tooFew() || this.#kept.size > SMALL / 10);
    const worthIt = count >= renewal.dueAt || advisable && (!renewal.live || await this.#isQuiet());
    if (worthIt && await renewal.possible()) await this.#renew();
    await this.#return();
    await this.#verify();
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

  /** Looks for what is at stake. If the queue has dropped or shuffled any, it is renewed. */
  async #verify(): Promise<void> {
    for (let returns = 1; this.atStake.length > 0; returns++) {
      const found = await this.#refetch();
      const intact = this.#returned.every((raw, i) => found[i] && isSame(raw, found[i]));
      if (!intact) await this.#restore(found);
      this.#returned = [];
      if (!intact || returns === MAX_RETURNS) await this.#renew();
      await this.#return();
      if (returns > MAX_RETURNS) return;
    }
  }

  /** Fetches all that anyone has returned, which is at the head, and the message behind that. */
  async #refetch(): Promise<RawMessage[]> {
    let raw: RawMessage | undefined;
    do {
      this.#unseen = 1;
      raw = await this.#fetch();
      this.#unseen = raw?.fields.messageCount ?? 0;
    } while (raw?.fields.redelivered);
    return [...this.#kept];
  }

  /** Copies what was returned from memory, and takes the originals that are among those `found`. */
  async #restore(found: RawMessage[]): Promise<void> {
    const copies = this.#returned.map((raw) => {
      const copied = this.#look.renewal!.copy(raw);
      const at = found.findIndex((it) => isSame(raw, it));
      if (at >= 0) this.#take(found.splice(at, 1)[0], copied);
      return copied;
    });
    await Promise.all(copies).finally(() => this.#confirmed());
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

  /** Returns what is kept. If the batch with the most deliveries is seen back, none was dropped. */
  async #return(): Promise<void> {
    const kept = this.#returned = [...this.#kept];
    const most = mostDeliveries(kept);
    this.#kept.clear();
    for (let at = 0, patience = 1000; at < kept.length; at += RETURNED_AT_ONCE) {
      const some = kept.slice(at, at + RETURNED_AT_ONCE);
      const before = await this.#depth();
      for (const raw of some) this.#batcher.finish(raw.fields.deliveryTag, "return");
      sendSettled(this.#channel, this.#batcher);
      // The queue takes messages back in its own time, and the next look must find them there.
      const deadline = performance.now() + patience;
      let [rise, firstRise] = [0, 0];
      for (; rise < some.length && performance.now() < deadline; firstRise ||= rise) {
        await sleep(1);
        rise = await this.#depth() - before;
      }
      if (rise < some.length) patience = 50;
      // A rise by steps could be newly parked messages, in the place of dropped ones.
      if (firstRise === RETURNED_AT_ONCE && mostDeliveries(some) === most) this.#returned = [];
    }
  }
}

function mostDeliveries(messages: RawMessage[]): number {
  return messages.reduce((most, raw) => Math.max(most, deliveryCount(raw)), 0);
}

function isSame(a: RawMessage, b: RawMessage): boolean {
  return b.fields.redelivered && a.properties.messageId === b.properties.messageId &&
    asBuffer(a.content).equals(b.content);
}
