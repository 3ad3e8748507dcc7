// A pipeline as Warren sees it. Each RxJS Subscriber in it is a Link, which knows the next ones:
//
//   source ─▶ map ─▶ share ─┬▶ tap ─▶ handle     a stage: a Warren handler, publisher or loop
//                           └▶ subscribe(fn)     a callback of the program's
//
// Stages and callbacks are the "ends". Everything before them is a stock operator.
import type { Subscriber } from "../support/rx.ts";
import { NONE } from "../support/values.ts";

/** What is known of a `handle()`, `handleBatch()` or `handleLatest()`. */
export interface HandlerStatus {
  /** How many values it takes to keep it busy. */
  readonly slots: number;
  /** How many values it could use now. With `by`, that is more than its slots. */
  readonly capacity: number;
  /** Whether it promises to handle any values in their order. */
  readonly keepsOrder: boolean;
  readonly state: "running" | "stalled" | "paused";
}

/**
 * What a link's Subscriber belongs to:
 *
 * - `"operator"`: a stock operator, which emits to the next Subscriber.
 * - `"stage"`: a Warren stage, which takes over the values that reach it.
 * - `"acknowledge"`: the stage `acknowledge()`, which needs no `Delivery` in its value.
 * - `"observer"`: a callback or a Subject, whose code may hand the value to any stage.
 * - `"unknownObserver"`: one that may be an operator's, so that the true end is out of sight.
 * - `"firstValue"`: the same, but if it unsubscribes on a value, as `firstValueFrom` does, that
 *   value has arrived.
 */
export type LinkKind =
  | "operator"
  | "stage"
  | "acknowledge"
  | "observer"
  | "unknownObserver"
  | "firstValue";

export interface LinkTraits {
  kind: LinkKind;
  /** The links that it passes values to. For a stage, that is where its results go. */
  next(): Link[];
  /** Whether it can emit a value later, as `delay` can. `map` and `filter` answer at once or never. */
  mayEmitLater?(): boolean;
  /** If it has branches, whether one that had a stage has left. */
  lacksStage?(): boolean;
  /** The handler that it is the input of. */
  handler?: HandlerStatus;
}

export class Link {
  readonly kind: LinkKind;
  readonly isStage: boolean;
  readonly next: () => Link[];
  readonly mayEmitLater: () => boolean;
  readonly lacksStage: (() => boolean) | undefined;
  readonly handler: HandlerStatus | undefined;
  #inputs = 0;
  #hasInnerSubscriptions = false;
  #received = 0;
  #error: { error: unknown; endedStream: boolean } | undefined;
  #itself = [this];
  #walking = false;

  constructor(readonly subscriber: Subscriber<unknown>, traits: LinkTraits) {
    this.kind = traits.kind;
    this.isStage = traits.kind === "stage" || traits.kind === "acknowledge";
    this.next = traits.next;
    this.mayEmitLater = traits.mayEmitLater ?? (() => true);
    this.lacksStage = traits.lacksStage;
    this.handler = traits.handler;
    if (traits.kind === "operator") this.next()[0].#inputs++;
  }

  /** How many values it has got. */
  get received(): number {
    return this.#received;
  }

  countValue(): void {
    this.#received++;
  }

  /** Whether it has subscribed to something for a value, as `concatMap` does and `bufferCount` doesn't. */
  get hasInnerSubscriptions(): boolean {
    return this.#hasInnerSubscriptions;
  }

  /** Gives a value to an operator, and sees whether that connects anything new to its `output`. */
  feedOperator(output: Link, deliver: (value: unknown) => void, value: unknown): void {
    const inputs = output.#inputs;
    deliver(value);
    this.#hasInnerSubscriptions ||= output.#inputs > inputs;
  }

  noteError(error: unknown): void {
    if (!this.closed) this.#error = { error, endedStream: this.ends()[0] === this };
  }

  get closed(): boolean {
    return this.subscriber.closed;
  }

  /** Calls `listener` when the link has closed. Gives a way to stop that. */
  onClose(listener: () => void): () => void {
    this.subscriber.add(listener);
    return () => this.subscriber.remove(listener);
  }

  /** The end of each branch that begins here. An end that two branches share is listed twice. */
  ends(): Link[] {
    const next = this.isStage ? NONE : this.next();
    if (next.length === 0) return this.#itself;
    // A pipeline can feed itself through a Subject.
    if (this.#walking) return NONE;
    this.#walking = true;
    const ends = next.length === 1 ? next[0].ends() : next.flatMap((link) => link.ends());
    this.#walking = false;
    return ends;
  }

  /** This link and all that follow it, also behind stages. */
  downstream(): Link[] {
    const found = new Set<Link>([this]);
    for (const link of found) link.next().forEach((next) => found.add(next));
    return [...found];
  }

  /** Whether a value that enters here is on its way to one of `ends`. */
  leadsTo(ends: Link[]): boolean {
    if (ends[0] === this || ends.includes(this.ends()[0])) return true;
    return this.downstream().some((link) => ends.includes(link));
  }

  get hasStage(): boolean {
    return this.ends().some((end) => end.isStage);
  }

  /** The error that ended the stream here or further on. */
  get failure(): { error: unknown } | undefined {
    return this.downstream().map((link) => link.#error).find((it) => it?.endedStream);
  }

  /** Whether there has been an error here or further on, even one that `retry` or `catchError` took. */
  get hadError(): boolean {
    return this.downstream().some((link) => link.#error);
  }
}
