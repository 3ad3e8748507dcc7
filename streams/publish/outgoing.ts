import type { Session } from "../amqp/connection.ts";
import type { PrefetchWindow } from "../flow/window.ts";
import type { RawProperties } from "../message/properties.ts";
import { quote } from "../support/errors.ts";

/** An exchange or a work queue, as the outbox sees it. */
export interface Destination {
  /** The same for descriptions that declare the same thing. */
  id: string;
  /** What the broker knows it by, and what an error calls it. */
  name: string;
  label: string;
  exchange: string;
  queue?: string;
  /** Whether it is a topic or direct exchange, so that each key may reach other queues. */
  routesByKey?(): boolean;
  /** Whether to send without `mandatory`, and so not learn whether a queue took the message. */
  skipsRoutingCheck?: boolean;
  /** Where the messages end up, if this is only a stop on their way. */
  final?: Destination;
  /** After how many milliseconds to declare it again, if nothing would tell of a deletion. */
  redeclareAfter?: number;
  /** Makes sure that it exists, and that this bus's subscriptions to it are bound. */
  declare(session: Session): Promise<unknown>;
  /** Makes last changes, each time that a message is sent. */
  prepare?(message: OutgoingMessage): void;
}

/** The way to one queue, through the default exchange. */
export function toQueue(name: string, id: string, declare: Destination["declare"]): Destination {
  return { id, name, label: `queue ${quote(name)}`, exchange: "", queue: name, declare };
}

export interface Payload {
  key: string;
  content: Uint8Array;
  properties: RawProperties;
}

/** Hears how a message ended: with an error, or confirmed. */
export type OnFinish = (error: unknown, message: OutgoingMessage) => void;

/** About what a message's objects take on the heap, beyond its body and headers. */
const OVERHEAD = 512;
const NO_CONTENT = new Uint8Array();

/** A message on its way to the broker. */
export class OutgoingMessage implements Payload {
  key = "";
  content: Uint8Array = NO_CONTENT;
  properties: RawProperties = {};
  /** Zero until it has its payload. */
  size = 0;
  /** Whether reaching no queue is a failure. */
  mandatory = false;
  /** Whether it is sent again for as long as the broker refuses it. */
  retryOnNack = true;
  /** Whether `stats().published` counts it. Requests and Warren's own copies aren't counted. */
  counted = true;
  /** Withdraws it. If it has been sent already, it may still arrive. */
  signal: AbortSignal | undefined;
  /** When its delay is over, on the clock of `performance.now()`. */
  dueAt = 0;
  routed = true;

  // The outbox's own notes.
  serial = 0;
  refusals = 0;
  inFlight = false;
  /** It is suspected of being refused, so it travels with no other. */
  alone = false;
  /** Whose share of the buffer it counts against. */
  sender: { unconfirmedBytes: number } | undefined;
  /** The windows that wait for it, because it found the buffer full. */
  overflowed: PrefetchWindow[] | undefined;

  constructor(readonly to: Destination, readonly onFinish: OnFinish) {}

  get exchange(): string {
    return this.to.exchange;
  }

  load({ key, content, properties }: Payload): void {
    this.key = key;
    this.content = content;
    this.properties = properties;
    this.size = OVERHEAD + content.length;
    properties.headers?.forEach((field) => this.size += 128 + field.length);
  }
}
