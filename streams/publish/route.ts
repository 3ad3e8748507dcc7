import type { Destination } from "./outgoing.ts";

/**
 * The messages that wait for one destination. Trouble there doesn't hold up the other routes. A key
 * that a full queue refuses gets a route of its own until its messages have gone, for the same reason.
 *
 *   open ⇄ declaring
 *    ⇅        │
 * backingOff ◀─┘   after a refused message, or a declaration that may yet succeed
 */
export class Route<M extends { readonly serial: number }> {
  #state: "open" | "declaring" | "backingOff" = "open";
  #messages = new Set<M>();
  /** Messages from this serial number on wait until the destination has been declared again. */
  #firstSerialToDeclare = 0;
  #declaredAt = 0;
  #failedDeclarations = 0;

  constructor(readonly id: string, readonly to: Destination) {}

  get isOpen(): boolean {
    return this.#state === "open";
  }

  get messages(): ReadonlySet<M> {
    return this.#messages;
  }

  add(message: M): void {
    this.#messages.add(message);
  }

  delete(message: M): void {
    this.#messages.delete(message);
  }

  needsDeclaringFor({ serial }: M): boolean {
    return serial >= this.#firstSerialToDeclare;
  }

  /** Has the messages from `serial` on, or else all, wait for another declaration. */
  requireDeclaration(serial = 0): void {
    this.#firstSerialToDeclare = Math.min(this.#firstSerialToDeclare, serial);
  }

  /** Whether the last declaration is too old for a destination that has `redeclareAfter`. */
  get isStale(): boolean {
    const { redeclareAfter } = this.to;
    return !!redeclareAfter && this.isOpen && performance.now() - this.#declaredAt > redeclareAfter;
  }

  /** A call of `requireDeclaration` from now on still holds when this declaration has ended. */
  startDeclaring(): void {
    this.#state = "declaring";
    this.#firstSerialToDeclare = Infinity;
  }

  /** Every resend comes by here, so this is where messages get back in order. */
  declared(): void {
    this.#state = "open";
    this.#failedDeclarations = 0;
    this.#declaredAt = performance.now();
    this.#messages = new Set([...this.#messages].sort((a, b) => a.serial - b.serial));
  }

  /** Tells how many declarations in a row have failed, with this one. */
  countFailedDeclaration(): number {
    return ++this.#failedDeclarations;
  }

  backOff(): void {
    this.#state = "backingOff";
  }

  /** Goes on after trouble, with a new declaration. */
  reopen(): void {
    this.#state = "open";
    this.requireDeclaration();
  }
}
