/**
 * RabbitMQ publish/subscribe as RxJS streams. A queue is an Observable, publishing is an Observer,
 * and filtering, fan-in and backpressure are operators.
 *
 * ```ts
 * import { connect, handle, json } from "@warren/rx";
 *
 * const bus = await connect("amqp://localhost");
 * const orders = bus.topic("orders", { codec: json<{ id: number }>() });
 *
 * orders.consume("shipping", { keys: "order.paid" })
 *   .pipe(handle((m) => console.log("Shipping", m.body.id)))
 *   .subscribe();
 *
 * await orders.publish({ id: 1 }, { key: "order.paid" });
 * ```
 *
 * @module
 */
export { connect, type ConnectOptions } from "./streams/connect.ts";
export type { TlsOptions } from "./streams/amqp/connection.ts";
export type { Bus, BusHealth, BusState, BusStats } from "./streams/bus.ts";
export type { Counts } from "./streams/consume/reporter.ts";
export type { SubscriptionHealth } from "./streams/consume/registry.ts";
export type { BusEvent } from "./streams/support/events.ts";
export { type ErrorCode, WarrenError } from "./streams/support/errors.ts";
export type { Server, TracedPublish, Tracer } from "./streams/message/tracer.ts";

export type {
  AnyExchangeOptions,
  ConsumeOptions,
  Exchange,
  ExchangeOptions,
  ListenOptions,
  Topic,
} from "./streams/exchange.ts";
export type {
  DiscardOptions,
  PeekOptions,
  Queue,
  QueueInfo,
  QueueOptions,
  UnparkOptions,
} from "./streams/queue.ts";
export type { MoveOptions } from "./streams/inspect/move.ts";
export type { Stream, StreamOptions } from "./streams/stream.ts";
export type { AnyTarget, Target } from "./streams/target.ts";
export type { Bindings, ExchangeType, QueueSettings } from "./streams/amqp/declarations.ts";
export type { DurableOptions } from "./streams/consume/consume.ts";
export type { SourceOptions } from "./streams/consume/source.ts";
export type { PublishOptions, SendOptions } from "./streams/publish/compose.ts";
export type {
  PerMessage,
  Publisher,
  PublisherOptions,
  PublisherTotals,
} from "./streams/publish/publisher.ts";
export type { Receipt } from "./streams/publish/outgoing.ts";

export type { EventKeys, EventTopic } from "./streams/event_topic.ts";
export type * from "./streams/patterns/events.ts";
export type { ReadOptions, StreamMessage } from "./streams/patterns/history.ts";
export type { MessageSource } from "./streams/operators/iterate.ts";
export type {
  ReplyOptions,
  RequestAllOptions,
  RequestOptions,
} from "./streams/patterns/request.ts";

export type { AsyncCodec, Codec } from "./streams/message/codec.ts";
export { asSent, bytes, isJson, json, text } from "./streams/message/codec.ts";
export type { EventCodecs } from "./streams/message/decoder.ts";
export type { HeaderValue, MessageHeaders } from "./streams/message/headers.ts";
export type { Delivery, Message, NoResult } from "./streams/message/message.ts";
export type { Properties } from "./streams/message/properties.ts";
export { type MessageParts, restoreMessage } from "./streams/message/restore.ts";
export type { ParkedMessage } from "./streams/consume/parking.ts";

export { acknowledge, type Acknowledged } from "./streams/operators/acknowledge.ts";
export { handle } from "./streams/operators/handle.ts";
export { type BatchOptions, handleBatch } from "./streams/operators/handle_batch.ts";
export { handleLatest } from "./streams/operators/handle_latest.ts";
export type { HandlerContext } from "./streams/operators/job.ts";
export { mapBody, type WithBody } from "./streams/operators/map_body.ts";
export type { HandleOptions } from "./streams/operators/options.ts";
export { pull, type PullOptions } from "./streams/operators/pull.ts";
export type { Emitted, Finished, Trackable } from "./streams/operators/result.ts";
export { where } from "./streams/operators/where.ts";
