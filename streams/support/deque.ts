/** A queue whose `shift`, unlike a long array's, takes constant time. */
export class Deque<T> {
  #back: T[] = [];
  /** Reversed, so that the next item is the last. */
  #front: T[] = [];

  get size(): number {
    return this.#back.length + this.#front.length;
  }

  push(item: T): void {
    this.#back.push(item);
  }

  /** Puts items at the front, in their order. */
  unshift(items: T[]): void {
    for (let i = items.length - 1; i >= 0; i--) this.#front.push(items[i]);
  }

  get first(): T | undefined {
    return this.#front.at(-1) ?? this.#back[0];
  }

  every(test: (item: T) => boolean): boolean {
    return this.#front.every(test) && this.#back.every(test);
  }

  shift(): T | undefined {
    if (this.#front.length > 0) return this.#front.pop();
    if (this.#back.length <= 1) return this.#back.pop();
    [this.#front, this.#back] = [this.#back.reverse(), this.#front];
    return this.#front.pop();
  }

  /** Removes every item, and returns them in order. */
  drain(): T[] {
    return this.#front.splice(0).reverse().concat(this.#back.splice(0));
  }
}
