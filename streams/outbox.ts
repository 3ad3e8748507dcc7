import { messageOf, quote, WarrenError } from "./errors.ts";
import type { Hold } from "./hold.ts";
import type { Destination, Letter } from "./letter.ts";
import { backoffDelay, sleep, Watch } from "./time.ts";

/** A channel that letters can be sent on. It reports back through `answered` and `takeBack`. */
export interface Wire {
  declare(destination: Destination): Promise<unknown>;
  /** Throws if the letter can't be put in a frame. */
  send(letter: Letter): void;
}

/** The letters that wait for one destination. Trouble there doesn't hold up the other routes. */
interface Route {
  to: Destination;
  letters: Set<Letter>;
  paused: boolean;
  failures: number;
}

/** Beyond this, the broker gets no faster. */
const MAX_IN_FLIGHT = 4096;
const MAX_DECLARED = 1024;

/** Owns every letter from when it is accepted until it is confirmed or has failed. */
export class Outbox extends Watch {
  /** The size of the letters that haven't finished. */
  bytes = 0;
  readonly counts = { published: 0, unrouted: 0 };
  #letters = new Set<Letter>();
  #unbraked = { letters: 0, bytes: 0 };
  #serial = 0;
  #routes = new Map<string, Route>();
  #wire: Wire | undefined;
  #declared = new Set<string>();
  #inFlight = 0;
  #sentAlone = false;
  #sealed = false;
  #closed = new AbortController();

  constructor(
    readonly bufferBytes: number,
    readonly warn: (message: string) => void,
    /** How many messages the bus's subscriptions are working on. */
    readonly atWork: () => number,
  ) {
    super();
  }

  get size(): number {
    return this.#letters.size;
  }

  /** Accepts a letter, or throws. It won't be sent before `gate` has resolved. */
  add(letter: Letter, hold?: Hold, gate?: Promise<unknown>): void {
    if (this.#sealed) throw new WarrenError("CLOSED", "Cannot publish: the bus is closed.");
    this.#makeRoom(letter, hold);
    letter.serial = ++this.#serial;
    this.#letters.add(letter);
    this.bytes += letter.size;
    if (gate) {
      letter.gated = true;
      gate.then(() => {
        letter.gated = false;
        this.pump();
      });
    } else if (this.#routes.size === 0 && this.#declared.has(letter.to.id) && this.#fits(letter)) {
      return this.#send(letter);
    }
    this.#routeOf(letter).letters.add(letter);
    this.pump();
  }

  #makeRoom(letter: Letter, hold: Hold | undefined): void {
    if (hold?.slows) {
      if (this.bytes + letter.size > this.bufferBytes) letter.overflowed = hold.windows;
      letter.overflowed?.forEach((window) => window.overflows++);
      return;
    }
    // Each handler may await one publish. No hold comes with that, but its window bounds it.
    const { letters, bytes } = this.#unbraked;
    if (bytes + letter.size > this.bufferBytes && letters >= Math.max(1, this.atWork())) {
      throw new WarrenError(
        "BUFFER_FULL",
        `Cannot publish to ${letter.to.label}: unconfirmed messages fill bufferBytes ` +
          `(${this.bufferBytes}). Await each publish, or use pull(), which waits for room.`,
      );
    }
    letter.unbraked = true;
    this.#unbraked.letters++;
    this.#unbraked.bytes += letter.size;
  }

