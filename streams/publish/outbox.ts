// Owns every outgoing message from when it is accepted until it is confirmed or has failed.
//
// A message waits in the route to its destination until there is a channel, its payload is ready,
// and the destination has been declared since the message was accepted or last failed. It is then
// in flight until the broker answers. If the channel closes first, it goes back to its route.
import type { Hold } from "../flow/window.ts";
import { messageOf, quote, WarrenError } from "../support/errors.ts";
import { AbortGroups, backoffDelay, sleep, Watch } from "../support/time.ts";
import type { MaybePromise } from "../support/values.ts";
import type { Destination, OutgoingMessage, Payload } from "./outgoing.ts";

/** A channel that messages can be sent on. It reports back through `answered` and `takeBack`. */
export interface PublishChannel {
  declare(destination: Destination): Promise<unknown>;
  /** Throws if the message can't be put in a frame. */
  send(message: OutgoingMessage): void;
}

/**
 * The messages that wait for one destination. Trouble there doesn't hold up the other routes. A key
 * that a full queue refuses gets a route of its own until its messages have gone, for the same reason.
 */
interface Route {
  id: string;
  to: Destination;
  messages: Set<OutgoingMessage>;
  /** Messages with a later serial need the destination to be declared first. */
  declaredUpTo: number;
  declaredAt: number;
  paused: boolean;
  failures: number;
}

/** Beyond this, the broker gets no faster. */
const MAX_IN_FLIGHT = 4096;
const MAX_IDLE_ROUTES = 1024;

export class Outbox extends Watch {
  /** The size of what is waiting or in flight. */
  bytes = 0;
  readonly counts = { published: 0, unrouted: 0 };
  #messages = new Set<OutgoingMessage>();
  /** The sender of every message that comes from no Warren source. */
  #unknownSender = { unconfirmedBytes: 0 };
  #signals = new AbortGroups<OutgoingMessage>((it) => this.finish(it, aborted(it)));
  #serial = 0;
  #routes = new Map<string, Route>();
  #busyRoutes = new Set<Route>();
  #channel: PublishChannel | undefined;
  #inFlight = 0;
  #sentAlone = false;
  #sealed = false;
  #closed = new AbortController();

  constructor(readonly bufferBytes: number, readonly warn: (message: string) => void) {
    super();
  }

  get size(): number {
    return this.#messages.size;
  }

