import type { Claim } from "../flow/claim.ts";
import { Deque } from "../support/deque.ts";
import { later } from "../support/rx.ts";

/** A value, with its operator's claim on it. */
export class Item<T> {
  attempt = 1;
  /** When its first attempt began, if that didn't end at once. */
  since = 0;
  /** After a failure, the size of the batch that begins with this item. */
  retryBatchSize: number | undefined;
  /** How many places in its source's window it accounts for. */
  places = 0;
  /** Whether the value came straight from its source, so that no operator can have changed it. */
  untouched = false;
  /** Gives the value as it was before its first attempt. */
  restore: (() => T) | undefined;

  constructor(public value: T, readonly claim: Claim) {}
}

/** The items that wait under one `by` value, or all of them if there is no `by`. */
export class KeyQueue<T> {
  readonly waiting: Deque<Item<T>> = new Deque();
  /** Its items must wait for those that are running. */
  busy = false;
  /** Its items may go without filling a batch. */
  due = false;
  inLine = false;
  /** Set while it waits for a batch to fill. */
  cancelWait: (() => void) | undefined;

  constructor(readonly key: unknown) {}
}

/** Decides what runs next: the keys take turns, each with a batch of up to `size` items. */
export class KeyQueues<T> {
  #queues = new Map<unknown, KeyQueue<T>>();
  #line = new Deque<KeyQueue<T>>();
  /** How many items are waiting, and how many places they take. */
  size = 0;
  places = 0;
  #lastHold: unknown;

  constructor(
    readonly rules: { ordered: boolean; size: number; within: number },
    /** Called when a batch has waited long enough. */
    readonly onDue: () => void,
  ) {}

  add(item: Item<T>, key: unknown): void {
    const { holds } = item.claim;
    let queue = this.#queues.get(key);
    if (!queue) this.#queues.set(key, queue = new KeyQueue(key));
    queue.waiting.push(item);
    this.#review(queue);
    this.size++;
    if (holds.at(-1) !== this.#lastHold) this.places += item.places = holds.length;
    this.#lastHold = holds.at(-1);
  }

  /** The item that would run next. */
  get first(): Item<T> | undefined {
    return this.#line.first?.waiting.first;
  }

  /** The next batch, of `most` items or fewer. Call `finish` with its queue when it is over. */
  next(most: number): { queue: KeyQueue<T>; items: Item<T>[] } | undefined {
    for (let queue; (queue = this.#line.shift());) {
      const first = queue.waiting.shift();
      const items = first ? [first] : [];
      const size = Math.min(most, first?.retryBatchSize ?? this.rules.size);
      while (items.length < size && queue.waiting.size > 0) items.push(queue.waiting.shift()!);
      for (const item of items) this.#uncount(item);
      queue.inLine = false;
      queue.busy = this.rules.ordered && items.length > 0;
      this.#review(queue);
      if (first) return { queue, items };
    }
  }

  /** Frees a queue. The items to be tried `again` go first. */
  finish(queue: KeyQueue<T>, again: Item<T>[]): void {
    queue.waiting.unshift(again);
    this.size += again.length;
    queue.due ||= again.length > 0;
    queue.busy = false;
    this.#review(queue);
  }

  /** Lets everything that is waiting go without filling a batch. */
  flush(): void {
    for (const queue of this.#queues.values()) {
      queue.due = true;
      this.#review(queue);
    }
  }

  /** Removes and returns the items that wait under `key`, to make way for another. */
  evict(key: unknown): Item<T>[] {
    const evicted = this.#queues.get(key)?.waiting.drain() ?? [];
    for (const item of evicted) this.#uncount(item);
    return evicted;
  }

  /** Removes and returns the waiting items that are `unwanted`. */
  remove(unwanted: (item: Item<T>) => boolean): Item<T>[] {
    return [...this.#queues.values()].flatMap((queue) => {
      const { gone = [], kept = [] } = Object.groupBy(
        queue.waiting.drain(),
        (item) => unwanted(item) ? "gone" : "kept",
      );
      queue.waiting.unshift(kept);
      this.#review(queue);
      for (const item of gone) this.#uncount(item);
      return gone;
    });
  }

  #uncount(item: Item<T>): void {
    this.size--;
    this.places -= item.places;
    item.places = 0;
    this.#lastHold = undefined;
  }

  #review(queue: KeyQueue<T>): void {
    const { ordered, size, within } = this.rules;
    if (queue.waiting.size === 0) {
      queue.cancelWait?.();
      queue.cancelWait = undefined;
      queue.due = false;
      if (ordered && !queue.busy && !queue.inLine) this.#queues.delete(queue.key);
    } else if (!queue.due && queue.waiting.size < size) {
      queue.cancelWait ??= later(within, () => {
        queue.due = true;
        this.#review(queue);
        this.onDue();
      });
    } else if (!queue.busy && !queue.inLine) {
      queue.inLine = true;
      this.#line.push(queue);
    }
  }
}
