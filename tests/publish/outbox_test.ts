import assert from "node:assert/strict";
import { setImmediate } from "node:timers/promises";
import * as fc from "fast-check";
import { WarrenError } from "@warren/rx";
import { Outbox } from "../../streams/publish/outbox.ts";
import { PublishBuffer } from "../../streams/publish/buffer.ts";
import { manualTimers } from "../support/timers.ts";

const RUNS = { seed: 1, numRuns: 400 };

/** An outbox in terms of plain notes. `on` hears of each `declare`, `send` and `finish`. */
function outboxOf(on, bufferBytes = Infinity) {
  const outbox = new Outbox(new PublishBuffer(bufferBytes), () => {});
  const entries = new Map();
  return {
    add(note, encoded) {
      const { to } = note;
      const destination = {
        id: to,
        name: to,
        label: to,
        exchange: to,
        ...to === "queue" && { queue: to },
      };
      const onFinish = (error) => on.finish(note, error);
      const message = {
        to: destination,
        onFinish,
        mandatory: note.kind === "mandatory",
        counted: true,
        note,
      };
      const payload = { key: "", content: new Uint8Array(note.size), properties: {} };
      entries.set(note, outbox.add(message, encoded?.then(() => payload) ?? payload));
    },
    redeclare: (to) => outbox.redeclare([to]),
    connect: () =>
      outbox.connect({
        declare: (destination) => on.declare(destination.id),
        send: (entry) => on.send(entry.message.note),
      }),
    answer(note, accepted, routed) {
      outbox.answered(entries.get(note), !accepted ? "refused" : routed ? "confirmed" : "unrouted");
      outbox.pump();
    },
    disconnect(unanswered, error) {
      outbox.disconnect();
      outbox.takeBack(unanswered.map((note) => entries.get(note)), error);
    },
    abort: (note, error) => outbox.finish(entries.get(note), error),
    close: (error) => outbox.close(error),
    load: () => ({ messages: outbox.size, bytes: outbox.buffer.bytes }),
    published: () => outbox.counts.published,
  };
}

const weighted = (weights) =>
  fc.constantFrom(...Object.entries(weights).flatMap(([name, n]) => Array(n).fill(name)));

function scripts(upsets, kinds) {
  const step = fc.record({
    action: weighted({
      add: 10,
      confirm: 5,
      declare: 6,
      timer: 4,
      connect: 3,
      encode: 1,
      subscribe: 1,
      ...upsets,
    }),
    choice: fc.nat(10),
    to: weighted({ exchange: 5, queue: 5, missing: kinds ? 1 : 0 }),
    kind: weighted({ plain: 10, "slow to encode": 1, ...kinds }),
    size: fc.nat(100),
  });
  return fc.array(step, { maxLength: 80, size: "max" });
}

const upsets = { nack: 4, lose: 1, blame: 2, failDeclare: 1, abort: 1 };
const badKinds = { poison: 1, unencodable: 1, mandatory: 1 };

