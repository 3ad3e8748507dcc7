// Owns every outgoing message from when it is accepted until it is confirmed or has failed.
//
// A message waits in the route to its destination until there is a channel, its payload is ready,
// and the destination has been declared since the message was accepted or last failed. It is then
// in flight until the broker answers. If the channel closes first, it goes back to its route.
import type { Hold } from "../flow/window.ts";
import { messageOf, quote, WarrenError } from "../support/errors.ts";
import { AbortGroups, backoffDelay, sleep, Watch } from "../support/time.ts";
import type { MaybePromise } from "../support/values.ts";
import type { Charge, PublishBuffer } from "./buffer.ts";
import type { Destination, OutgoingMessage, Payload } from "./outgoing.ts";
import { Route } from "./route.ts";

/** A channel that messages can be sent on. It reports back through `answered` and `takeBack`. */
export interface PublishChannel {
  declare(destination: Destination): Promise<unknown>;
  /** Throws if the message can't be put in a frame. */
  send(entry: Entry, payload: Payload): void;
}

/** The outbox's own notes on a message. Others only hand it back. */
export class Entry {
  /** Undefined until its body has been encoded. */
  payload: Payload | undefined;
  charge: Charge | undefined;
  refusals = 0;
  inFlight = false;
  /** It is suspected of being refused, so it travels with no other. */
  sendInIsolation = false;

  constructor(readonly message: OutgoingMessage, readonly serial: number) {}
}

/** `"unrouted"` is a confirm of a message that reached no queue. */
export type Answer = "confirmed" | "unrouted" | "refused";

/** Beyond this, the broker gets no faster. */
const MAX_IN_FLIGHT = 4096;
const MAX_IDLE_ROUTES = 1024;
const REFUSAL = "the broker refuses it: a queue may be full";

export class Outbox extends Watch {
  readonly counts = { published: 0, unrouted: 0 };
  #entries = new Set<Entry>();
  #signals = new AbortGroups<Entry>((entry) => this.finish(entry, aborted(entry.message)));
  #serial = 0;
  #routes = new Map<string, Route<Entry>>();
  #busyRoutes = new Set<Route<Entry>>();
  #channel: PublishChannel | undefined;
  #inFlight = 0;
  #lastWasIsolated = false;
  #sealed = false;
  #closed = new AbortController();

  constructor(readonly buffer: PublishBuffer, readonly warn: (message: string) => void) {
    super();
  }

  get size(): number {
    return this.#entries.size;
  }

