import type { Parking } from "./parking.ts";
import type { Subscribing } from "./subscription.ts";
import type { Requester } from "../patterns/request.ts";
import type { Publishing } from "../publish/publisher.ts";
import type { Turns } from "../support/time.ts";

/**
 * What a bus shares with its exchanges and queues. The layers below each ask for their own slice.
 * @internal
 */
export interface BusContext extends Subscribing, Publishing, Parking {
  requester: Requester;
  drainTimeout: number;
  /** Resolves when the bus's subscriptions to an exchange or queue are bound. */
  bound(name: string): Promise<void>;
  /** One look at a queue at a time, since each hides from the others what it has fetched. */
  looks: Turns;
}
