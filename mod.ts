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
export type { Bus, BusState, BusStats } from "./streams/bus.ts";
export type { BusEvent } from "./streams/events.ts";
export { type ErrorCode, WarrenError } from "./streams/errors.ts";
export type { TracedPublish, Tracer } from "./streams/tracer.ts";

export type {
  AnyExchangeOptions,
  ConsumeOptions,
  Exchange,
  ExchangeOptions,
  ListenOptions,
} from "./streams/exchange.ts";
export type { Queue, QueueOptions, UnparkOptions } from "./streams/queue.ts";
export type { Bindings, ExchangeType, QueueSettings } from "./streams/declarations.ts";
export type { SourceOptions } from "./streams/subscription.ts";
export type { Receipt, Target } from "./streams/target.ts";
export type { PublishOptions, SendOptions } from "./streams/letter.ts";
export type { Publisher, PublisherOptions, PublisherTotals } from "./streams/publisher.ts";

export { bytes, type Codec, json, text } from "./streams/codec.ts";
export {
  type Delivery,
  type Message,
  type MessageParts,
  restoreMessage,
} from "./streams/message.ts";
export type { HeaderValue, MessageHeaders } from "./streams/headers.ts";
export type { Properties } from "./streams/raw.ts";
export type { ParkedMessage } from "./streams/parking.ts";

export { pull, type PullOptions } from "./streams/pull.ts";
export { where } from "./streams/operators/where.ts";
export { mapBody, type WithBody } from "./streams/operators/map_body.ts";
export { handle } from "./streams/operators/handle.ts";
export { type BatchOptions, handleBatch } from "./streams/operators/handle_batch.ts";
export { handleLatest } from "./streams/operators/handle_latest.ts";
export type { HandleOptions } from "./streams/operators/scheduler.ts";
export type { Emitted, HandlerContext } from "./streams/operators/job.ts";
