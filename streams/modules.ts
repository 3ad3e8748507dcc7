/**
 * `deno pack` warns of each module that no public type reaches. Naming them here makes it write their
 * declarations instead. Nothing uses this type.
 * @internal
 */
export type Modules = [
  typeof import("./amqp/frames.ts"),
  typeof import("./amqp/internals.ts"),
  typeof import("./amqp/refusals.ts"),
  typeof import("./consume/browse.ts"),
  typeof import("./consume/consume.ts"),
  typeof import("./consume/listen.ts"),
  typeof import("./consume/sizing.ts"),
  typeof import("./consume/stall.ts"),
  typeof import("./consume/upkeep.ts"),
  typeof import("./durable.ts"),
  typeof import("./flow/claim.ts"),
  typeof import("./flow/emission.ts"),
  typeof import("./flow/work.ts"),
  typeof import("./look.ts"),
  typeof import("./message/bytes.ts"),
  typeof import("./operators/key_queues.ts"),
  typeof import("./operators/scheduler.ts"),
  typeof import("./operators/step.ts"),
  typeof import("./operators/throttle.ts"),
  typeof import("./patterns/delay.ts"),
  typeof import("./publish/confirms.ts"),
  typeof import("./publish/copy.ts"),
  typeof import("./publish/ids.ts"),
  typeof import("./support/deque.ts"),
  typeof import("./operators/watchdog.ts"),
];
