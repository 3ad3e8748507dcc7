// Derived ids are made from a lineage's `path`. Users have stored those ids, so it is a stored format.

/** Which of a handler call's results a value is. */
export interface ResultPlace {
  index: number;
  /** Whether the results may come in another order next time, as an Observable's can. */
  isUnordered: boolean;
}

/** How a value came from its messages, which tells it from other values that were made from them. */
export class Lineage {
  /** A value as its source emitted it. */
  static readonly SOURCE: Lineage = new Lineage(".", false);

  /** `isUnordered` means that another value may have this path when the messages come again. */
  private constructor(readonly path: string, readonly isUnordered: boolean) {}

  /** A delivery that has turned up outside its emission, as behind `delay`, so many times before. */
  static reappearance(earlier: number): Lineage {
    return new Lineage(`#${earlier}`, false);
  }

  /** A value that was made from several. */
  static join(parts: Lineage[]): Lineage {
    return new Lineage(parts.map((it) => it.path).join(), parts.some((it) => it.isUnordered));
  }

  /** The `arrival`th value to reach a stage from one emission, which is of a `result` or a source. */
  atStage(result: ResultPlace | undefined, arrival: number): Lineage {
    const place = result ? `${result.index}${result.isUnordered ? "~" : ""}` : "";
    return new Lineage(
      `${this.path}/${place}.${arrival}`,
      this.isUnordered || !!result?.isUnordered,
    );
  }
}
