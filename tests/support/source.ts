import assert from "node:assert/strict";
import { setImmediate } from "node:timers/promises";
import { Observable } from "rxjs";
import { Consumer } from "../../streams/consume/consume.ts";
import { Intake, READING } from "../../streams/consume/intake.ts";
import { reader } from "../../streams/consume/listen.ts";
import { Message } from "../../streams/message/message.ts";
import { toRaw } from "../../streams/message/restore.ts";
import { breather } from "../../streams/support/time.ts";

/**
 * The real intake and receiver of `consume` or `listen`, fed by the test in place of a channel.
 * `onSettle(body, outcome)` hears of each outcome at the moment that it would be carried out.
 */
export function manualSource({ prefetch, durable = true }, onSettle = () => {}) {
  const bodies = [];
  const removed = new Set();
  const report = (event) => event.type === "stalled" && assert.fail(event.message);
  const owner = { counts: {}, bus: { report }, wiring: { name: "work" } };
  const decoder = { decode: (raw) => bodies[raw.fields.deliveryTag], codecOf() {} };
  const remove = (raw, _settlement, outcome) => {
    removed.add(raw.fields.deliveryTag);
    onSettle(bodies[raw.fields.deliveryTag], outcome);
    return Promise.resolve("parked");
  };
  let intake, channel;
  const openChannel = () => {
    channel = {
      prefetch,
      lost: false,
      flushSoon() {},
      settle(tag, verb) {
        if (!durable || removed.has(tag)) return;
        onSettle(bodies[tag], { type: verb === "ack" ? "acked" : "requeued" });
      },
    };
    intake.attach(channel, READING);
  };
  const messages = new Observable((subscriber) => {
    intake = new Intake(
      subscriber,
      { prefetch },
      { name: "work", report },
      (intake) =>
        durable
          ? new Consumer(owner, intake, { name: "work", decoder, remove })
          : reader(owner, intake, decoder, Message),
    );
    openChannel();
    return () => intake.stop();
  });
  return {
    messages,
    places: () => intake.window.taken,
    holds: () => intake.window.holds,
    /** Waits until nothing is left that only yields the thread. */
    async quiet() {
      for (let turns = 0; turns < 3; turns++) await (breather() ?? setImmediate());
    },
    deliver(body) {
      const raw = toRaw(new Uint8Array(), {});
      raw.fields.deliveryTag = bodies.push(body) - 1;
      intake.deliver(raw);
    },
    loseChannel() {
      channel.lost = true;
      intake.detach();
      openChannel();
    },
    drain() {
      intake.stop();
      intake.window.interrupt("draining");
      intake.complete();
    },
    complete: () => intake.complete(),
  };
}
