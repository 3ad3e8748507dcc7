/**
 * Test your own pipelines with no broker.
 *
 * ```ts
 * import assert from "node:assert/strict";
 * import { of } from "rxjs";
 * import { where } from "@warren/rx";
 * import { testDelivery } from "@warren/rx/testing";
 *
 * const delivery = testDelivery({ amount: 5 });
 * of(delivery).pipe(where((m) => m.body.amount > 100)).subscribe();
 * assert.deepEqual(await delivery.outcome, { type: "acked" });
 * ```
 *
 * @module
 */
import { codecFor, encode } from "./streams/codec.ts";
import { Window } from "./streams/hold.ts";
import { newId } from "./streams/letter.ts";
import { Delivery, type MessageParts, toRaw } from "./streams/message.ts";
import { type Outcome, Ticket } from "./streams/ticket.ts";

export type { Outcome };

/** A real `Delivery` that tells how it ended, instead of telling a broker. */
export type TestDelivery<T> = Delivery<T> & { readonly outcome: Promise<Outcome> };

/** Stock `of()` and `from()` hold nothing, so this stands in for the emission of `consume()`. */
class TestTicket extends Ticket {
  #holdForThisTurn(): void {
    super.retain();
    queueMicrotask(() => this.release());
  }

  override retain(): this {
    if (this.holders === 0) this.#holdForThisTurn();
    return super.retain();
  }

  override decide(outcome: Outcome): void {
    if (this.holders === 0) this.#holdForThisTurn();
    super.decide(outcome);
  }
}

/** Makes a delivery of `body`. Its `outcome` resolves when it is acked, requeued or parked. */
export function testDelivery<T>(body: T, options: MessageParts = {}): TestDelivery<T> {
  const { promise: outcome, resolve } = Promise.withResolvers<Outcome>();
  const ticket = new TestTicket(new Window(Infinity), {
    lost: false,
    settle: (_ticket, outcome) => resolve(outcome),
    undecided() {},
    late() {
      console.warn("Warren: a test delivery reached an operator after it was settled.");
    },
  }, 1);
  const codec = codecFor(body);
  const raw = toRaw(encode(codec, body), {
    id: newId(),
    timestamp: new Date(),
    ...options,
    properties: { contentType: codec.contentType, ...options.properties },
  });
  return Object.assign(new Delivery(body, { raw, ticket }), { outcome });
}
