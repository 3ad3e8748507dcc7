/** Sends one ack or requeue frame. With `multiple`, it covers every lower tag as well. */
export type SendFrame = (tag: number, requeue: boolean, multiple: boolean) => void;

/** A quorum queue shuffles the messages of any larger requeue. */
const MAX_REQUEUE = 32;

/** Tracks one channel's deliveries, and settles the finished ones in as few frames as is safe. */
export class Ledger {
  /** Tags in the order of delivery, which is ascending. */
  #unfinished = new Set<number>();
  #finished: number[] = [];
  #requeues = new Set<number>();

  /** How many finished deliveries the broker hasn't been told of. */
  get unsent(): number {
    return this.#finished.length;
  }

  open(tag: number): void {
    this.#unfinished.add(tag);
  }

  finish(tag: number, requeue: boolean): void {
    if (!this.#unfinished.delete(tag)) return;
    this.#finished.push(tag);
    if (requeue) this.#requeues.add(tag);
  }

  /** Below the oldest unfinished delivery, each run of like outcomes takes one frame. */
  flush(send: SendFrame): void {
    const tags = Float64Array.from(this.#finished.splice(0)).sort();
    const [oldest = Infinity] = this.#unfinished;
    for (let i = 0; i < tags.length; i++) {
      const requeue = this.#requeues.delete(tags[i]);
      const covered = tags[i + 1] < oldest && this.#requeues.has(tags[i + 1]) === requeue;
      if (!covered || (requeue && (i + 1) % MAX_REQUEUE === 0)) {
        send(tags[i], requeue, tags[i] < oldest);
      }
    }
  }
}