/** Plays a script. Then the broker behaves until all is done, unless the outbox is to be closed. */
async function play(script, { close = false } = {}) {
  using timers = manualTimers();
  const [notes, faults, encodings] = [[], [], []];
  const declaring = [];
  // By destination: how many subscriptions have been made, and how many a declaration has waited for.
  const [subscribed, bound] = [{ exchange: 0, queue: 0, missing: 0 }, {}];
  // What is unanswered on the open channel, and the destinations that were declared on it.
  let channel;
  const expect = (truth, rule) => truth || faults.push(rule);
  const outbox = outboxOf({
    declare: (to) =>
      new Promise((resolve, reject) =>
        declaring.push({ to, seen: subscribed[to], on: channel, resolve, reject })
      ),
    send(note) {
      if (note.kind === "unencodable") {
        note.doomed = true;
        throw new TypeError("it fits no frame");
      }
      const waits = (other) => !other.ends.length && !other.doomed && !channel.sent.includes(other);
      const overtaken = notes.slice(0, note.n).filter((other) => other.to === note.to);
      if (overtaken.some(waits)) note.overtook = true;
      expect(waits(note), `${note.n} was sent needlessly`);
      expect(!note.encoding, `${note.n} was sent before it was encoded`);
      expect(
        bound[note.to] >= note.subscribers,
        `${note.n} was sent before a subscription was bound`,
      );
      expect(channel.declared.has(note.to), `${note.n} was sent to what isn't declared`);
      channel.sent.push(note);
    },
    finish(note, error) {
      expect(error || note.confirmed, `${note.n} succeeded with no confirm`);
      note.ends.push(error?.code ?? "confirmed");
    },
  });

  const poisoned = () => channel?.sent.findIndex((note) => note.kind === "poison") ?? -1;
  /** Nothing from a poisonous message onwards is ever answered. */
  const takeAnswerable = (choice) => {
    const count = poisoned() < 0 ? channel?.sent.length : poisoned();
    return count ? channel.sent.splice(choice % count, 1)[0] : undefined;
  };
  const drop = (error) => {
    const unanswered = channel?.sent;
    channel = undefined;
    if (unanswered) outbox.disconnect(unanswered, error);
  };
  const actions = {
    add({ to, kind, size }) {
      if (to === "queue" && kind === "mandatory") kind = "plain";
      const note = { n: notes.length, to, kind, size, ends: [], subscribers: subscribed[to] };
      note.encoding = kind === "slow to encode";
      notes.push(note);
      const encoded = note.encoding ? new Promise((resolve) => encodings.push(resolve)) : undefined;
      outbox.add(note, encoded?.then(() => note.encoding = false));
    },
    encode: () => encodings.shift()?.(),
    subscribe({ to }) {
      subscribed[to]++;
      outbox.redeclare(to);
    },
    confirm({ choice }) {
      const note = takeAnswerable(choice);
      if (note) {
        outbox.answer(Object.assign(note, { confirmed: true }), true, note.kind !== "mandatory");
      }
    },
    // A work queue's return is a refusal too: the queue has been deleted.
    nack({ choice }) {
      const note = takeAnswerable(choice);
      const returned = note?.to === "queue" && choice % 2 === 0;
      if (note) outbox.answer(note, returned, !returned);
    },
    declare() {
      const { to, seen, on, resolve, reject } = declaring.shift() ?? {};
      if (to === "missing") return reject(new WarrenError("NOT_FOUND", "There is none."));
      on?.declared.add(to);
      if (to) bound[to] = Math.max(bound[to] ?? 0, seen);
      resolve?.();
    },
    failDeclare: () => declaring.shift()?.reject(new Error("Channel closed")),
    timer: ({ choice }) => timers.fire(choice),
    connect() {
      if (channel) return;
      channel = { sent: [], declared: new Set() };
      outbox.connect();
    },
    lose: () => drop(new Error("Socket closed")),
    blame: () => poisoned() >= 0 && drop(new WarrenError("REJECTED", "It is too large.")),
    abort({ choice }) {
      const note = notes.at(-1 - choice);
      if (!note) return;
      note.aborted = note.ends.length === 0 || note.aborted;
      outbox.abort(note, new WarrenError("ABORTED", "Stopped waiting."));
    },
  };
  const perform = async (step) => {
    actions[step.action](step);
    await setImmediate();
  };

  await perform({ action: "connect" });
  for (const step of script) await perform(step);
  if (close) outbox.close(new WarrenError("UNCONFIRMED", "The bus closed."));
  for (let rounds = 0; outbox.load().messages > 0; rounds++) {
    assert.ok(rounds < 500, "some message never finishes");
    for (const action of ["connect", "encode", "declare", "timer", "confirm", "blame"]) {
      actions[action]({ choice: 0 });
    }
    await setImmediate();
  }
  // What was aborted in flight takes its memory until the channel is done with it.
  drop(new Error("Socket closed"));
  assert.deepEqual(faults, []);
  assert.deepEqual(outbox.load(), { messages: 0, bytes: 0 });
  assert.equal(outbox.published(), notes.filter((note) => note.ends[0] === "confirmed").length);
  return { notes, timers: timers.size };
}

function fateOf({ aborted, to, kind }) {
  if (aborted) return "ABORTED";
  if (to === "missing") return "NOT_FOUND";
  const failures = { poison: "REJECTED", unencodable: "UNENCODABLE", mandatory: "UNROUTABLE" };
  return failures[kind] ?? "confirmed";
}

Deno.test("every message finishes exactly once, and only one that can never be sent fails", () => {
  const property = fc.asyncProperty(scripts(upsets, badKinds), async (script) => {
    const { notes } = await play(script);
    assert.deepEqual(notes.map((note) => note.ends), notes.map((note) => [fateOf(note)]));
  });
  return fc.assert(property, RUNS);
});

Deno.test("no message is sent while an earlier one to the same destination waits", () => {
  const property = fc.asyncProperty(scripts(upsets, { poison: 1 }), async (script) => {
    const { notes } = await play(script);
    assert.deepEqual(notes.filter((note) => note.overtook).map((note) => note.n), []);
  });
  return fc.assert(property, RUNS);
});

Deno.test("closing at any moment finishes what is left, once, and leaves no timer", () => {
  const property = fc.asyncProperty(scripts(upsets, badKinds), async (script) => {
    const { notes, timers } = await play(script, { close: true });
    for (const note of notes) {
      assert.match(`${note.ends}`, RegExp(`^(${fateOf(note)}|UNCONFIRMED)$`));
    }
    assert.equal(timers, 0);
  });
  return fc.assert(property, { ...RUNS, numRuns: 150 });
});

Deno.test("what no window bounds stays within bufferBytes, but one large message gets through", () => {
  const sizes = fc.array(fc.nat(6000), { minLength: 1, maxLength: 30 });
  const property = fc.property(sizes, (sizes) => {
    const outbox = outboxOf({}, 5000);
    for (const size of sizes) {
      const before = outbox.load();
      try {
        outbox.add({ to: "exchange", size });
      } catch (error) {
        assert.deepEqual([error.code, outbox.load()], ["BUFFER_FULL", before]);
      }
      const { messages, bytes } = outbox.load();
      assert.ok(messages === 1 || (messages > 1 && bytes <= 5000));
    }
  });
  return fc.assert(property, { ...RUNS, numRuns: 100 });
});
