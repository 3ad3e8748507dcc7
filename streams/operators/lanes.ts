import { Deque } from "../deque.ts";
import type { Hold } from "../hold.ts";
import { asyncScheduler, type Subscription } from "../rx.ts";

/** A value, with the hold that its operator has on it. */
export class Item<T> {
  attempt = 1;
  /** The size of the batch that it leads, once it has failed. */
  leads: number | undefined;
  /** How many places in its source's window it accounts for. */
  places = 0;

  constructor(readonly value: T, readonly hold: Hold | undefined) {}
}

/** The items that wait under one `by` value, or all of them if there is no `by`. */
export class Lane<T> {
  readonly waiting: Deque<Item<T>> = new Deque();
  /** Its items must wait for those that are running. */
  busy = false;
  /** Its items may go without filling a batch. */
  due = false;
  inLine = false;
  timer: Subscription | undefined;

  constructor(readonly key: unknown) {}
}

/** Decides what runs next: lanes take turns, each with a batch of up to `size` items. */
export class Lanes<T> {
  #lanes = new Map<unknown, Lane<T>>();
  #line = new Deque<Lane<T>>();
  #places = 0;
  #lastHold: Hold | undefined;

  constructor(
    readonly rules: { ordered: boolean; size: number; within: number },
    /** Called when a batch has waited long enough. */
    readonly onDue: () => void,
  ) {}

  add(item: Item<T>, key: unknown): void {
    const { hold } = item;
    if (!this.#lanes.has(key)) this.#lanes.set(key, new Lane(key));
    const lane = this.#lanes.get(key)!;
    lane.waiting.push(item);
    this.#review(lane);
    if (this.rules.size === 1 || !hold || hold === this.#lastHold) return;
    // Once a source's whole window is waiting here, no more will come to fill a batch.
    this.#lastHold = hold;
    this.#places += item.places = hold.windows.length;
    if (this.#places >= hold.window.size) this.flush();
  }

  /** The next batch. Call `finish` with its lane when it is over. */
  next(): { lane: Lane<T>; items: Item<T>[] } | undefined {
    for (let lane; (lane = this.#line.shift());) {
      const first = lane.waiting.shift();
      const items = first ? [first] : [];
      const size = first?.leads ?? this.rules.size;
      while (items.length < size && lane.waiting.size > 0) items.push(lane.waiting.shift()!);
      for (const item of items) this.#uncount(item);
      lane.inLine = false;
      lane.busy = this.rules.ordered && items.length > 0;
      this.#review(lane);
      if (first) return { lane, items };
    }
  }

  /** Frees a lane. The items to be tried `again` go first. */
  finish(lane: Lane<T>, again: Item<T>[]): void {
    lane.waiting.unshift(again);
    lane.due ||= again.length > 0;
    lane.busy = false;
    this.#review(lane);
  }

  /** Lets everything that is waiting go without filling a batch. */
  flush(): void {
    for (const lane of this.#lanes.values()) {
      lane.due = true;
      this.#review(lane);
    }
  }

  /** Removes and returns the items that wait under `key`, to make way for another. */
  evict(key: unknown): Item<T>[] {
    return this.#lanes.get(key)?.waiting.drain() ?? [];
  }

  /** Removes and returns the waiting items that are `unwanted`. */
  remove(unwanted: (item: Item<T>) => boolean): Item<T>[] {
    return [...this.#lanes.values()].flatMap((lane) => {
      const { gone = [], kept = [] } = Object.groupBy(
        lane.waiting.drain(),
        (item) => unwanted(item) ? "gone" : "kept",
      );
      lane.waiting.unshift(kept);
      this.#review(lane);
      for (const item of gone) this.#uncount(item);
      return gone;
    });
  }

  #uncount(item: Item<T>): void {
    this.#places -= item.places;
    item.places = 0;
    this.#lastHold = undefined;
  }

  #review(lane: Lane<T>): void {
    const { ordered, size, within } = this.rules;
    if (lane.waiting.size === 0) {
      lane.timer?.unsubscribe();
      lane.timer = undefined;
      lane.due = false;
      if (ordered && !lane.busy && !lane.inLine) this.#lanes.delete(lane.key);
    } else if (!lane.due && lane.waiting.size < size) {
      lane.timer ??= asyncScheduler.schedule(() => {
        lane.due = true;
        this.#review(lane);
        this.onDue();
      }, within);
    } else if (!lane.busy && !lane.inLine) {
      lane.inLine = true;
      this.#line.push(lane);
    }
  }
}
