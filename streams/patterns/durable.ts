import type { QueueSpec } from "../amqp/declarations.ts";
import type { DurableOptions, DurableSource } from "../consume/consume.ts";
import type { BusContext } from "../consume/context.ts";
import { parkOrRetryFrom, queueDestination } from "../consume/parking.ts";
import type { Decoder } from "../message/decoder.ts";
import { delayed } from "./delay.ts";

/** A named queue as a source, whose failures are parked or come back after a delay. */
export function durableSource(
  bus: BusContext,
  spec: QueueSpec,
  decoder: Decoder,
  { deadLetter = false }: DurableOptions,
): DurableSource {
  const wayBack = delayed(bus, queueDestination(bus, spec));
  return {
    name: spec.name,
    spec,
    decoder,
    deadLetter,
    parkOrRetry: parkOrRetryFrom(bus, spec.name, wayBack, deadLetter),
    declare: (session) => bus.topology.queue(session, spec),
    restore: (session, queue) => bus.topology.restoreParked(session, queue),
  };
}
