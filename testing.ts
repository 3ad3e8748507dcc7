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
import { PrefetchWindow } from "./streams/flow/window.ts";
import { type DeliverySource, type Outcome, Settlement } from "./streams/flow/settlement.ts";
import { codecFor, encode } from "./streams/message/codec.ts";
import { Delivery } from "./streams/message/message.ts";
import { roundOf } from "./streams/message/raw.ts";
import { type MessageParts, toRaw } from "./streams/message/restore.ts";
import { newId } from "./streams/publish/ids.ts";

export type { Outcome };

/** A real `Delivery` that tells how it ended, instead of telling a broker. */
export type TestDelivery<T, K extends string = string> = Delivery<T, K> & {
  readonly outcome: Promise<Outcome>;
};

/** Stock `of()` and `from()` hold nothing, so this stands in for the emission of `consume()`. */
class TestSettlement extends Settlement {
  #holdForThisTurn(): void {
    if (this.holders > 0) return;
    super.retain();
    queueMicrotask(() => this.release());
  }

  override retain(): void {
    this.#holdForThisTurn();
    super.retain();
  }

  protected override decide(outcome: Outcome, error?: unknown): void {
    this.#holdForThisTurn();
    super.decide(outcome, error);
  }
}

/** Makes a delivery of `body`. Its `outcome` resolves when it is acked, requeued or parked. */
export function testDelivery<T, const K extends string = string>(
  body: T,
  options: MessageParts & { key?: K } = {},
): TestDelivery<T, K> {
  const codec = codecFor(body);
  const raw = toRaw(encode(codec, body) as Uint8Array, {
    id: newId(),
    timestamp: new Date(),
    ...options,
    properties: { contentType: codec.contentType, ...options.properties },
  });
  const { promise: outcome, resolve } = Promise.withResolvers<Outcome>();
  const source: DeliverySource = {
    lost: false,
    undecided: new Set(),
    settle: (_settlement, outcome) => resolve(outcome),
    warnOfLateUse() {
      console.warn("Warren: a test delivery reached an operator after it was settled.");
    },
  };
  const makeDelivery = (settlement: Settlement) => new Delivery(body, { raw, settlement });
  const window = new PrefetchWindow(Infinity);
  const { message } = new TestSettlement(window, source, roundOf(raw), makeDelivery);
  return Object.assign(message as Delivery<T, K>, { outcome });
}
