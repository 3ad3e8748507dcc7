import assert from "node:assert/strict";
import { setImmediate } from "node:timers/promises";
import { Consumer } from "../../streams/consume/consume.ts";
import { Inbox } from "../../streams/consume/inbox.ts";
import { Listener } from "../../streams/consume/listen.ts";
import { SubscriptionReporter } from "../../streams/consume/reporter.ts";
import { PrefetchSizer } from "../../streams/consume/sizer.ts";
import { linkOf } from "../../streams/flow/rxjs_internals.ts";
import { PrefetchWindow } from "../../streams/flow/window.ts";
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
  const window = new PrefetchWindow(
    prefetch ?? 1,
    { name: "work", report },
    prefetch !== undefined,
  );
  const decoder = { decode: (raw) => bodies[raw.fields.deliveryTag], codecOf() {} };
  const parkOrRetry = (raw, { outcome }) => {
    removed.add(raw.fields.deliveryTag);
    onSettle(bodies[raw.fields.deliveryTag], outcome);
    return Promise.resolve({ countAs: "parked", verb: "ack" });
  };
  let inbox, channel;
  const openChannel = () => {
    channel = {
      lost: false,
      flushSoon() {},
      settle(tag, verb) {
        if (!durable || removed.has(tag)) return;
        onSettle(bodies[tag], { type: verb === "ack" ? "acked" : "requeued" });
      },
    };
  };
  const messages = new TrackedObservable((subscriber) => {
    const reporter = new SubscriptionReporter("work", "work", report);
    const context = { window, pipeline: linkOf(subscriber), reporter };
    const receiver = durable
      ? new Consumer({}, { name: "work", decoder, parkOrRetry }, context)
      : new Listener(context, decoder);
    inbox = new Inbox(context, receiver, new PrefetchSizer(window, context.pipeline, receiver));
    openChannel();
    return () => inbox.stop();
  });
  return {
    messages,
    places: () => window.taken,
    holds: () => window.holds,
    /** Waits until nothing is left that only yields the thread. */
    async quiet() {
      for (let turns = 0; turns < 3; turns++) await (yieldIfOverdue() ?? setImmediate());
    },
    deliver(body) {
      const raw = toRaw(new Uint8Array(), {});
      raw.fields.deliveryTag = bodies.push(body) - 1;
      inbox.deliver(raw, channel);
    },
    loseChannel() {
      channel.lost = true;
      inbox.channelLost();
      openChannel();
    },
    drain() {
      inbox.stop();
      window.interrupt("shuttingDown");
      inbox.complete();
    },
    complete: () => inbox.complete(),
  };
}
