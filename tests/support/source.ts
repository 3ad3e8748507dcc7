import assert from "node:assert/strict";
import { Subject } from "rxjs";
import { emit, Hold, Window } from "../../streams/hold.ts";
import { Delivery, Message, toRaw } from "../../streams/message.ts";
import { Ticket } from "../../streams/ticket.ts";

/**
 * Emits as `consume` and `listen` do, but when the test says, and notes what a broker would be
 * told. `onSettle(body, outcome)` hears of each outcome at the moment that it would be sent.
 */
export function manualSource(prefetch, onSettle = () => {}) {
  const window = new Window(prefetch, "work");
  const messages = new Subject();
  const raw = toRaw(new Uint8Array(), {});
  const openChannel = () => ({
    lost: false,
    settle: (ticket, outcome) => onSettle(ticket.message.body, outcome),
    undecided: (ticket) => onSettle(ticket.message.body, { type: "undecided" }),
    late: () => assert.fail("A delivery reached an operator after it was settled."),
  });
  let channel = openChannel();
  return {
    messages,
    places: () => window.taken,
    holds: () => window.holds,
    deliver(body) {
      const ticket = new Ticket(window, channel, 0);
      ticket.message = new Delivery(body, { raw, ticket });
      emit(messages, ticket.message, ticket);
    },
    broadcast(body) {
      emit(messages, new Message(body, { raw }), new Hold(window));
    },
    loseChannel() {
      channel.lost = true;
      channel = openChannel();
      window.interrupted.next();
    },
    drain() {
      window.draining = true;
      window.interrupted.next();
      messages.complete();
    },
  };
}
