/** Where a ledger sends its frames. */
export interface Frames {
  ack(tag: number, multiple: boolean): void;
  requeue(tag: number): void;
}

/** Tracks one channel's deliveries, and settles the finished ones in as few frames as is safe. */
export class Ledger {
  /** Tags in the order of delivery, which is ascending. */
  #unfinished = new Set<number>();
  #acks: number[] = [];
  #requeues: number[] = [];

  /** How many finished deliveries the broker hasn't been told of. */
  get unsent(): number {
    return this.#acks.length + this.#requeues.length;
  }

  open(tag: number): void {
    this.#unfinished.add(tag);
  }

  finish(tag: number, requeue: boolean): void {
    if (this.#unfinished.delete(tag)) (requeue ? this.#requeues : this.#acks).push(tag);
  }

  flush(frames: Frames): void {
    // Requeues go first, or a `multiple` acknowledgement would cover them.
    for (const tag of this.#requeues.sort((a, b) => a - b)) frames.requeue(tag);
    const [oldest = Infinity] = this.#unfinished;
    let highest = 0;
    for (const tag of this.#acks) {
      if (tag > oldest) frames.ack(tag, false);
      else if (tag > highest) highest = tag;
    }
    if (highest > 0) frames.ack(highest, true);
    this.#acks = [];
    this.#requeues = [];
  }
}
