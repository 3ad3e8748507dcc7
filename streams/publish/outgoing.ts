import type { Session } from "../amqp/connection.ts";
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
  /** How often a message that the broker refuses is sent again. Default: until it is taken. */
  maxResends?: number;
  /** Where the messages end up, if this is only a stop on their way. */
  final?: Destination;
  /** After how many milliseconds to declare it again, if nothing would tell of a deletion. */
  redeclareAfter?: number;
  /** Makes sure that it exists, and that this bus's subscriptions to it are bound. */
  declare(session: Session): Promise<unknown>;
  /** Gives the properties to send a message with, each time that it is sent. */
  prepare?(payload: Payload, dueAt: number): RawProperties;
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

/** The broker's confirm of one message. */
export interface Receipt {
  /** The id that the message was sent with. */
  id: string;
  /** Whether it reached at least one queue. */
  routed: boolean;
}

/** Hears how a message ended: with an error, or with its receipt. */
export type OnFinish = (error: unknown, receipt?: Receipt) => void;

/** How a message is to be sent. */
export interface OutgoingMessage {
  readonly to: Destination;
  readonly onFinish: OnFinish;
  /** Whether reaching no queue is a failure: always, or if the message lacks a key that it needs. */
  readonly mandatory?: boolean | "ifKeyless";
  /** Takes the place of the destination's `maxResends`. */
  readonly maxResends?: number;
  /** Whether `stats().published` counts it. Requests and Warren's own copies aren't counted. */
  readonly counted?: boolean;
  /** Withdraws it. If it has been sent already, it may still arrive. */
  readonly signal?: AbortSignal;
  /** When its delay is over, on the clock of `performance.now()`. */
  readonly dueAt?: number;
}
