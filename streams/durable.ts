// What a work queue and the queue of a durable subscription have in common.
import type { QueueSpec } from "./amqp/declarations.ts";
import { consume, type DurableSource } from "./consume/consume.ts";
import type { SourceOptions } from "./consume/inbox.ts";
import { removal } from "./consume/parking.ts";
import type { Decoder } from "./message/decoder.ts";
import type { BusContext } from "./consume/context.ts";
import { delayed } from "./patterns/delay.ts";
import { iterable, type MessageSource } from "./operators/iterate.ts";
import { toQueue } from "./publish/copy.ts";
import type { Destination } from "./publish/outgoing.ts";

export function queueDestination(bus: BusContext, spec: QueueSpec): Destination {
  const id = JSON.stringify(spec, (_, value) => typeof value === "bigint" ? `${value}` : value);
  const { name } = spec;
  return toQueue(
    name,
    id,
    (session) => bus.bound(name).then(() => bus.topology.queue(session, spec)),
  );
}

/** `wiring` is given for a queue that is bound to an exchange. */
export function consumeQueue<M>(
  bus: BusContext,
  spec: QueueSpec,
  decoder: Decoder,
  options: SourceOptions,
  wiring?: Partial<DurableSource>,
): MessageSource<M> {
  const { topology, drainTimeout } = bus;
  return iterable(consume<M>(bus, {
    name: spec.name,
    decoder,
    drainTimeout,
    singleActive: spec.arguments["x-single-active-consumer"] === true,
    remove: removal(bus, spec.name, delayed(topology, queueDestination(bus, spec))),
    declare: (session) => topology.queue(session, spec),
    mend: (session, queue) => topology.restoreParked(session, queue),
    ...wiring,
  }, options));
}
