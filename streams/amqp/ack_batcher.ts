/**
 * How a delivery is settled on the wire. `"nack"` and `"reject"` both requeue it, but from
 * RabbitMQ 4.3 only a reject counts toward the delivery limit, and it can't cover several.
 * `"deadLetter"` is a reject that doesn't requeue.
 */
export type Verb = "ack" | "nack" | "reject" | "deadLetter";

/** Sends one frame. With `multiple`, it covers every lower tag as well. */
export type SendFrame = (tag: number, verb: Verb, multiple: boolean) => void;

/** A quorum queue shuffles the messages of any larger requeue. */
const MAX_NACK = 32;

/** Tracks one channel's deliveries, and settles the finished ones in as few frames as is safe. */
export class AckBatcher {
  /** Tags in the order of delivery, which is ascending, with the time of each. */
  #unfinished = new Map<number, number>();
  /** The latest tag, or 0 once it is finished. Most are before the next comes, and skip the map. */
  #latest = 0;
  #latestAt = 0;
  #finished: number[] = [];
  #refusals = new Map<number, Verb>();

  get unfinished(): number {
    return this.#unfinished.size + (this.#latest ? 1 : 0);
  }

  /** When the oldest unfinished delivery came. */
  get oldestAt(): number | undefined {
    return this.#unfinished.values().next().value ?? (this.#latest ? this.#latestAt : undefined);
  }

  get oldestTag(): number {
    const [tag = this.#latest || Infinity] = this.#unfinished.keys();
    return tag;
  }

  /** How many finished deliveries the broker hasn't been told of. */
  get unsent(): number {
    return this.#finished.length;
  }

  open(tag: number, time = 0): void {
    if (this.#latest) this.#unfinished.set(this.#latest, this.#latestAt);
    this.#latest = tag;
    this.#latestAt = time;
  }

  finish(tag: number, verb: Verb): void {
    if (tag === this.#latest) this.#latest = 0;
    else if (!this.#unfinished.delete(tag)) return;
    this.#finished.push(tag);
    if (verb !== "ack") this.#refusals.set(tag, verb);
  }

  /** Below the oldest unfinished delivery, each run of like outcomes takes one frame. */
  flush(send: SendFrame): void {
    const tags = new Float64Array(this.#finished.splice(0)).sort();
    const oldest = this.oldestTag;
    const last = tags[tags.length - 1];
    if (last < oldest && this.#refusals.size === 0) return send(last, "ack", true);
    const verbOf = (tag: number) => this.#refusals.get(tag) ?? "ack";
    tags.forEach((tag, i) => {
      const verb = verbOf(tag);
      const multiple = tag < oldest && (verb === "ack" || verb === "nack");
      const covered = multiple && tags[i + 1] < oldest && verbOf(tags[i + 1]) === verb;
      if (!covered || (verb === "nack" && (i + 1) % MAX_NACK === 0)) send(tag, verb, multiple);
    });
    this.#refusals.clear();
  }
}