  /** Accepts a message, or throws. `holds` are those of the values that it was made from. */
  add(message: OutgoingMessage, payload: MaybePromise<Payload>, holds: Hold[] = []): void {
    if (payload instanceof Promise) {
      payload.then((ready) => this.#messages.has(message) && this.#charge(message, ready, holds))
        .catch((error) => this.finish(message, error))
        .then(() => this.pump());
    }
    if (this.#sealed) throw new WarrenError("CLOSED", "Cannot publish: the bus is closed.");
    if (message.signal?.aborted) throw aborted(message);
    if (!(payload instanceof Promise)) this.#charge(message, payload, holds);
    if (message.signal) this.#signals.add(message.signal, message);
    message.serial = ++this.#serial;
    this.#messages.add(message);
    const route = this.#routeTo(message.to);
    const { redeclareAfter } = message.to;
    if (redeclareAfter && !route.paused && performance.now() - route.declaredAt > redeclareAfter) {
      route.declaredUpTo = Math.min(route.declaredUpTo, message.serial - 1);
    }
    const clear = this.#busyRoutes.size === 0 && message.serial <= route.declaredUpTo;
    if (clear && message.size > 0 && this.#fits(message)) return this.#send(message);
    this.#enqueue(message, route);
    this.pump();
  }

  /**
   * A full buffer pauses the windows that a message came from. What can't be paused is one sender
   * that goes on without waiting, so each is refused once it alone would fill the buffer.
   */
  #charge(message: OutgoingMessage, payload: Payload, holds: Hold[]): void {
    message.load(payload);
    const sender = holds.at(-1) ?? this.#unknownSender;
    if (sender.unconfirmedBytes > 0 && sender.unconfirmedBytes + message.size > this.bufferBytes) {
      throw new WarrenError(
        "BUFFER_FULL",
        `Cannot publish to ${message.to.label}: unconfirmed messages fill bufferBytes ` +
          `(${this.bufferBytes}). Await each publish, or use pull(), which waits for room.`,
      );
    }
    message.sender = sender;
    sender.unconfirmedBytes += message.size;
    this.bytes += message.size;
    if (this.bytes > this.bufferBytes) message.overflowed = holds.map((hold) => hold.window);
    message.overflowed?.forEach((window) => window.overflows++);
  }

  /** A message that was aborted in flight still takes its memory, until the broker has read it. */
  #discharge(message: OutgoingMessage): void {
    if (!message.sender || message.inFlight || this.#messages.has(message)) return;
    message.sender.unconfirmedBytes -= message.size;
    message.sender = undefined;
    this.bytes -= message.size;
    message.overflowed?.forEach((window) => {
      window.overflows--;
      window.check();
    });
  }

  /** Ends a message's journey, wherever it is. Only the first call counts. */
  finish(message: OutgoingMessage, error?: unknown): void {
    if (!this.#messages.delete(message)) return;
    if (error) {
      for (const id of [message.to.id, keyRouteId(message)]) {
        this.#routes.get(id)?.messages.delete(message);
      }
    }
    if (message.signal) this.#signals.delete(message.signal, message);
    this.#discharge(message);
    message.onFinish(error, message);
    this.check();
  }

  /** Makes the messages that are accepted from now on wait until these are declared again. */
  redeclare(names: string[]): void {
    for (const route of this.#routes.values()) {
      if (names.includes(route.to.name)) {
        route.declaredUpTo = Math.min(route.declaredUpTo, this.#serial);
      }
    }
  }

  /** Sends whatever can be sent now. */
  pump(): void {
    for (const route of this.#busyRoutes) {
      for (const message of route.messages) {
        if (!this.#channel) return;
        if (!route.paused && message.serial > route.declaredUpTo) {
          this.#declare(route, this.#channel);
        }
        if (route.paused || message.size === 0) break;
        const keyRoute = this.#busyRoutes.size > 1 && this.#routes.get(keyRouteId(message));
        const moves = keyRoute && keyRoute !== route;
        if (!moves && !this.#fits(message)) return;
        route.messages.delete(message);
        if (moves) this.#enqueue(message, keyRoute);
        else this.#send(message);
      }
      if (route.messages.size > 0 || route.paused) continue;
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
    for (const route of this.#routes.values()) route.declaredUpTo = 0;
  }

  /** The broker confirmed or refused a message. */
  answered(message: OutgoingMessage, accepted: boolean): void {
    const { to, routed } = message;
    this.#inFlight--;
    message.inFlight = false;
    if (!this.#messages.has(message)) return this.#discharge(message);
    const refusal = "the broker refuses it: a queue may be full";
    if (!accepted && !message.retryOnNack) {
      this.finish(
        message,
        new WarrenError("REJECTED", `Cannot publish to ${to.label}: ${refusal}.`),
      );
    } else if (!accepted || (!routed && to.queue !== undefined)) {
      // A work queue that returns a message has been deleted. Declaring it again mends that.
      message.alone = true;
      const byKey = this.#routeTo(to).to.routesByKey?.();
      const route = this.#routeTo(to, byKey ? keyRouteId(message) : to.id);
      this.#enqueue(message, route);
      if (!route.paused) this.#rest(route, ++message.refusals, refusal);
    } else if (!routed && message.mandatory) {
      const cause = to.final?.queue === undefined
        ? `No queue is bound to ${to.label} for key ${quote(message.key)}.`
        : `There is no ${to.label}. Start its consumer first.`;
      this.finish(message, new WarrenError("UNROUTABLE", cause));
    } else {
      if (message.counted) this.counts.published++;
      if (message.counted && !routed) this.counts.unrouted++;
      this.finish(message);
    }
  }

  /**
   * The channel closed with `messages` unanswered. A `WarrenError` means that one of them was the
   * cause, but not which. Sending them one at a time finds it.
   */
  takeBack(messages: OutgoingMessage[], error: unknown): void {
    const blamed = error instanceof WarrenError;
    for (const message of messages) {
      message.inFlight = false;
      message.alone ||= blamed;
      const keyRoute = this.#routes.get(keyRouteId(message));
      if (!this.#messages.has(message)) this.#discharge(message);
      else if (blamed && messages.length === 1) this.finish(message, error);
      else this.#enqueue(message, keyRoute ?? this.#routeTo(message.to));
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
    for (const message of this.#messages) {
      message.inFlight = false;
      this.finish(message, error);
    }
  }

  #fits(message: OutgoingMessage): boolean {
    if (this.#inFlight === 0) return true;
    return this.#inFlight < MAX_IN_FLIGHT && !message.alone && !this.#sentAlone;
  }

  #send(message: OutgoingMessage): void {
    try {
      message.to.prepare?.(message);
      this.#channel!.send(message);
      this.#inFlight++;
      message.inFlight = true;
      this.#sentAlone = message.alone;
    } catch (cause) {
      const text = `Cannot publish to ${message.to.label}: ${messageOf(cause)}.`;
      // Later, because its sender may publish again, and the routes are being walked.
      queueMicrotask(() => this.finish(message, new WarrenError("UNENCODABLE", text, cause)));
    }
  }

  #routeTo(to: Destination, id: string = to.id): Route {
    const known = this.#routes.get(id);
    if (known) return known;
    if (this.#routes.size >= MAX_IDLE_ROUTES + this.#busyRoutes.size) {
      this.#routes = new Map([...this.#busyRoutes].map((busy) => [busy.id, busy]));
    }
    const messages = new Set<OutgoingMessage>();
    const route = { id, to, messages, declaredUpTo: 0, declaredAt: 0, paused: false, failures: 0 };
    this.#routes.set(id, route);
    return route;
  }

  #enqueue(message: OutgoingMessage, route: Route): void {
    route.messages.add(message);
    this.#busyRoutes.add(route);
  }

  async #declare(route: Route, channel: PublishChannel): Promise<void> {
    route.paused = true;
    // Whatever happens meanwhile that calls for another declaration lowers this again.
    route.declaredUpTo = Infinity;
    try {
      await channel.declare(route.to);
      route.failures = 0;
      route.declaredAt = performance.now();
      // Every resend comes by here, so this is where messages get back in order.
      route.messages = new Set([...route.messages].sort((a, b) => a.serial - b.serial));
    } catch (error) {
      route.declaredUpTo = 0;
      if (!(error instanceof WarrenError)) {
        return this.#rest(route, ++route.failures, messageOf(error));
      }
      for (const message of [...route.messages]) this.finish(message, error);
    }
    route.paused = false;
    this.pump();
  }

  async #rest(route: Route, failures: number, reason: string): Promise<void> {
    route.paused = true;
    if (failures === 4) this.warn(`Still trying to publish to ${route.to.label}: ${reason}.`);
    await sleep(backoffDelay(failures), this.#closed.signal);
    route.declaredUpTo = 0;
    route.paused = false;
    this.pump();
  }
}

function keyRouteId({ to, key }: OutgoingMessage): string {
  return `${to.id}\0${key}`;
}

function aborted({ to, signal }: OutgoingMessage): WarrenError {
  const message = `Stopped waiting for ${to.label} to confirm a message.`;
  return new WarrenError("ABORTED", message, signal!.reason);
}
