/**
 * OpenTelemetry spans for publishes and handlers, linked by a `traceparent` header. Run Deno with
 * `OTEL_DENO=true`, or register an SDK.
 *
 * ```ts
 * import { connect } from "@warren/rx";
 * import { openTelemetry } from "@warren/rx/otel";
 *
 * const bus = await connect("amqp://localhost", { tracer: openTelemetry() });
 * ```
 *
 * @module
 */
import {
  type Context,
  context,
  propagation,
  ROOT_CONTEXT,
  trace,
} from "npm:@opentelemetry/api@^1.10.0";
import {
  type Attributes,
  type Span,
  SpanKind,
  SpanStatusCode,
} from "npm:@opentelemetry/api@^1.10.0";
import type { Message } from "./streams/message/message.ts";
import type { Server, Tracer } from "./streams/message/tracer.ts";
import { messageOf, WarrenError } from "./streams/support/errors.ts";

/** Makes a `publish` span from each send to its confirm, and a `process` span for each attempt. */
export function openTelemetry(): Tracer {
  const tracer = trace.getTracer("@warren/rx");
  // A handler's result is published after the handler has returned, outside its context.
  const processed = new WeakMap<Message<unknown>, Context>();

  return {
    publish({ server, exchange, key, id, correlationId, size, headers, cause }) {
      const destination = nameOf(exchange, key);
      const parent = cause ? processed.get(cause) ?? senderOf(cause) : context.active();
      const span = tracer.startSpan(`publish ${destination}`, {
        kind: SpanKind.PRODUCER,
        attributes: {
          ...operation("publish", "send", destination, server),
          ...identity(id, key, correlationId),
          "messaging.message.body.size": size,
        },
      }, parent);
      propagation.inject(trace.setSpan(parent, span), headers);
      return (error) => end(span, error);
    },

    async process(source, messages, run, server) {
      const senders = messages.map(senderOf);
      const single = messages.length === 1;
      // A span has one parent, so a batch starts a trace of its own, with a link to each sender.
      const parent = single ? senders[0] : ROOT_CONTEXT;
      const { exchange = "", key = "", id, properties } = messages[0] ?? {};
      // A temporary subscription goes by its exchange's name, and its queue's would say nothing.
      const queue = source === exchange || source === key ? "" : source;
      const alike = messages.every((it) => it.exchange === exchange && it.key === key);
      const destination = alike ? nameOf(exchange, key, queue) : source;
      const span = tracer.startSpan(`process ${destination}`, {
        kind: SpanKind.CONSUMER,
        links: senders.flatMap((sender) => trace.getSpanContext(sender) ?? [])
          .map((spanContext) => ({ context: spanContext })),
        attributes: {
          ...operation("process", "process", destination, server),
          ...single
            ? identity(id, key, properties.correlationId)
            : { "messaging.batch.message_count": messages.length },
        },
      }, parent);
      const active = trace.setSpan(parent, span);
      for (const message of messages) processed.set(message, active);
      try {
        await context.with(active, run);
        span.end();
      } catch (error) {
        end(span, error);
        throw error;
      }
    },
  };
}

function senderOf(message: Message<unknown>): Context {
  const texts = Object.entries(message.headers).filter(([, value]) => typeof value === "string");
  return propagation.extract(ROOT_CONTEXT, Object.fromEntries(texts));
}

/** The destination's name, by OpenTelemetry's conventions for RabbitMQ. */
function nameOf(...parts: string[]): string {
  return parts.filter(Boolean).join(":") || "amq.default";
}

function operation(name: string, type: string, destination: string, server: Server): Attributes {
  return {
    "server.address": server.hostname,
    "server.port": server.port,
    "messaging.system": "rabbitmq",
    "messaging.operation.name": name,
    "messaging.operation.type": type,
    "messaging.destination.name": destination,
  };
}

function identity(id: string | undefined, key: string, conversation?: string): Attributes {
  return {
    ...conversation && { "messaging.message.conversation_id": conversation },
    ...id && { "messaging.message.id": id },
    ...key && { "messaging.rabbitmq.destination.routing_key": key },
  };
}

function end(span: Span, error: unknown): void {
  if (error !== undefined) {
    const type = error instanceof WarrenError ? error.code : (error as Error | null)?.name;
    span.setAttribute("error.type", type ?? "_OTHER");
    span.setStatus({ code: SpanStatusCode.ERROR, message: messageOf(error) });
  }
  span.end();
}
