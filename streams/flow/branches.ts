import type { Link } from "./link.ts";

/** The subscribers that one subscription of an operator emits to. `share()` has several. */
export class Branches {
  #links: Link[] = [];
  #inUse = false;
  /** The most branches with a stage that it has had at once. */
  #mostStages = 0;
  #stageHasLeft = false;

  /**
   * `earlier` is the same operator's last subscription. After an error ahead of `share()`, its
   * branches may retry at different times, and the first one back must not go on alone.
   */
  constructor(earlier?: Branches) {
    if (earlier && earlier.#mostStages > 1) this.#mostStages = earlier.#mostStages;
  }

  /** Whether an Observer has been taken to emit to them. */
  get inUse(): boolean {
    return this.#inUse;
  }

  use(): void {
    this.#inUse = true;
  }

  add(link: Link): this {
    if (this.#links.includes(link)) return this;
    const open = this.links().filter((it) => !it.closed);
    // When all have left, the count alone tells whether all have come back.
    if (open.length === 0) this.#stageHasLeft = false;
    this.#links = [...open, link];
    this.#mostStages = Math.max(this.#mostStages, this.#openStages());
    return this;
  }

  /**
   * The branches that are open. If all have unsubscribed, as they can with `shareReplay`, the closed
   * links stay. With none, the operator would look like a final callback, and what it gets would be
   * acknowledged.
   */
  readonly links = (): Link[] => {
    if (!this.#links.some((link) => link.closed)) return this.#links;
    this.#stageHasLeft ||= this.#links.some((link) => link.closed && link.hasStage);
    const open = this.#links.filter((link) => !link.closed);
    return open.length > 0 ? this.#links = open : this.#links;
  };

  /** Whether a branch that had a handler or a publisher has left, and so would miss a value. */
  readonly lacksStage = (): boolean => this.#openStages() < this.#mostStages || this.#stageHasLeft;

  #openStages(): number {
    return this.links().filter((link) => !link.closed && link.hasStage).length;
  }
}