  /** Ends a letter's journey, wherever it is. Only the first call counts. */
  finish(letter: Letter, error?: unknown): void {
    if (!this.#letters.delete(letter)) return;
    if (error) this.#routes.get(letter.to.id)?.letters.delete(letter);
    this.bytes -= letter.size;
    if (letter.unbraked) {
      this.#unbraked.letters--;
      this.#unbraked.bytes -= letter.size;
    }
    letter.overflowed?.forEach((window) => {
      window.overflows--;
      window.check();
    });
    letter.onFinish(error, letter);
    this.check();
  }

  /** Sends whatever can be sent now. */
  pump(): void {
    for (const route of this.#routes.values()) {
      if (!this.#wire) return;
      if (route.paused) continue;
      if (route.letters.size > 0 && !this.#declared.has(route.to.id)) {
        this.#declare(route, this.#wire);
        continue;
      }
      for (const letter of route.letters) {
        if (letter.gated) break;
        if (!this.#fits(letter)) return;
        route.letters.delete(letter);
        this.#send(letter);
      }
      if (route.letters.size === 0) this.#routes.delete(route.to.id);
    }
  }

  connect(wire: Wire): void {
    this.#wire = wire;
    this.pump();
  }

  disconnect(): void {
    this.#wire = undefined;
    this.#declared.clear();
    this.#inFlight = 0;
  }

  /** The broker confirmed or refused a letter. */
  answered(letter: Letter, accepted: boolean): void {
    this.#inFlight--;
    if (!this.#letters.has(letter)) return;
    // A work queue that returns a message has been deleted. Declaring it again mends that.
    if (!accepted || (!letter.routed && letter.to.queue !== undefined)) {
      letter.alone = true;
      const route = this.#routeOf(letter);
      route.letters.add(letter);
      if (!route.paused) {
        this.#rest(route, ++letter.refusals, "the broker refuses it: a queue may be full");
      }
    } else if (!letter.routed && letter.mandatory) {
      const message = `No queue is bound to ${letter.to.label} for key ${quote(letter.key)}.`;
      this.finish(letter, new WarrenError("UNROUTABLE", message));
    } else {
      this.counts.published++;
      if (!letter.routed) this.counts.unrouted++;
      this.finish(letter);
    }
  }

  /**
   * The channel closed with `letters` unanswered. A `WarrenError` means that one of them was the
   * cause, but not which. Sending them one at a time finds it.
   */
  takeBack(letters: Letter[], error: unknown): void {
    const blamed = error instanceof WarrenError;
    if (blamed && letters.length === 1) return this.finish(letters[0], error);
    for (const letter of letters.filter((letter) => this.#letters.has(letter))) {
      letter.alone ||= blamed;
      this.#routeOf(letter).letters.add(letter);
    }
  }

  /** Accepts no more letters. */
  seal(): void {
    this.#sealed = true;
  }

  /** Gives up on the letters that are left. */
  close(error: unknown): void {
    this.disconnect();
    this.#closed.abort();
    for (const letter of this.#letters) this.finish(letter, error);
  }

  #fits(letter: Letter): boolean {
    if (this.#inFlight === 0) return true;
    return this.#inFlight < MAX_IN_FLIGHT && !letter.alone && !this.#sentAlone;
  }

  #send(letter: Letter): void {
    try {
      this.#wire!.send(letter);
      this.#inFlight++;
      this.#sentAlone = letter.alone;
    } catch (cause) {
      const message = `Cannot publish to ${letter.to.label}: ${messageOf(cause)}.`;
      // Later, because its sender may publish again, and the routes are being walked.
      queueMicrotask(() => this.finish(letter, new WarrenError("UNENCODABLE", message, cause)));
    }
  }

  #routeOf({ to }: Letter): Route {
    const route = this.#routes.get(to.id) ?? { to, letters: new Set(), paused: false, failures: 0 };
    this.#routes.set(to.id, route);
    return route;
  }

  async #declare(route: Route, wire: Wire): Promise<void> {
    route.paused = true;
    try {
      await wire.declare(route.to);
      if (this.#declared.size >= MAX_DECLARED) this.#declared.clear();
      if (wire === this.#wire) this.#declared.add(route.to.id);
      // Every resend comes by here, so this is where letters get back in order.
      route.letters = new Set([...route.letters].sort((a, b) => a.serial - b.serial));
    } catch (error) {
      if (!(error instanceof WarrenError)) {
        return this.#rest(route, ++route.failures, messageOf(error));
      }
      for (const letter of [...route.letters]) this.finish(letter, error);
    }
    route.paused = false;
    this.pump();
  }

  async #rest(route: Route, failures: number, reason: string): Promise<void> {
    route.paused = true;
    if (failures === 4) this.warn(`Still trying to publish to ${route.to.label}: ${reason}.`);
    await sleep(backoffDelay(failures), this.#closed.signal);
    this.#declared.delete(route.to.id);
    route.paused = false;
    this.pump();
  }
}