  /** Accepts a message, or throws. `holds` are those of the values that it was made from. */
  add(message: OutgoingMessage, payload: MaybePromise<Payload>, holds: Hold[] = []): Entry {
    const entry = new Entry(message, ++this.#serial);
    if (payload instanceof Promise) {
      payload.then((ready) => this.#entries.has(entry) && this.#chargeBuffer(entry, ready, holds))
        .catch((error) => this.finish(entry, error))
        .then(() => this.pump());
    }
    if (this.#sealed) throw new WarrenError("CLOSED", "Cannot publish: the bus is closed.");
    if (message.signal?.aborted) throw aborted(message);
    if (!(payload instanceof Promise)) this.#chargeBuffer(entry, payload, holds);
    if (message.signal) this.#signals.add(message.signal, entry);
    this.#entries.add(entry);

    const route = this.#routeTo(message.to);
    if (route.isStale) route.requireDeclaration(entry.serial);
    const isClear = this.#busyRoutes.size === 0 && !route.needsDeclaringFor(entry);
    if (isClear && entry.payload && this.#fits(entry)) this.#send(entry);
    else {
      this.#enqueue(entry, route);
      this.pump();
    }
    return entry;
  }

  /** Ends a message's journey, wherever it is. Only the first call counts. */
  finish(entry: Entry, error: unknown, routed = false): void {
    if (!this.#entries.delete(entry)) return;
    const { message: { to, signal, onFinish }, payload } = entry;
    if (error) {
      this.#routes.get(to.id)?.delete(entry);
      this.#routes.get(keyRouteId(entry))?.delete(entry);
    }
    if (signal) this.#signals.delete(signal, entry);
    this.#refundBuffer(entry);
    onFinish(error, error ? undefined : { id: payload!.properties.messageId!, routed });
    this.check();
  }

  /** Makes the messages that are accepted from now on wait until these are declared again. */
  redeclare(names: string[]): void {
    for (const route of this.#routes.values()) {
      if (names.includes(route.to.name)) route.requireDeclaration(this.#serial + 1);
    }
  }

  /** Sends whatever can be sent now. */
  pump(): void {
    for (const route of this.#busyRoutes) {
      for (const entry of route.messages) {
        if (!this.#channel) return;
        if (route.isOpen && route.needsDeclaringFor(entry)) this.#declare(route, this.#channel);
        if (!route.isOpen || !entry.payload) break;
        const keyRoute = this.#busyRoutes.size > 1 && this.#routes.get(keyRouteId(entry));
        const moves = keyRoute && keyRoute !== route;
        if (!moves && !this.#fits(entry)) return;
        route.delete(entry);
        if (moves) this.#enqueue(entry, keyRoute);
        else this.#send(entry);
      }
      if (route.messages.size > 0 || !route.isOpen) continue;
      this.#busyRoutes.delete(route);
      if (route.id !== route.to.id) this.#routes.delete(route.id);
    }
  }

  connect(channel: PublishChannel): void {
    this.#channel = channel;
    this.pump();
  }

  disconnect(): void {
    this.#channel = undefined;
    this.#inFlight = 0;
    for (const route of this.#routes.values()) route.requireDeclaration();
  }

  answered(entry: Entry, answer: Answer): void {
    const { to, counted, maxResends = to.maxResends ?? Infinity } = entry.message;
    this.#inFlight--;
    entry.inFlight = false;
    if (!this.#entries.has(entry)) return this.#refundBuffer(entry);
    if (answer === "refused" && entry.refusals >= maxResends) {
      const error = new WarrenError("REJECTED", `Cannot publish to ${to.label}: ${REFUSAL}.`);
      return this.finish(entry, error);
    }
    // A work queue that returns a message has been deleted. Declaring it again mends that.
    if (answer === "refused" || (answer === "unrouted" && to.queue !== undefined)) {
      return this.#resend(entry);
    }
    const error = answer === "unrouted" ? this.#unroutableError(entry) : undefined;
    if (counted && !error) this.counts.published++;
    if (counted && !error && answer === "unrouted") this.counts.unrouted++;
    this.finish(entry, error, answer === "confirmed");
  }

  /**
   * The channel closed with `entries` unanswered. A `WarrenError` means that one of them was the
   * cause, but not which. Sending them one at a time finds it.
   */
  takeBack(entries: Entry[], error: unknown): void {
    const blamed = error instanceof WarrenError;
    for (const entry of entries) {
      entry.inFlight = false;
      entry.sendInIsolation ||= blamed;
      const keyRoute = this.#routes.get(keyRouteId(entry));
      if (!this.#entries.has(entry)) this.#refundBuffer(entry);
      else if (blamed && entries.length === 1) this.finish(entry, error);
      else this.#enqueue(entry, keyRoute ?? this.#routeTo(entry.message.to));
    }
  }

  /** Accepts no more messages. */
  seal(): void {
    this.#sealed = true;
  }

  /** Gives up on the messages that are left. */
  close(error: unknown): void {
    this.disconnect();
    this.#closed.abort();
    for (const entry of this.#entries) {
      entry.inFlight = false;
      this.finish(entry, error);
    }
  }

  #chargeBuffer(entry: Entry, payload: Payload, holds: Hold[]): void {
    entry.charge = this.buffer.charge(entry.message.to, payload, holds);
    entry.payload = payload;
  }

  /** A message that was aborted in flight still takes its memory, until the broker has read it. */
  #refundBuffer(entry: Entry): void {
    if (!entry.charge || entry.inFlight) return;
    this.buffer.refund(entry.charge);
    entry.charge = undefined;
  }

  #fits({ sendInIsolation }: Entry): boolean {
    if (this.#inFlight === 0) return true;
    return this.#inFlight < MAX_IN_FLIGHT && !sendInIsolation && !this.#lastWasIsolated;
  }

  #send(entry: Entry): void {
    const { to, dueAt = 0 } = entry.message;
    const payload = entry.payload!;
    try {
      const prepared = to.prepare && { ...payload, properties: to.prepare(payload, dueAt) };
      this.#channel!.send(entry, prepared ?? payload);
      this.#inFlight++;
      entry.inFlight = true;
      this.#lastWasIsolated = entry.sendInIsolation;
    } catch (cause) {
      const text = `Cannot publish to ${to.label}: ${messageOf(cause)}.`;
      // Later, because its sender may publish again, and the routes are being walked.
      queueMicrotask(() => this.finish(entry, new WarrenError("UNENCODABLE", text, cause)));
    }
  }

  #resend(entry: Entry): void {
    const { to } = entry.message;
    const route = this.#routeTo(to, this.#routesByKey(to) ? keyRouteId(entry) : to.id);
    entry.sendInIsolation = true;
    this.#enqueue(entry, route);
    if (route.isOpen) this.#backOff(route, ++entry.refusals, REFUSAL);
  }

  /** The error of a message that reached no queue, if that is a failure. */
  #unroutableError({ message: { to, mandatory }, payload }: Entry): WarrenError | undefined {
    const { key } = payload!;
    if (mandatory === "ifKeyless" && key === "" && this.#routesByKey(to)) {
      const cause = `The message has no key, so no queue of ${to.label} took it. A handler's ` +
        "result doesn't keep its input's key. Give one, as in publisher({ key }).";
      return new WarrenError("UNROUTABLE", cause);
    }
    if (mandatory !== true) return undefined;
    const cause = to.final?.queue === undefined
      ? `No queue is bound to ${to.label} for key ${quote(key)}.`
      : `There is no ${to.label}. Start its consumer first.`;
    return new WarrenError("UNROUTABLE", cause);
  }

  /** It asks the route's own destination, since declaring that is what learned the exchange's type. */
  #routesByKey(to: Destination): boolean {
    return !!this.#routeTo(to).to.routesByKey?.();
  }

  #routeTo(to: Destination, id: string = to.id): Route<Entry> {
    const known = this.#routes.get(id);
    if (known) return known;
    if (this.#routes.size >= MAX_IDLE_ROUTES + this.#busyRoutes.size) {
      this.#routes = new Map([...this.#busyRoutes].map((busy) => [busy.id, busy]));
    }
    const route = new Route<Entry>(id, to);
    this.#routes.set(id, route);
    return route;
  }

  #enqueue(entry: Entry, route: Route<Entry>): void {
    route.add(entry);
    this.#busyRoutes.add(route);
  }

  async #declare(route: Route<Entry>, channel: PublishChannel): Promise<void> {
    route.startDeclaring();
    try {
      await channel.declare(route.to);
      route.declared();
    } catch (error) {
      if (!(error instanceof WarrenError)) {
        return this.#backOff(route, route.countFailedDeclaration(), messageOf(error));
      }
      for (const entry of [...route.messages]) this.finish(entry, error);
      route.reopen();
    }
    this.pump();
  }

  async #backOff(route: Route<Entry>, failures: number, reason: string): Promise<void> {
    route.backOff();
    if (failures === 4) this.warn(`Still trying to publish to ${route.to.label}: ${reason}.`);
    await sleep(backoffDelay(failures), this.#closed.signal);
    route.reopen();
    this.pump();
  }
}

function keyRouteId({ message, payload }: Entry): string {
  return `${message.to.id}\0${payload?.key}`;
}

function aborted({ to, signal }: OutgoingMessage): WarrenError {
  const message = `Stopped waiting for ${to.label} to confirm a message.`;
  return new WarrenError("ABORTED", message, signal!.reason);
}
