import assert from "node:assert/strict";
import { setImmediate } from "node:timers/promises";
import { Consumer } from "../../streams/consume/consume.ts";
import { Inbox } from "../../streams/consume/inbox.ts";
import { Listener } from "../../streams/consume/listen.ts";
import { DEFAULT_TRAITS } from "../../streams/consume/source.ts";
import { TrackedObservable } from "../../streams/flow/tracked.ts";
import { toRaw } from "../../streams/message/restore.ts";
import { yieldIfOverdue } from "../../streams/support/time.ts";

/**
 * The real inbox and receiver of `consume` or `listen`, fed by the test in place of a channel.
 * `onSettle(body, outcome)` hears of each outcome at the moment that it would be carried out.
 */
export function manualSource({ prefetch, durable = true }, onSettle = () => {}) {
  const bodies = [];
  const removed = new Set();
  const report = (event) => event.type === "stalled" && assert.fail(event.message);
  const owner = { counts: {}, bus: { report }, source: { name: "work" }, reportStall: assert.fail };
  const decoder = { decode: (raw) => bodies[raw.fields.deliveryTag], codecOf() {} };
  const parkOrRetry = (raw, { outcome }) => {
    removed.add(raw.fields.deliveryTag);
    onSettle(bodies[raw.fields.deliveryTag], outcome);
    return Promise.resolve("parked");
  };
  let inbox, channel;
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
    inbox.attach(channel, DEFAULT_TRAITS);
  };
  const messages = new TrackedObservable((subscriber) => {
    inbox = owner.inbox = new Inbox(subscriber, { prefetch }, { name: "work", report });
    inbox.receiver = durable
      ? new Consumer(owner, { name: "work", decoder, parkOrRetry })
      : new Listener(owner, decoder);
    openChannel();
    return () => inbox.stop();
  });
  return {
    messages,
    places: () => inbox.window.taken,
    holds: () => inbox.window.holds,
    /** Waits until nothing is left that only yields the thread. */
    async quiet() {
      for (let turns = 0; turns < 3; turns++) await (yieldIfOverdue() ?? setImmediate());
    },
    deliver(body) {
      const raw = toRaw(new Uint8Array(), {});
      raw.fields.deliveryTag = bodies.push(body) - 1;
      inbox.deliver(raw);
    },
    loseChannel() {
      channel.lost = true;
      inbox.detach();
      openChannel();
    },
    drain() {
      inbox.stop();
      inbox.window.interrupt("shuttingDown");
      inbox.complete();
    },
    complete: () => inbox.complete(),
  };
}
